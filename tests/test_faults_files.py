"""Disks that fill or stall, files that change, and clients that vanish."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from daemons import cancel, daemon, info, short_job, source, streamed, under_way
from helpers import MaskEngine, noise, refused, separate, stems, wait_for, write
from mishaps import frozen, stalled
from mmsep_clients import Client

linux = pytest.mark.skipif(not psutil.LINUX, reason="It needs file leases or prlimit.")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("daemon"), stall_s=3) as client:
        short_job(client).wait()
        yield client


@contextmanager
def no_room(pid, size):
    """The kernel fails the process's writes past this size of file."""
    process = psutil.Process(pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


@linux
def test_a_full_disk_is_named_and_leaves_no_stem(client, long_wav, tmp_path):
    status, path = client.status(), source(tmp_path)
    with no_room(status.worker_pid, 500_000), refused("unwritable_output", "written in .*out"):
        client.separate(long_wav, "rain", output=tmp_path / "out").wait()
    with no_room(status.pid, 20_000), refused("unwritable_output", "home cannot be written"):
        short_job(client)
    with no_room(status.pid, 0), refused("unwritable_output", "home cannot be written"):
        client.separate(path, "rain")
    assert not list((tmp_path / "out").iterdir())
    assert short_job(client).wait().frames == 8000
    assert client.status().worker_pid == status.worker_pid


def test_a_folder_that_goes_away_fails_its_job_at_the_next_window(client, long_wav, tmp_path):
    job = under_way(client, long_wav, output=tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    with refused("unwritable_output", "moved or emptied"):
        list(job.chunks())
    assert info(client, job).fraction < 1


def replace_in_place(path, position):
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(400))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.skipif(psutil.WINDOWS, reason="Windows gives no time of change.")
def test_a_source_changed_under_its_own_size_and_date_fails_its_job(tmp_path):
    path = source(tmp_path, seconds=25)
    engine = MaskEngine(lambda number, shape: replace_in_place(path, 100_000) or 0.5)
    with refused("unreadable_audio", "changed while"):
        separate(path, engine)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(("name", "subtype"), [("in.wav", "FLOAT"), ("in.mp3", "MPEG_LAYER_III")])
def test_a_source_replaced_between_jobs_never_gets_the_old_result(client, tmp_path, name, subtype):
    path, sums = tmp_path / name, []
    for peak in (0.4, 0.04):
        data = write(path, noise(1, 16000, peak=peak), 16000, subtype).read_bytes()
        path.write_bytes(data.ljust(70_000, b"\0"))
        os.utime(path, (1e9, 1e9))
        sums.append(stems(client.separate(path, "rain").wait()).sum(0))
    assert sums[0].std() > 5 * sums[1].std()


def test_a_stem_swapped_under_its_own_size_and_date_is_not_streamed(client, tmp_path):
    job = client.separate(source(tmp_path), "rain", output=tmp_path)
    path = tmp_path / job.wait().stems[0].path
    path.chmod(0o600)
    assert np.array_equal(streamed(job.chunks()), stems(job.wait()))
    replace_in_place(path, path.stat().st_size - 400)
    with refused("stems_gone"):
        next(job.chunks())


@linux
@pytest.mark.parametrize("code", ["unreadable_audio", "stems_gone"])
def test_a_stalled_drive_holds_up_only_those_who_need_it(client, tmp_path, code):
    path = source(tmp_path)
    result = client.separate(path, "rain", output=tmp_path).wait()

    def ask():
        with Client() as other, refused(code, "not answer"):
            if code == "stems_gone":
                next(other.job(result.job).chunks())
            other.separate(path, "rain")

    slow = tmp_path / result.stems[0].path if code == "stems_gone" else path
    with stalled(slow), ThreadPoolExecutor() as pool:
        asking, answers = pool.submit(ask), 0
        while not asking.done():
            answers += bool(client.status())
        asking.result()
        assert answers > 30


def test_clients_that_stall_or_vanish_hold_up_nobody(client, tmp_path):
    path = source(tmp_path, seconds=100)
    reader = (
        "import sys, mmsep_clients\n"
        "job = mmsep_clients.Client().separate(sys.argv[1], 'rain')\n"
        "for chunk in job.chunks(): print(job.id, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", reader, path], **pipes) as process:
        job = client.job(process.stdout.readline().strip())
        with frozen(process.pid):
            assert short_job(client).wait().frames == 8000
            process.kill()
    chunks, offset = [], 0
    while offset < 100 * 8000:
        with Client() as returning:
            chunks.append(next(returning.job(job.id).chunks(offset)))
        offset += chunks[-1].samples.shape[-1]
    assert np.array_equal(streamed(chunks), stems(job.wait()))


def test_a_short_job_starts_within_one_window_of_an_hour_long_batch(client, tmp_path):
    hour = write(tmp_path / "paced.wav", np.tile(noise(1, 80_000), 360), 8000, "PCM_16")
    batch = client.separate(hour, "rain", batch=True)
    wait_for(hour.with_suffix(".waiting").exists)
    short = short_job(client)
    wait_for(lambda: info(client, short).state == "running")
    time.sleep(0.2)  # for the order to cross the worker's pipe
    hour.with_suffix(".go").touch()
    short.wait()
    assert 0 < info(client, batch).fraction * 3600 <= 10
    batch.cancel()
    hour.with_suffix(".go").touch()
    cancel(batch)


def test_a_short_job_does_not_wait_while_a_batch_opens_its_file(client, tmp_path):
    batch = client.separate(source(tmp_path, "decodes"), "rain", batch=True)
    wait_for((tmp_path / "decodes.opened").exists)
    assert short_job(client).wait().frames == 8000
    cancel(batch)
