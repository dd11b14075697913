"""Jobs and daemons for the tests that look at the daemon itself."""

from contextlib import contextmanager

import numpy as np
import pytest

import mishaps
from helpers import NULL, noise, read, refused, stems, write
from mmsep_clients import Client


@contextmanager
def daemon(folder, **settings):
    """A client of a daemon of its own, with these `MMSEP_` settings and with `mishaps` planted."""
    with pytest.MonkeyPatch.context() as patch:
        mishaps.sow(folder, patch)
        patch.setenv("MMSEP_HOME", str(folder / "home"))
        for name, value in settings.items():
            patch.setenv(f"MMSEP_{name.upper()}", str(value))
        with Client() as client:
            try:
                yield client
            finally:
                client.stop()


def source(folder, name="in", seconds=1, seed=0):
    return write(folder / f"{name}.wav", noise(1, seconds * 8000, seed), 8000)


def under_way(client, path, **options):
    job = client.separate(path, "rain", **options)
    next(job.chunks())
    return job


def short_job(client, **options):
    return client.separate(noise(1, 8000), "rain", rate=8000, **options)


def cancel(*jobs):
    for job in jobs:
        job.cancel()
        with refused("cancelled"):
            job.wait()


def info(client, job):
    return next(found for found in client.jobs() if found.job == job.id)


def nulls(result, path):
    return np.abs(stems(result).sum(0) - read(path)).max() < NULL


def streamed(chunks):
    chunks = list(chunks)
    ends = np.cumsum([chunk.samples.shape[-1] for chunk in chunks])
    assert [chunk.offset for chunk in chunks] == [0, *ends[:-1]]
    return np.concatenate([chunk.samples for chunk in chunks], -1)
