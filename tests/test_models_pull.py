"""`mmsep models pull`, as a process, against a stand-in for the hub."""

import hashlib
import os
import pty
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import audiosep_files
import mmaudio_files
from helpers import lines
from hub import Hub
from mmsep_daemon.engines import catalogue
from mmsep_daemon.engines.published import COMPANIONS, MODELS
from mmsep_protocol.home import Home

AUDIOSEP, HIVE = MODELS["audiosep"].source, MODELS["audiosep-hive"].source
CHUNK = 10 << 20  # The hub's library writes whole chunks of this size.
COMMAND = [sys.executable, "-m", "mmsep_daemon.store"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    state = audiosep_files.tiny() | {"query_encoder.model.audio_branch.x": torch.ones(CHUNK // 3)}
    return audiosep_files.write(tmp_path_factory.mktemp("audiosep"), state)


@pytest.fixture
def hub(own_home, files, monkeypatch, tmp_path):
    with Hub() as hub:
        for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        hub.checkpoint = hub.serve(AUDIOSEP, files["audiosep"])
        for part in ("vocab", "merges"):
            hub.serve(COMPANIONS[part], files[part])
        yield hub


def models(*args, command=COMMAND, stdin=subprocess.DEVNULL):
    arguments = [*command, *map(str, args), "--json"]
    return subprocess.run(arguments, stdin=stdin, capture_output=True, text=True, timeout=120)


def error(finished):
    assert finished.returncode == 1, finished.stderr
    (line,) = lines(finished)
    return f"{line['error']['code']}: {line['error']['message']}"


def stored(home, name):
    entry = catalogue.installed(Home(home))[name]
    return {part: path.read_bytes() for part, path in entry.files.items()}


def contents(files):
    return {part: path.read_bytes() for part, path in files.items()}


def left(home, folder="downloads"):
    return sorted(path.name for path in (home / "models" / folder).iterdir())


def test_a_pull_shows_its_terms_survives_a_cut_and_shares_companions(hub, own_home, files):
    hub.checkpoint.break_at = CHUNK + 1000
    done = models("pull", "audiosep")
    (line,) = lines(done)
    assert (done.returncode, line["name"], line["missing"]) == (0, "audiosep", [])
    assert "other projects list" in line["warnings"][0]
    size = f"{len(hub.checkpoint.data) / 1e6:.1f} MB"
    terms = f"{size}  {AUDIOSEP.name}, from Audio-AGI/AudioSep (MIT)"
    assert done.stderr.index(terms) < done.stderr.index("100%")
    assert hub.transfers[:2] == [(AUDIOSEP.name, 0), (AUDIOSEP.name, CHUNK)]
    assert stored(own_home, "audiosep") == contents(files)
    assert not any(headers["Authorization"] for headers in hub.requests)
    assert {headers["User-Agent"] for headers in hub.requests} == {"mmsep"}

    hub.requests.clear()
    assert models("pull", "audiosep").returncode == 0 and not hub.requests

    hub.transfers.clear()
    hub.serve(HIVE, files["audiosep"])
    catalogue.installed(Home(own_home))["audiosep"].files["vocab"].write_text("damaged")
    assert models("pull", "audiosep-hive").returncode == 0
    assert hub.transfers == [(HIVE.name, 0), ("vocab.json", 0)]
    assert models("remove", "audiosep").returncode == 0
    assert stored(own_home, "audiosep-hive") == contents(files)
    assert lines(models("remove", "audiosep-hive"))[0]["freed_bytes"] > CHUNK
    assert left(own_home, "files") == left(own_home) == []


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_pull_goes_on_from_a_broken_transfer(hub, own_home, files, ranges):
    hub.checkpoint.break_at, hub.checkpoint.down_after_break = CHUNK + 1000, True
    assert error(models("pull", "audiosep")).startswith("download_failed")
    assert list(catalogue.installed(Home(own_home))) == ["builtin"]
    hub.down, hub.ranges = False, ranges
    assert models("pull", "audiosep").returncode == 0
    assert hub.transfers[1] == (AUDIOSEP.name, CHUNK if ranges else 0)
    assert stored(own_home, "audiosep") == contents(files)


def test_a_download_with_a_wrong_checksum_is_deleted(hub, own_home):
    hub.checkpoint.data = hub.checkpoint.data[:-1] + b"\1"
    assert "checksum that the hub gives" in error(models("pull", "audiosep"))
    assert left(own_home) == left(own_home, "files") == left(own_home, "records") == []


def test_a_download_with_another_layout_is_deleted(hub, own_home, files):
    hub.serve(AUDIOSEP, files["vocab"])
    assert 'holds the part "vocab"' in error(models("pull", "audiosep"))
    assert left(own_home) == left(own_home, "files") == []


def test_the_authors_checksum_outranks_the_hubs(hub, own_home, tmp_path):
    files = mmaudio_files.write(tmp_path / "mmaudio", separates=False)
    for source in MODELS["mmaudio-small"].sources:
        hub.serve(source, files[source.part])
    done = models("pull", "mmaudio-small")
    assert "checksum that its authors give" in error(done)
    assert "research only" in done.stderr and "do not allow commercial use" in done.stderr
    assert left(own_home) == []

    sums = {part: hashlib.md5(data).hexdigest() for part, data in contents(files).items()}
    as_if_published = (
        "import runpy; from mmsep_daemon.engines.published import SOURCES\n"
        f"for s in SOURCES: vars(s).update(md5=s.md5 and {sums}[s.part])\n"
        "runpy.run_module('mmsep_daemon.store', run_name='__main__')"
    )
    done = models("pull", "mmaudio-small", command=[sys.executable, "-c", as_if_published])
    assert lines(done)[0]["tasks"] == ["generate"]
    assert stored(own_home, "mmaudio-small") == contents(files)


def test_offline_the_files_can_be_brought_by_hand(hub, own_home, files, monkeypatch):
    hub.shutdown()
    hub.server_close()
    message = error(models("pull", "audiosep"))
    folder = own_home / "models" / "downloads"
    assert message.startswith("download_failed") and str(folder) in message
    for path in hub.files:
        assert f"{hub.endpoint}{path}" in message

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copy(files["audiosep"], folder / AUDIOSEP.name)
    shutil.copy(files["vocab"], folder)
    message = error(models("pull", "audiosep"))
    assert "merges.txt" in message and "vocab.json" not in message
    (folder / "merges.txt").write_text("<!DOCTYPE html><p>Download")
    assert "is a web page" in error(models("pull", "audiosep"))
    assert left(own_home) == ["merges.txt"]
    shutil.copy(files["merges"], folder)
    assert models("pull", "audiosep").returncode == 0
    assert stored(own_home, "audiosep") == contents(files) and left(own_home) == []


def test_two_pulls_at_once_fetch_what_an_added_model_lacks_once(hub, own_home, files):
    (added,) = lines(models("add", files["audiosep"], "--name", "mine"))
    assert added["missing"] == ["vocab", "merges"]
    with ThreadPoolExecutor() as threads:
        for done in threads.map(models, ["pull"] * 2, ["mine"] * 2):
            assert lines(done)[0]["missing"] == []
    assert hub.transfers == [("vocab.json", 0), ("merges.txt", 0)]


def test_a_terminal_is_asked_first(hub):
    hub.checkpoint.data = b"corrupt"
    for typed, options, transfers in [(b"\n", [], 0), (b"y\n", [], 1), (b"", ["--yes"], 2)]:
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        command = [*COMMAND, "pull", "audiosep", *options]
        subprocess.run(command, stdin=terminal, stderr=terminal, timeout=60)
        assert (b"Download? [y/N]" in os.read(keyboard, 1 << 16)) == bool(typed)
        assert len(hub.transfers) == transfers
        os.close(keyboard)
        os.close(terminal)


def test_a_download_that_cannot_fit_does_not_start(hub):
    class Huge(bytes):
        def __len__(self):
            return 1 << 60

    hub.checkpoint.data = Huge()
    assert error(models("pull", "audiosep")).startswith("over_limit") and not hub.transfers


def test_only_published_models_can_be_pulled(hub):
    assert "have not published" in error(models("pull", "mmaudiosep-large"))
    assert "Name one of: audiosep, " in error(models("pull", "../audiosep"))
    assert not hub.requests
