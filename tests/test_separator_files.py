"""The built-in separator's weights files, of both formats, and how a picture reaches them."""

import hashlib
import json

import pytest
import torch
from safetensors.torch import save_file

from helpers import entry, refused
from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.builtin.network import Config, Separator
from mmsep_daemon.engines.interface import Query, Settings, Window
from mmsep_daemon.engines.pool import Pool

SOUNDS = ("siren", "rain")
SHAPE = {"channels": (8, 8, 16, 64), "width": 256, "rounds": 1, "dropout": 0.0}


def network(**options):
    torch.manual_seed(0)
    return Separator(Config(SOUNDS, **SHAPE, **options)).eval()


def masks(network, curves=None):
    power = torch.rand(1, 16, 256, generator=torch.Generator().manual_seed(0))
    unwanted = torch.tensor([[[False, True], [False, False]]])
    return network.mask(network.listen(power), torch.tensor([[0, 1]]), unwanted, curves)


@pytest.fixture
def format_1(tmp_path):
    """As the first release wrote it."""
    tensors = network(sighted=False).half().state_dict()
    shapes = repr(sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items()))
    assert hashlib.sha256(shapes.encode()).hexdigest()[:16] == "f995b81f87cc45ca"  # by its code
    config = json.dumps({"sounds": SOUNDS, **SHAPE})
    metadata = {"format": "1", "config": config, "absent_below": "-4.5", "training": "{}"}
    save_file(tensors, path := tmp_path / "old.safetensors", metadata)
    return path


def gains(path, text, picture=None):
    run = BuiltinEngine(entry(separator=path), Pool(torch.device("cpu"))).open(
        [Query(text)], Settings()
    )
    audio = torch.randn(1, 48000, generator=torch.Generator().manual_seed(0))
    return run.step(Window([audio], picture=picture), lambda: None).gains


def test_format_1_loads_whole(format_1):
    loaded = Checkpoint.load(format_1)
    assert loaded.absent_below == -4.5
    assert torch.equal(masks(loaded.network), masks(network(sighted=False).half().float()))
    assert gains(format_1, "siren").any()


def test_a_grown_network_starts_with_the_same_masks(format_1):
    old = Checkpoint.load(format_1).network
    assert torch.equal(masks(old.grown(0).eval(), torch.rand(1, 2, 4, 3)), masks(old))


def test_8_bit_matrices_keep_the_masks(tmp_path):
    Checkpoint(original := network(), 0.0).save(path := tmp_path / "new.safetensors", {})
    assert path.stat().st_size < 1.4 * sum(weight.numel() for weight in original.parameters())
    assert torch.allclose(masks(Checkpoint.load(path).network), masks(original), atol=0.01)


def test_a_picture_in_which_nothing_moves_is_no_picture(tmp_path, monkeypatch):
    Checkpoint(network(), -99.0).save(path := tmp_path / "new.safetensors", {})
    monkeypatch.setattr(movement, "watch", lambda picture, seconds, check: picture)
    nothing, shown = torch.zeros(25), torch.ones(25, dtype=torch.bool)
    still = movement.Movement(nothing, nothing, shown)
    moving = movement.Movement(torch.linspace(0, 1, 25), nothing, shown)
    assert torch.equal(gains(path, "siren", still), gains(path, "siren"))
    assert not torch.equal(gains(path, "siren", moving), gains(path, "siren"))
    assert not gains(path, "", still).any()
    assert gains(path, "", moving).any()


def test_another_model_or_a_later_format_is_refused(tmp_path):
    save_file({"x": torch.zeros(1)}, path := tmp_path / "other.safetensors")
    with refused("bad_model", "another kind of model"):
        Checkpoint.load(path)
    save_file({"x": torch.zeros(1)}, path, {"format": "9", "absent_below": "0"})
    with refused("bad_model", "needs a newer mmsep"):
        Checkpoint.load(path)
