"""The `mmsep` command, run as a user runs it."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from helpers import MMSEP, NULL, ROOT, lines, mmsep, noise, read, wait_for, write
from videos import flashing, write_video


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "scene.wav", noise(2, 50 * 8000), 8000)


def running_job(client):
    return wait_for(lambda: [j.job for j in client.jobs() if j.state == "running" and j.fraction])[
        0
    ]


def test_a_region_comes_back_as_a_target_and_a_residual(scene):
    done = mmsep(
        "separate", "scene.wav", "-q", "dog barking", "--start", 12, "--end", 47, cwd=scene.parent
    )
    paths = [scene.with_name(f"scene.dog-barking.{role}.wav") for role in ("target", "residual")]
    assert done.returncode == 0
    assert all(str(path) in done.stdout for path in paths)
    assert re.search(r"by builtin on (cpu|cuda|mps)", done.stdout)
    assert re.search(r"\d+%, \d+:\d\d left", done.stderr)
    assert np.abs(sum(map(read, paths)) - read(scene)[:, 12 * 8000 : 47 * 8000]).max() < NULL


def test_every_option_reaches_the_stems(scene, tmp_path):
    options = (
        "-q rain -q hiss --negative wind --start 0:02 --end 24000smp --handles 0,5 --channels 2"
    )
    more = "--remove=-6dB --bits 24 --seed 3 --model builtin --render faithful --json -o new/folder"
    (line,) = lines(mmsep("separate", scene, *options.split(), *more.split(), cwd=tmp_path))
    assert {"job", "model", "device", "stems", "warnings"} <= set(line)
    assert [stem["role"] for stem in line["stems"]] == ["target", "target", "residual", "mix"]
    assert Path(line["stems"][0]["path"]).parent == tmp_path / "new" / "folder"
    rain, hiss, residual, mix = (read(stem["path"]) for stem in line["stems"])
    assert np.abs(rain + hiss + residual - read(scene)[:, 12000:28000]).max() < NULL
    assert np.abs(mix - residual - (rain + hiss) * 10**-0.3).max() < NULL
    assert (rain + hiss).any(1).tolist() == [False, True]
    assert b"<NEGATIVE>wind<" in Path(line["stems"][0]["path"]).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("missing.wav -q dog", "file_not_found", "missing.wav does not exist"),
        ("notes.wav -q dog", "unreadable_audio", "export it again"),
        ("scene.wav -q dog --start 5 --end 2", "bad_region", "reversed"),
        ("scene.wav -q dog --start 60", "bad_region", "ends at 50.000 s"),
        ("scene.wav -q dog --start soon", "bad_region", '"soon" is not a time'),
        ("scene.wav -q dog -o notes.wav/out", "unwritable_output", "another output folder"),
        ("scene.wav -q dog -o notes.wav", "unwritable_output", "it is a file"),
        ("scene.wav -q 'quarterly tax report'", "unknown_query", "nearest sounds"),
        ("scene.wav", "bad_request", "query is missing"),
        ("scene.wav -q dog --channels 0", "bad_request", "list of channels"),
        ("scene.wav -q dog --keep 3 --remove 3", "bad_request", "--help"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_no_stem(scene, tmp_path, arguments, code, words):
    (tmp_path / "notes.wav").write_text("to do " * 50)
    done = mmsep("separate", *shlex.split(arguments), "--json", cwd=tmp_path)
    (line,) = lines(done)
    assert done.returncode == 1
    assert line["error"]["code"] == code
    assert words in line["error"]["message"]
    assert {file.name for file in tmp_path.iterdir()} == {"scene.wav", "notes.wav"}


def test_ctrl_c_cancels_the_job(client, long_wav, tmp_path):
    command = [MMSEP, "separate", long_wav, "-q", "rain", "-o", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        job = running_job(client)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert {info.job: info.state for info in client.jobs()}[job] == "cancelled"
    assert not list(tmp_path.iterdir())


def test_status_jobs_and_cancel(client, long_wav):
    client.separate(long_wav, "rain")
    job = running_job(client)
    assert "1 running" in mmsep("status").stdout
    assert re.search(rf"{job} +running +\d+% +.*long.wav: rain", mmsep("jobs").stdout)
    assert "is cancelled" in mmsep("cancel", job).stdout
    assert lines(mmsep("jobs", "--json"))[-1]["state"] == "cancelled"
    assert lines(mmsep("cancel", "nobody", "--json"))[0]["error"]["code"] == "unknown_job"


def test_a_terminal_gets_a_bar(tmp_path):
    path = write(tmp_path / "[bold]take.wav", noise(1, 90 * 8000), 8000)
    ours, theirs = os.openpty()
    command = [MMSEP, "separate", path, "-q", "rain", "-o", tmp_path]
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    shown = b""
    with (
        subprocess.Popen(command, stderr=theirs, env=environment),
        os.fdopen(ours, "rb", 0) as terminal,
    ):
        os.close(theirs)
        with suppress(OSError):  # how Linux ends a terminal's output
            while data := terminal.read(4096):
                shown += data
    assert re.search(r"\[bold\]take.wav .*━.*%.* \d:\d\d left", shown.decode())


def test_only_commands_that_need_the_daemon_start_it(own_home, tmp_path):
    (tmp_path / "zmq.py").write_text("raise SystemExit('imported from the current folder')")
    assert lines(mmsep("status", "--json")) == [{"up": False}]
    assert "not running" in mmsep("stop").stdout
    assert not own_home.exists()
    assert "dog barking" in " ".join(mmsep("models", "list", cwd=tmp_path).stdout.split())
    assert not own_home.exists()
    assert mmsep("separate", "missing.wav", "-q", "dog", cwd=tmp_path).returncode == 1
    assert lines(mmsep("status", "--json"))[0]["up"]
    assert "has stopped" in mmsep("stop").stdout
    assert "not running" in mmsep("status").stdout


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md", "docs/foley.md"])
def test_the_documented_commands_run(scene, page):
    write_video(scene.with_suffix(".mov"), flashing(1, 2), 4, timecode="01:00:00:00")
    text = (ROOT / page).read_text("utf-8")
    commands = re.findall(r"^mmsep ((?:separate|generate) [^#\n]*)", text, re.M)
    assert commands
    for command in commands:
        assert mmsep(*shlex.split(command), cwd=scene.parent).returncode == 0, command
