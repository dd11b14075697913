"""`mmsep doctor` on installs that are sound, and on ones broken in each way."""

import os
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
import torch

from helpers import lines, mmsep, wait_for
from mmsep_clients import Client, channel, checks
from mmsep_clients.reaper.install import install
from mmsep_daemon.doctor import device, models
from mmsep_daemon.doctor.__main__ import findings
from mmsep_daemon.engines import catalogue
from mmsep_daemon.engines.records import Record
from mmsep_daemon.store.candidate import Sums
from mmsep_daemon.store.store import Store
from mmsep_protocol.home import Home


def only(found):
    (finding,) = found
    return f"{finding.level}: {finding.message}"


def troubles(found):
    return [only([finding]) for finding in found if finding.level != "ok"]


def test_a_fresh_install_passes_and_nothing_is_started_or_made(tmp_path, own_home):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    done = mmsep(
        "doctor",
        "--json",
        env=os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=tmp_path,
    )
    (report,) = lines(done)
    found = {finding["check"]: finding for finding in report["findings"]}
    assert (done.returncode, report["ok"]) == (0, True)
    assert set(found) == {"home", "space", "daemon", "audio", "reaper", "device", "models"}
    assert (found["audio"]["level"], found["models"]["level"]) == ("warning", "ok")
    assert "PortAudio" in found["audio"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["sounddevice.py"]


def test_a_torch_that_does_not_load_is_a_fault(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch_cpu.so: no such file')")
    done = mmsep("doctor", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    (fault,) = (line for line in done.stdout.splitlines() if line.startswith("fault"))
    assert (done.returncode, done.stderr) == (1, "")
    assert "libtorch_cpu.so" in fault


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.parametrize(
    ("smi", "cuda", "visible", "words"),
    [
        (None, "12.8", None, "There is no NVIDIA driver"),
        ("echo RTX 4090", None, None, "RTX 4090 is unused, since this torch is built without CUDA"),
        ("echo RTX 4090", "12.8", "", "CUDA_VISIBLE_DEVICES"),
        ("echo RTX 4090", "12.8", None, "cannot run this torch's CUDA 12.8"),
        ("echo version mismatch; exit 18", "12.8", None, "no card (version mismatch)"),
    ],
)
def test_why_the_cpu_was_chosen(tmp_path, monkeypatch, smi, cuda, visible, words):
    if smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    found = only([device.check(torch.device("cpu"))])
    assert found.startswith("warning: cpu" if smi else "ok: cpu")
    assert words in found


@pytest.mark.parametrize(
    ("named", "level"), [("cpu", "ok"), ("cuda:99", "fault"), ("gpu", "fault")]
)
def test_the_devices_that_the_user_names(tmp_path, monkeypatch, named, level):
    monkeypatch.setenv("MMSEP_DEVICES", named)
    found = next(findings(Home(tmp_path)))
    assert (found.check, found.level, "MMSEP_DEVICES" in found.message) == ("device", level, True)


def test_a_broken_model_is_a_fault_only_if_it_is_the_default(tmp_path):
    store = Store.create(home := Home(tmp_path))
    (tmp_path / "weights").write_bytes(b"weights")
    path = store.files / f"separator-{Sums(tmp_path / 'weights').sha256[:16]}"
    (tmp_path / "weights").rename(path)
    files = {"separator": path.name}
    store.save("mine", Record(family="builtin-separator", about="", licence="", files=files))
    assert troubles(models.check(home, "cpu")) == []
    path.write_bytes(b"weighed")
    store.record_file("torn").write_text("{")
    torn, damaged = troubles(models.check(home, "cpu"))
    assert torn.startswith('warning: The record of "torn" is damaged')
    assert damaged.startswith('warning: "mine" has damaged files: separator')
    with store.choosing() as choices:
        choices["separate"] = "mine"
    assert troubles(models.check(home, "cpu"))[-1].startswith('fault: "mine" has damaged files')
    path.unlink()
    assert troubles(models.check(home, "cpu"))[0].startswith(
        'fault: No model separates by default. "mine" lacks'
    )


def test_built_in_weights_that_are_cut_short_are_a_fault(tmp_path, monkeypatch):
    whole = (catalogue.BUILTIN_WEIGHTS / "separator.safetensors").read_bytes()
    (tmp_path / "separator.safetensors").write_bytes(whole[:-1000])
    monkeypatch.setattr(catalogue, "BUILTIN_WEIGHTS", tmp_path)
    assert only(models.check(Home(tmp_path), "cpu")).startswith(
        'fault: "builtin" fails to separate'
    )


@pytest.mark.skipif(sys.platform == "win32", reason="modes are POSIX's")
def test_the_homes_permissions(tmp_path, monkeypatch):
    (home := Home(tmp_path / "home")).create()
    assert only(checks.permissions(home)).startswith("ok")
    home.connection_file.touch()
    home.connection_file.chmod(0o644)
    assert only(checks.permissions(home)).startswith("warning: Other users")
    assert "not a folder" in only(checks.permissions(Home(home.connection_file / "home")))
    home.log_file.touch()
    monkeypatch.setattr(os, "access", lambda path, mode: path != home.log_file)  # Root may do all.
    assert only(checks.permissions(home)).startswith(f"fault: {home.log_file} is not yours")


@pytest.mark.parametrize(
    ("free", "levels"), [(9e9, ["ok", "ok"]), (9e8, ["warning"] * 2), (0, ["fault", "warning"])]
)
def test_free_space(tmp_path, monkeypatch, free, levels):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert [finding.level for finding in checks.space(Home(tmp_path))] == levels


@pytest.mark.skipif(sys.platform == "win32", reason="it freezes a process")
def test_a_daemon_of_another_version_a_frozen_one_and_a_killed_one(own_home, monkeypatch):
    with Client() as client:
        home, pid = client.home, client.status().pid
    assert only(checks.daemon(home)).startswith("ok: Version")
    with monkeypatch.context() as patch:
        patch.setattr(checks, "version", lambda _: "99.0")
        assert only(checks.daemon(home)).startswith("fault: It is of")
        patch.setattr(checks, "VERSION", 2)
        assert only(checks.daemon(home)).startswith("fault: It speaks version 1")
    monkeypatch.setattr(channel, "HANDSHAKE_MS", 200)
    os.kill(pid, signal.SIGSTOP)
    try:
        assert only(checks.daemon(home)).startswith("fault: It is running, and does not answer")
    finally:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: only(checks.daemon(home)).startswith("ok: It is not running"))


def test_reaper(tmp_path, monkeypatch):
    def found(home=None):
        return only(checks.reaper(Home.find(home), tmp_path))

    assert "no Reaper" in found()
    (tmp_path / "reaper.ini").touch()
    assert "not installed" in found()
    folder = install(tmp_path)
    assert found().startswith("ok")
    assert "another home" in found(tmp_path / "elsewhere")
    (tmp_path / "reaper-kb.ini").unlink()
    assert "action list" in found()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert "another install" in found()
    next(folder.glob("*.lua")).write_text("-- older")
    assert "another version" in found()
