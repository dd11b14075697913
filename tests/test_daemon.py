"""The daemon's life: starting, sharing, cancelling, dying."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from daemons import short_job, under_way
from helpers import MMSEP, mmsep, noise, refused, wait_for, write
from mishaps import gone
from mmsep_clients import Client


def test_racing_clients_share_one_daemon(own_home):
    def pid(_):
        with Client() as client:
            return client.status().pid

    def daemons():
        found = psutil.process_iter(["pid", "cmdline", "cwd"])
        return {
            p.pid
            for p in found
            if p.info["cwd"] == str(own_home) and "mmsep_daemon.service" in p.info["cmdline"]
        }

    with ThreadPoolExecutor(5) as pool:
        pids = set(pool.map(pid, range(5)))
    assert len(pids) == 1
    wait_for(lambda: daemons() == pids)
    second = mmsep("serve")
    assert second.returncode == 3
    assert "already running" in second.stderr


def test_status_and_cancel_answer_within_a_second_while_a_job_runs(client, long_wav, tmp_path):
    job = under_way(client, long_wav, output=tmp_path)
    began = time.monotonic()
    assert client.status().running == 1
    job.cancel()
    with refused("cancelled"):
        job.wait()
    assert time.monotonic() - began < 1
    assert not list(tmp_path.iterdir())
    job.cancel()  # a second time does no harm
    assert client.jobs()[-1].state == "cancelled"


@pytest.mark.parametrize("batch", [False, True])
def test_a_short_job_does_not_wait_for_a_long_one(client, long_wav, batch):
    long = under_way(client, long_wav, batch=batch)
    queued = short_job(client, batch=True)
    short_job(client).wait()
    states = {info.job: info.state for info in client.jobs()}
    assert states[long.id] == "running"
    assert states[queued.id] != "done"
    for job in (queued, long):
        job.cancel()
        with refused("cancelled"):
            job.wait()


def test_the_model_stays_loaded_outside_the_service(client):
    short_job(client).wait()
    first = client.status()
    short_job(client).wait()
    assert client.status().worker_pid == first.worker_pid
    assert first.loaded == ("builtin",)
    if psutil.LINUX:
        mapped = {
            pid: str(psutil.Process(pid).memory_maps()) for pid in (first.pid, first.worker_pid)
        }
        assert ["libtorch" in text for text in mapped.values()] == [False, True]


def test_a_killed_worker_fails_its_job_and_is_replaced(own_home, long_wav, tmp_path):
    with Client() as client:
        job = under_way(client, long_wav, output=tmp_path / "out", batch=True)
        waiting = short_job(client, batch=True)
        psutil.Process(client.status().worker_pid).kill()
        with refused("worker_died"):
            job.wait()
        assert not list((tmp_path / "out").iterdir())
        assert waiting.wait().frames == 8000


def test_a_killed_daemon_leaves_nothing_and_the_next_starts(own_home, long_wav, tmp_path):
    with Client() as client:
        job = under_way(client, long_wav, output=tmp_path / "out")
        before = client.status()
        worker = psutil.Process(before.worker_pid)
        psutil.Process(before.pid).kill()
        with refused("daemon_unavailable"):
            job.wait()
        wait_for(lambda: gone(worker))
        assert not list((tmp_path / "out").iterdir())
        assert not client.running()
        assert client.status().pid != before.pid


def test_serve_ends_in_order_on_a_signal(own_home, long_wav, tmp_path):
    with subprocess.Popen([MMSEP, "serve"]) as serve, Client() as client:
        wait_for(client.running)
        job = under_way(client, long_wav, output=tmp_path / "out")
        worker = psutil.Process(client.status().worker_pid)
        with refused("cancelled", "daemon was stopped"):
            job.wait(lambda _: serve.send_signal(signal.SIGTERM))
    assert serve.returncode == 0
    assert gone(worker)
    assert not list((tmp_path / "out").iterdir())
    assert [file.name for file in own_home.iterdir() if file.suffix != ".lock"] == ["mmsep-jobs"]


def test_a_home_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with refused("daemon_unavailable", "MMSEP_HOME"):
        Client(tmp_path / "file" / "home").status()


def test_memory_does_not_grow_with_length(own_home, tmp_path):
    """`benchmarks/speed.py` does the same for five minutes and an hour."""
    peaks = []
    with Client() as client:
        for minutes in (0.5, 4):
            path = write(tmp_path / "in.wav", noise(2, int(minutes * 60 * 48000)), subtype="PCM_16")
            job = client.separate(path, "rain")
            status = client.status()
            processes = [psutil.Process(pid) for pid in (status.pid, status.worker_pid)]
            peaks.append(max(sum(p.memory_info().rss for p in processes) for _ in job.chunks()))
    assert peaks[1] < 1.1 * peaks[0]
