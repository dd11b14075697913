"""Signals, files, stand-in engines and commands that the tests share."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from mmsep_daemon.engines.catalogue import Entry
from mmsep_daemon.engines.interface import Mask, Needs
from mmsep_daemon.link import Begin
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.worker import task
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import File, Generate, ModelInfo, Segment, Separate

ROOT = Path(__file__).parent.parent
MMSEP = str(Path(sys.executable).with_name("mmsep"))
NULL = 2e-6


def noise(channels, frames, seed=0, peak=0.3):
    rng = np.random.default_rng(seed)
    return rng.uniform(-peak, peak, (channels, frames)).astype(np.float32)


def write(path, audio, rate=48000, subtype="FLOAT", **options):
    soundfile.write(path, np.atleast_2d(audio).T, rate, subtype, **options)
    return path


def read(path):
    """`(channels, frames)` in double precision, so that sums add no error of their own."""
    return soundfile.read(path, always_2d=True)[0].T


def stems(result):
    return np.stack([read(stem.path) for stem in result.stems])


class MaskEngine:
    """Its gains are `gains(window_number, shape)`, and it keeps the windows that it was given."""

    needs = Needs(rate=16000, level=0.1)

    def __init__(self, gains=lambda number, shape: torch.rand(shape)):
        self.gains = gains
        self.windows = []

    def open(self, queries, settings):
        torch.manual_seed(settings.seed)
        self.queries = queries
        return self

    def step(self, window, check):
        frames = window.groups[0].shape[-1] // 160 + 1
        shape = (len(window.groups), len(self.queries), frames, 32)
        gains = torch.as_tensor(self.gains(len(self.windows), shape)).float().expand(shape)
        self.windows.append(window)
        return Mask(gains, 0.01, torch.linspace(250, 8000, 32))


def entry(options=None, **files):
    """What the catalogue would give an engine that has these files."""
    return Entry(ModelInfo("test", "", "", (), ()), {}, files, options or {})


def passing():
    return MaskEngine(lambda number, shape: 1.0)


def separate(path, engine=None, check=lambda: None, **options):
    """Runs a job as the worker does, in this process. The stems land in `out` beside the source."""
    request = Separate(File(str(path)), **{"queries": ("dog",), **options})
    return _run(request, path.parent, engine or MaskEngine(), check)


def generate(picture, engine, check=lambda: None, folder=None, **options):
    """As `separate`. `picture` is a path, segments, or None with a `folder`."""
    segments = (Segment(str(picture)),) if isinstance(picture, Path) else tuple(picture or ())
    request = Generate(picture=segments, **{"query": "dog", **options})
    return _run(request, folder or Path(segments[0].path).parent, engine, check)


def _run(request, folder, engine, check):
    order = Begin("job", request, str(folder / "out"), str(folder), "")
    cache = FeatureCache(folder / "features.db")
    *_, done = task.run(order, task.Model("test", "cpu", engine), cache, check)
    return done.result


def mmsep(*args, **options):
    command = [MMSEP, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def lines(finished):
    return [json.loads(line) for line in finished.stdout.splitlines()]


@contextmanager
def refused(code, words=""):
    with pytest.raises(MmsepError, match=words or None) as caught:
        yield
    assert caught.value.code == code


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
