"""Workers that die, hang, idle, or are only slow."""

import time

import numpy as np
import psutil
import pytest

from daemons import cancel, daemon, info, nulls, short_job, source, streamed, under_way
from helpers import mmsep, refused, stems, wait_for
from mishaps import frozen, gone
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS

pytestmark = pytest.mark.skipif(not psutil.POSIX, reason="The faults are made with POSIX calls.")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("daemon"), stall_s=2, hang_s=5) as client:
        yield client


def worker(client):
    short_job(client).wait()
    return psutil.Process(client.status().worker_pid)


@pytest.mark.parametrize("name", ["computes", "loads"])
def test_slow_work_with_no_heartbeat_is_no_hang(client, tmp_path, name):
    """The step outlasts the first limit, and the load both."""
    before = worker(client)
    assert client.separate(source(tmp_path, name), "rain").wait().frames == 8000
    assert worker(client) == before


def test_a_sleep_of_the_machine_is_no_hang(client, long_wav):
    before, job = worker(client), under_way(client, long_wav)
    with frozen(before.pid):
        with frozen(client.status().pid):
            time.sleep(3)
        assert client.status().running == 1
    cancel(job)
    assert worker(client) == before


def test_running_out_of_memory_is_named(client, tmp_path):
    with refused("out_of_memory", "Close other programs"):
        client.separate(source(tmp_path, "exhausts"), "rain").wait()


def test_a_hang_fails_its_own_job_and_a_bystander_loses_nothing(client, tmp_path):
    before, path = worker(client), source(tmp_path, seconds=150)
    bystander = client.separate(path, "rain", output=tmp_path / "out", batch=True, bits=24)
    chunks = bystander.chunks()
    first = next(chunks)
    culprit = client.separate(source(tmp_path, "blocks"), "rain")
    with refused("worker_died", "no progress for 2 s"):
        culprit.wait()
    assert 0 < info(client, bystander).fraction < 1
    fractions = []
    result = bystander.wait(lambda progress: fractions.append(progress.frames_done))
    assert fractions == sorted(set(fractions))
    assert np.array_equal(streamed([first, *chunks]), stems(result))
    assert np.array_equal(stems(result), stems(client.separate(path, "rain", bits=24).wait()))
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert gone(before)


def test_a_bystander_gets_one_retry_and_no_more(client, long_wav, tmp_path):
    """The first worker is lost to a device's error, and the second to an endless loop."""
    bystander = under_way(client, long_wav, output=tmp_path / "out", batch=True)
    with refused("worker_died", "lost the use of its device"):
        client.separate(source(tmp_path, "spoils"), "rain").wait()
    assert "device-side assert" in client.home.log_file.read_text()
    wait_for(lambda: info(client, bystander).state == "running")
    with refused("worker_died", "no progress for 5 s"):
        client.separate(source(tmp_path, "spins"), "rain").wait()
    with refused("worker_died"):
        bystander.wait()
    assert not list((tmp_path / "out").iterdir())


def test_a_worker_killed_between_two_names_leaves_a_whole_set(client, tmp_path):
    path = source(tmp_path, "half-renames")
    job = client.separate(path, "rain", output=tmp_path / "out")
    assert nulls(job.wait(), path)
    assert np.array_equal(streamed(job.chunks()), stems(job.wait()))
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert client.status().worker_pid is None


def test_each_device_has_a_worker_which_goes_when_it_is_idle(tmp_path, long_wav):
    with daemon(tmp_path, devices="cpu,cpu", idle_s=2) as client:
        jobs = [under_way(client, long_wav, batch=True) for _ in range(2)]
        workers = client.status().workers
        assert [found.jobs for found in workers] == [(job.id,) for job in jobs]
        family = psutil.Process(client.status().pid).children()
        psutil.Process(workers[0].pid).kill()
        with refused("worker_died", "perhaps for lack of memory"):
            jobs[0].wait()
        assert client.status().workers == workers[1:]
        cancel(jobs[1])
        wait_for(lambda: all(map(gone, family)))
        assert client.status().workers == ()
        assert short_job(client).wait().device == "cpu"


def test_a_job_goes_to_the_worker_that_has_its_model(tmp_path, long_wav):
    with daemon(tmp_path, devices="cpu,cpu") as client:
        added = mmsep("models", "add", BUILTIN_WEIGHTS / "separator.safetensors", "--name", "mine")
        assert added.returncode == 0, added.stderr
        first = under_way(client, long_wav, batch=True)
        short_job(client, batch=True, model="mine").wait()
        cancel(first)
        job = under_way(client, long_wav, model="mine")
        assert [found.jobs for found in client.status().workers] == [(), (job.id,)]


def test_a_device_that_is_not_there_is_named(tmp_path):
    with daemon(tmp_path, devices="cuda:99") as client, refused("worker_died", "no device cuda:99"):
        short_job(client).wait()
