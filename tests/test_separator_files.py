"""The built-in separator's weights files, of each format, and how a picture reaches them."""

import hashlib
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers import entry, refused
from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.builtin.network import Config, Separator
from mmsep_daemon.engines.interface import Query, Settings, Window
from mmsep_daemon.engines.pool import Pool

SOUNDS = ("siren", "rain")
SHAPE = {"channels": (8, 8, 16, 64), "width": 256, "rounds": 1, "dropout": 0.0}
BURSTS = torch.tensor([float(digit) for digit in "0010000011000100000001000"])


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
    tensors = network().half().state_dict()
    shapes = repr(sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items()))
    assert hashlib.sha256(shapes.encode()).hexdigest()[:16] == "f995b81f87cc45ca"  # by its code
    config = json.dumps({"sounds": SOUNDS, **SHAPE})
    metadata = {"format": "1", "config": config, "absent_below": "-4.5", "training": "{}"}
    save_file(tensors, path := tmp_path / "old.safetensors", metadata)
    return path


@pytest.fixture
def format_2(tmp_path):
    """With the config and tensors of release 0.2.0."""
    Checkpoint(network(deep=True, sighted=True), -4.5).save(path := tmp_path / "2.safetensors", {})
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    shapes = repr(sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items()))
    assert hashlib.sha256(shapes.encode()).hexdigest()[:16] == "b8e31196a82d385e"  # by its code
    config = json.dumps({"sounds": SOUNDS, **SHAPE, "sighted": True})
    save_file(tensors, path, {"format": "2", "config": config, "absent_below": "-4.5"})
    return path


def gains(path, text, picture=None):
    run = BuiltinEngine(entry(separator=path), Pool(torch.device("cpu"))).open(
        [Query(text)], Settings()
    )
    audio = torch.randn(1, 48000, generator=torch.Generator().manual_seed(0))
    return run.step(
        Window([audio * (BURSTS.repeat_interleave(1920) + 0.3)], picture=picture), lambda: None
    ).gains


def test_format_1_loads_whole(format_1):
    loaded = Checkpoint.load(format_1)
    assert loaded.absent_below == -4.5
    assert torch.equal(masks(loaded.network), masks(network().half().float()))
    assert gains(format_1, "siren").any()


def test_format_2_loads_whole(format_2):
    curves, loaded = torch.rand(1, 2, 4, 3), Checkpoint.load(format_2).network
    original = masks(network(deep=True, sighted=True), curves)
    assert torch.allclose(masks(loaded, curves), original, atol=0.01)
    assert not torch.allclose(masks(loaded), original, atol=0.01)


def test_a_grown_network_starts_with_the_same_masks(format_1, format_2):
    for path in format_1, format_2:
        old = Checkpoint.load(path).network
        assert torch.equal(masks(old.grown(0).eval()), masks(old))


def test_8_bit_matrices_keep_the_masks(tmp_path):
    Checkpoint(original := network(spots=True), 0.0).save(path := tmp_path / "new.safetensors", {})
    assert path.stat().st_size < 1.4 * sum(weight.numel() for weight in original.parameters())
    assert torch.allclose(masks(Checkpoint.load(path).network), masks(original), atol=0.01)


@pytest.mark.parametrize("sighted", [False, True])
def test_a_picture_in_which_nothing_moves_is_no_picture(tmp_path, monkeypatch, sighted):
    Checkpoint(network(deep=sighted, sighted=sighted), -99.0).save(
        path := tmp_path / "new.safetensors", {}
    )
    monkeypatch.setattr(movement, "watch", lambda picture, seconds, check: picture)
    nothing, shown = torch.zeros(25), torch.ones(25, dtype=torch.bool)
    still = movement.Movement(nothing, nothing, shown)
    moving = movement.Movement(BURSTS, nothing, shown)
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
