"""Each engine keeps a GPU's rules, and gives there what it gives on the CPU."""

from functools import partial

import numpy as np
import pytest
import torch

import audiosep_files
import mmaudio_files
from films import Film
from helpers import entry, generate, noise, separate, stems, write
from mmsep_clients import Segment
from mmsep_daemon.engines import pool
from mmsep_daemon.engines.audiosep.engine import AudioSepEngine
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.builtin.foley.engine import FoleyEngine
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS
from mmsep_daemon.engines.mmaudio.engine import MMAudioGenerator, MMAudioSeparator
from pretend_gpu import PretendGpu
from videos import write_video

BUILTIN = entry(**{n: BUILTIN_WEIGHTS / f"{n}.safetensors" for n in ("separator", "generator")})


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "shot.mp4"
    return (Segment(str(write_video(path, Film("bounce", "fixed", 1.5, 0), 1.5))),)


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    return entry(**mmaudio_files.write(tmp_path_factory.mktemp("flow")))


@pytest.fixture
def agree(gpu, tmp_path):
    def agree(engine, job, seconds=0, **options):
        def run(device):
            (folder := tmp_path / device.type).mkdir()
            loaded = engine(pool.Pool(device))
            if job is generate:
                return stems(generate(engine=loaded, folder=folder, **options))
            path = write(folder / "in.wav", noise(2, seconds * 16000), 16000)
            return stems(separate(path, loaded, **options))

        expected = run(torch.device("cpu"))
        with gpu:
            found = run(gpu.device)
        assert gpu.calls > 100
        assert np.abs(found[0] - expected[0]).max() < 1e-3 * np.abs(expected[0]).max()

    return agree


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x: x + torch.ones(3), "mixes"),
        (lambda x: x[1:].view(2).numpy(), "numpy"),
        (lambda x: torch.ones(3)[x.long()], "indexed"),
        (lambda x: x[x > 0], "waits"),
        (lambda x: float(x.sum()), "graph"),
        (lambda x: torch.ones(3).to(x), "transfer"),
        (lambda x: x.double(), "float64"),
    ],
)
def test_it_refuses_what_a_gpu_does(fault, words):
    with PretendGpu("mps") as gpu:
        x = torch.ones(3).to(gpu.device)
        assert (2 * x).device == gpu.device
        assert x.cpu().is_cpu
        with gpu.recording(), pytest.raises(AssertionError, match=words):
            fault(x)


@pytest.mark.parametrize("queries", [("rain", "effects"), ()])
def test_the_built_in_separator(agree, picture, queries):
    engine = partial(BuiltinEngine, BUILTIN)
    agree(engine, separate, 2, queries=queries, negative="wind", picture=picture)


def test_the_built_in_generator(agree, picture):
    options = {"query": "footsteps", "negative": "rain", "duration": 6, "steps": 2}
    agree(partial(FoleyEngine, BUILTIN), generate, picture=picture, **options)


def test_audiosep(agree, tmp_path):
    agree(partial(AudioSepEngine, entry(**audiosep_files.write(tmp_path / "files"))), separate, 1)


def test_mmaudiosep_with_windows_in_one_batch(agree, gpu, flow):
    agree(partial(MMAudioSeparator, flow), separate, 11, queries=("dog", "cat"), steps=2)
    assert gpu.recordings == {"cuda": 4 + 2, "mps": 4 + 4}[gpu.device.type]


def test_mmaudiosep_with_picture_and_resynthesis(agree, flow, picture):
    options = {"picture": picture, "render": "resynth", "draft": True, "steps": 2}
    agree(partial(MMAudioSeparator, flow), separate, 2, **options)


def test_mmaudiosep_generating(agree, flow):
    agree(partial(MMAudioGenerator, flow), generate, picture=None, duration=9, steps=2)
