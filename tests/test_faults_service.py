"""A daemon that is killed, frozen or of another release, and the bounds on what it keeps."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest

from daemons import cancel, daemon, info, nulls, short_job, source, streamed, under_way
from helpers import ROOT, lines, mmsep, refused, stems, wait_for
from mishaps import frozen, gone
from mmsep_clients import Client
from mmsep_daemon.logs import MAX_LOG_BYTES
from mmsep_protocol import messages as m
from mmsep_protocol.home import Home
from mmsep_protocol.records import left_behind

pytestmark = pytest.mark.skipif(not psutil.POSIX, reason="The faults are made with POSIX calls.")


def test_after_a_kill_the_records_tell_all_and_the_next_start_clears_up(tmp_path, long_wav):
    out, path = tmp_path / "out", source(tmp_path)
    with daemon(tmp_path) as client:
        finished = client.separate(path, "rain", output=out)
        result = finished.wait()
        running = under_way(client, long_wav, output=out, batch=True)
        queued = client.separate(path, "rain", output=out, batch=True)
        stuck = client.separate(source(tmp_path, "blocks"), "rain")
        wait_for((tmp_path / "blocks.opened").exists)
        service = psutil.Process(client.status().pid)
        family = service.children(recursive=True)
        service.kill()
        began = time.monotonic()
        with refused("daemon_unavailable"):
            running.wait()
        assert time.monotonic() - began < 3
        wait_for(lambda: all(map(gone, family)), 15)
        assert len(list(out.glob(".*.part"))) == len(list(out.glob("*.wav"))) == 2

        listed = [line.split("  ")[:2] for line in mmsep("jobs").stdout.splitlines()]
        cut_off = [[job.id, "cut off"] for job in (running, queued, stuck)]
        assert listed == [[finished.id, "done"], *cut_off]
        assert not client.running()
        before = lines(mmsep("jobs", "--json"))

        with refused("daemon_unavailable", "cut off"):
            client.job(running.id).wait()
        assert sorted(out.iterdir()) == sorted(Path(stem.path) for stem in result.stems)
        assert not list(client.home.spool.iterdir())
        assert json.loads(msgspec.json.encode(client.jobs())) == before
        assert np.array_equal(streamed(client.job(finished.id).chunks()), stems(result))


def test_a_set_is_whole_although_both_were_killed_between_its_names(tmp_path):
    out, path = tmp_path / "out", source(tmp_path, "half-links")
    with daemon(tmp_path) as client:
        job = client.separate(path, "rain", output=out)
        with refused("daemon_unavailable"):
            job.wait()
        assert len(list(out.glob("*.wav"))) == 1
        assert nulls(client.job(job.id).wait(), path)
        assert [file.suffix for file in out.iterdir()] == [".wav", ".wav"]
        assert info(client, job).state == "done"


def test_records_carry_a_format_and_others_are_passed_over(client, shared_home, tmp_path):
    job = short_job(client)
    job.wait()
    record = json.loads((Home(shared_home).jobs / f"{job.id}.json").read_text())
    assert record["format"] == 1
    (home := Home(tmp_path)).jobs.mkdir()
    for change, count in (({}, 1), ({"format": 2}, 0), ({"info": "\xff"}, 0)):
        (home.jobs / f"{job.id}.json").write_text(json.dumps(record | change))
        assert len(left_behind(home)) == count
    (home.jobs / f"{job.id}.json").write_bytes(b'{"format": 1, "output": "\xff')
    assert left_behind(home) == []


def test_the_log_the_spool_and_uploads_are_bounded(tmp_path):
    with daemon(tmp_path, spool_mib=0, keep_s=1) as client:
        home = client.home
        old = client.separate(source(tmp_path, "floods"), "rain").wait()
        new = short_job(client).wait()
        wait_for(lambda: not Path(old.stems[0].path).exists())
        assert Path(new.stems[0].path).exists()
        with refused("stems_gone"):
            next(client.job(old.job).chunks())
        logs = list(home.path.glob("daemon.log*"))
        assert len(logs) == 2
        assert all(log.stat().st_size <= MAX_LOG_BYTES for log in logs)
        assert any("the end" in log.read_text() for log in logs)

        job = client._start(m.Separate(m.Samples(8000, 1, 100), ("rain",)))
        client._connected().ask(m.Upload(job.id, 0), m.Ok, bytes(40))
        with refused("cancelled", "never came"):
            job.wait()
        assert not list(home.spool.glob("*.f32"))


def test_a_client_gives_up_on_a_frozen_daemon_but_not_on_a_quiet_one(client, long_wav, monkeypatch):
    pid, long = client.status().pid, under_way(client, long_wav, batch=True)
    monkeypatch.setenv("MMSEP_STALL_S", "1")
    with Client() as impatient, frozen(client.status().worker_pid):
        job = short_job(impatient, batch=True)
        threading.Timer(3, mmsep, ("cancel", job.id)).start()
        with refused("cancelled"):
            job.wait()
        with frozen(pid):
            for _ in ("when connected", "when connecting"):
                with refused("daemon_unavailable", f"End process {pid}"):
                    impatient.status()
    cancel(long)


@pytest.mark.parametrize(
    ("change", "words", "stoppable"),
    [
        ({"release": None}, 'an earlier release.*"mmsep stop"', True),
        ({"release": "9.0"}, '9.0.*"mmsep stop"', True),
        ({"v": 2}, r"version 2 .* end process \d+", False),
    ],
)
def test_a_daemon_of_another_version_is_named(client, tmp_path, change, words, stoppable):
    client.status()
    fields = json.loads(client.home.connection_file.read_text()) | change
    theirs = {name: value for name, value in fields.items() if value is not None}
    Home(tmp_path).connection_file.write_text(json.dumps(theirs))
    with Client(tmp_path) as other:
        with refused("version_mismatch", words):
            short_job(other)
        if stoppable:
            assert other.status().pid == theirs["pid"]


def test_a_worker_of_a_later_install_says_what_to_do(tmp_path):
    command = [sys.executable, "-m", "mmsep_daemon.worker", tmp_path, "0.0.1", ""]
    said = subprocess.check_output(command, stdin=subprocess.DEVNULL)
    assert b"version_mismatch" in said
    assert b'"mmsep stop"' in said


@pytest.mark.parametrize(("name", "text"), [("DEVICES", "gpu"), ("IDLE_S", "nan"), ("HANG_S", "0")])
def test_a_wrong_setting_is_named(tmp_path, monkeypatch, name, text):
    monkeypatch.setenv(f"MMSEP_{name}", text)
    with refused("bad_request", f"MMSEP_{name} is '{text}'"):
        Client(tmp_path).status()


def test_a_small_soak():
    command = [ROOT / "benchmarks" / "soak.py", "--jobs", "60", "--kills", "2", "--minutes", "5"]
    figures = json.loads(subprocess.run([sys.executable, *command], stdout=subprocess.PIPE).stdout)
    assert figures["faults"] == []
    assert sum(figures["endings"].values()) == 60
    assert figures["at_the_end"]["service_files"] == figures["after_warm_up"]["service_files"]
