"""`mmsep batch`: order, reruns, and being killed."""

import json
import os
import signal
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import mmaudio_files
from helpers import MMSEP, NULL, lines, mmsep, noise, read, wait_for, write
from mmsep_clients import Client
from mmsep_clients.batch import plan
from videos import flashing, write_video

TWO = "audio,query,start,end\na.wav,rain,0,1\nb.wav,dog,1,2\n"
# Runs the command line, which dies just before its Nth change to the output folder.
DYING = """
import os, sys
from mmsep_clients.cli.main import main
left = int(sys.argv.pop(1))
def hook(event, args):
    global left
    if event in ("os.link", "os.rename", "os.remove") and ".mmsep-batch/stages" in str(args[0]):
        left -= 1
        if not left:
            os._exit(9)
sys.addaudithook(hook)
sys.exit(main())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.wav", "b.wav")):
        write(tmp_path / name, noise(1, 40000, seed), 8000)
    (tmp_path / "cues.csv").write_text(TWO)
    return tmp_path


def batch(*options, sheet="cues.csv", status=0):
    done = mmsep("batch", sheet, "-o", "stems", "--json", *options)
    assert done.returncode == status, done.stdout + done.stderr
    return lines(done)


def start():
    command = [MMSEP, "batch", "cues.csv", "-o", "stems", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def paths(results):
    return sorted(stem["path"] for line in results for stem in line.get("stems", ()))


def on_disk(folder):
    return sorted(
        str(path) for kind in ("wav", "part") for path in folder.rglob(f"stems/**/*.{kind}")
    )


def reused(results):
    return [line["reused"] for line in results]


def edit_in_secret(path):
    """One sample changes, and neither the size nor the modification time does."""
    status = os.stat(path)  # noqa: PTH116
    with open(path, "r+b") as file:  # noqa: PTH123
        file.seek(-4, 2)
        file.write(np.float32(0.123).tobytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_each_cue_gets_one_line_in_order_and_a_bad_one_stops_no_other(folder):
    (folder / "reel").mkdir()
    (folder / "reel" / "cues.csv").write_text(
        "audio,query,negative,start,end,video\n"
        "../a.wav,rain,wind,1,2,\n"
        "a.wav,rain,,,,\n"
        "\n"
        "../a.wav,xqzzy,,,,\n"
        "../a.wav,rain,,,,a.mov\n"
        "../a.wav,rain,,1,5,2,5\n"
        "../a.wav,rain,,3,,\n"
    )
    done = mmsep("batch", "reel/cues.csv", "-o", "stems", "--json")
    first, *failed, last = lines(done)
    assert done.returncode == 1
    assert [(line["row"], line["error"]["code"]) for line in failed] == [
        (3, "file_not_found"), (5, "unknown_query"), (6, "file_not_found"), (7, "bad_request"),
    ]  # fmt: skip
    before_any_work = [line[:12] for line in done.stderr.splitlines()[:3]]
    assert before_any_work == [f"error: Row {row}" for row in (3, 6, 7)]
    source = read(folder / "a.wav")
    for line, expected in ((first, source[:, 8000:16000]), (last, source[:, 24000:])):
        assert np.abs(sum(read(stem["path"]) for stem in line["stems"]) - expected).max() < NULL
    assert on_disk(folder) == paths([first, last])


def test_a_folder_that_cannot_be_written_still_gives_a_line_for_each_cue(folder):
    (folder / "stems").touch()
    assert [line["error"]["code"] for line in batch(status=1)] == ["unwritable_output"] * 2


def test_a_rerun_prints_the_same_stems_and_again_makes_new_takes(folder):
    first = batch()
    (folder / "cues.csv").write_text("Query;Audio;Start;End\ndog;b.wav;1;2\nrain;a.wav;0;1\n")
    (folder / "a.wav").touch()
    second = batch()
    assert (reused(first), reused(second)) == ([False, False], [True, True])
    assert [line["stems"] for line in second] == [line["stems"] for line in reversed(first)]
    assert on_disk(folder) == paths(first)
    assert "Row 2, done before" in mmsep("batch", "cues.csv", "-o", "stems").stdout
    third = batch("--again")
    assert all(path.endswith(".2.wav") for path in paths(third))
    assert paths(batch()) == paths(third)
    assert on_disk(folder) == paths(first + third)


@pytest.mark.parametrize(
    "change",
    [
        lambda folder, stem: edit_in_secret(folder / "a.wav"),
        lambda folder, stem: (folder / "cues.csv").write_text(TWO.replace("0,1", "0,2")),
        lambda folder, stem: edit_in_secret(stem),
        lambda folder, stem: stem.unlink(),
    ],
    ids=["source", "cue", "stem altered", "stem deleted"],
)
def test_only_the_cue_that_a_change_touches_is_made_again(folder, change):
    first = batch()
    change(folder, folder / first[0]["stems"][1]["path"])
    before = {path: (folder / path).read_bytes() for path in on_disk(folder)}
    second = batch()
    assert reused(second) == [False, True]
    assert not set(paths(second[:1])) & set(before)
    assert all((folder / path).read_bytes() == data for path, data in before.items())


def test_a_large_source_is_known_by_its_times(folder, monkeypatch):
    monkeypatch.setattr(plan, "HASHED_BYTES", 10)
    monkeypatch.setattr(plan, "END_BYTES", 0)
    before = plan.fingerprint("a.wav")
    wait_for(lambda: edit_in_secret("a.wav") or plan.fingerprint("a.wav") != before, 5)
    assert before.startswith(str((folder / "a.wav").stat().st_size))


def test_a_repeated_row_has_its_own_take_and_a_moved_project_stays_done(folder):
    (folder / "cues.csv").write_text("audio,query\na.wav,rain\na.wav,rain\n")
    assert len(set(paths(batch()))) == 4
    (folder / "moved").mkdir()
    for name in ("a.wav", "cues.csv", "stems"):
        (folder / name).rename(folder / "moved" / name)
    os.chdir(folder / "moved")
    again = batch()
    assert (reused(again), paths(again)) == ([True, True], on_disk(folder / "moved"))


def test_a_damaged_record_is_made_again_and_a_later_one_is_refused(folder):
    batch()
    record = next((folder / "stems" / ".mmsep-batch" / "done").iterdir())
    assert json.loads(record.read_text())["format"] == 1
    record.write_text(record.read_text()[:50])
    assert sorted(reused(batch())) == [False, True]
    record.write_text('{"format": 2}')
    assert batch(status=1)[-1]["error"]["code"] == "version_mismatch"


def test_a_client_that_dies_at_any_step_doubles_no_stem(folder):
    (folder / "cues.csv").write_text("audio,query,end\na.wav,rain,1\n")
    for step in count(1):
        output = f"{step}/stems"
        died = subprocess.run(
            [sys.executable, "-c", DYING, str(step), "batch", "cues.csv", "-o", output],
            capture_output=True,
        )
        if died.returncode == 0:
            break
        results = batch("-o", output)
        assert on_disk(folder / str(step)) == paths(results)
        assert [path.rpartition("/")[2] for path in paths(results)] == [
            "a.rain.residual.wav", "a.rain.target.wav",
        ]  # fmt: skip
    assert step > 6


def test_two_runs_at_once_make_each_stem_once(folder):
    runs = [start(), start()]
    first, second = ([*map(json.loads, run.communicate()[0].splitlines())] for run in runs)
    assert paths(first) == paths(second) == on_disk(folder)


@pytest.fixture
def held_up(folder, long_wav):
    """A running batch whose first cue is done, whose second is slow, and whose third waits."""

    def begin(client, seconds):
        (folder / "cues.csv").write_text(
            f"audio,query,end\na.wav,rain,\n{long_wav},rain,{seconds}\nb.wav,rain,\n"
        )
        run = start()
        first = json.loads(run.stdout.readline())
        assert client.status().waiting >= 1  # The daemon has its next cue already.
        return run, first

    return begin


def test_a_rerun_takes_over_the_jobs_of_a_killed_client(folder, held_up, client):
    run, _ = held_up(client, 60)
    run.kill()
    run.communicate()
    jobs = [info.job for info in client.jobs()]
    results = batch()
    assert [line["job"] for line in results] == jobs[-3:]
    assert [info.job for info in client.jobs()] == jobs
    assert on_disk(folder) == paths(results)


def test_ctrl_c_cancels_every_job_and_answers_every_cue(folder, held_up, client):
    run, first = held_up(client, 1800)
    run.send_signal(signal.SIGINT)
    rest = [json.loads(line) for line in run.communicate()[0].splitlines()]
    assert run.returncode == 130
    assert [(line["row"], line["error"]["code"]) for line in rest] == [
        (3, "cancelled"),
        (4, "cancelled"),
    ]
    assert (client.status().running, client.status().waiting) == (0, 0)
    assert on_disk(folder) == paths([first])


def test_a_killed_daemon_fails_the_rest_and_a_rerun_does_only_those(folder, held_up, own_home):
    with Client() as client:
        run, first = held_up(client, 60)
        os.kill(client.status().pid, signal.SIGKILL)
    rest = [json.loads(line) for line in run.communicate()[0].splitlines()]
    assert [line["error"]["code"] for line in rest] == ["daemon_unavailable"] * 2
    results = batch()
    assert (reused(results), results[0]["stems"]) == ([True, False, False], first["stems"])
    assert on_disk(folder) == paths(results)


def test_models_run_in_turn_and_a_changed_picture_or_model_is_made_again(folder, own_home):
    mmaudio_files.write(folder / "files", separates=False)
    assert mmsep("models", "add", "files", "--name", "gen").returncode == 0
    assert mmsep("models", "use", "gen").returncode == 0
    write_video(folder / "v.mov", flashing(1), 2)
    (folder / "cues.csv").write_text(
        "audio,query,video,mode,end\n,door,v.mov,generate,1\na.wav,rain,,,1\n,wind,,generate,1\n"
    )
    results = batch()
    made = [(line["model"], line["stems"][0]["role"], line["frames"]) for line in results]
    assert made == [("gen", "foley", 48000), ("builtin", "target", 8000), ("gen", "foley", 48000)]
    with Client() as client:
        assert [info.task for info in client.jobs()] == ["generate", "generate", "separate"]
    write_video(folder / "v.mov", flashing(0.5), 2)
    assert reused(batch()) == [False, True, True]
    edit_in_secret(next((own_home / "models" / "files").glob("vocoder-*")))
    assert [
        line.get("reused", False)
        for line in lines(mmsep("batch", "cues.csv", "-o", "stems", "--json"))
    ] == [False, True, False]
