"""The network that follows a picture: what it is taught, and what the shipped weights do."""

import pytest
import torch

from mmsep_daemon.engines.builtin.following import Follower
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS
from mmsep_daemon.training.curves import imagine_movement
from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.follower import draw, error_db

CPU = torch.device("cpu")
TURNS = torch.tensor([9, 14, 6, 20, 11, 7, 17, 12, 8, 19, 13, 6, 16, 10, 15, 5])  # in tokens


@pytest.fixture(scope="module")
def follower():
    return Follower.load(BUILTIN_WEIGHTS / "follower.safetensors").requires_grad_(False)


def two_bands_that_take_turns():
    """Their power, and a picture that moves while the low one sounds."""
    low = (torch.arange(len(TURNS)) % 2).repeat_interleave(TURNS).float()
    power = torch.full((len(low), 256), 1e-4)
    power[:, 16:48], power[:, 128:160] = low[:, None] + 1e-4, 0.3 * (1 - low[:, None]) + 1e-4
    noise = torch.empty(4 * len(low), 256).exponential_(generator=torch.Generator().manual_seed(0))
    return power.repeat_interleave(4, 0) * noise, torch.stack([low, 0 * low, low**0], 1)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("level", [1, 1e-8])
def test_it_keeps_the_band_that_goes_with_the_picture(follower, named, level):
    power, curves = two_bands_that_take_turns()
    left = follower.gains(level * power, curves, named=named) ** 2 * power
    assert left[:, :64].sum() > 0.7 * power[:, :64].sum()
    assert left[:, 64:].sum() < 0.2 * power[:, 64:].sum()


def test_a_named_sound_is_kept_whole_where_the_picture_has_a_gap(follower):
    power, curves = two_bands_that_take_turns()
    curves[140:] = 0
    gains = follower.gains(power, curves, named=True)
    assert gains[: 4 * 140].min() < 0.3
    assert gains[4 * 140 :].min() == 1


@pytest.mark.parametrize("tokens", [1, 4, 12, 188])
def test_silence_and_short_sounds_give_gains(follower, tokens):
    gains = follower.gains(torch.zeros(4 * tokens, 256), torch.rand(tokens, 3), named=True)
    assert torch.equal(gains, torch.ones(4 * tokens, 256))


def test_a_picture_of_neither_sound_asks_for_both_if_they_are_named_and_else_for_none():
    torch.manual_seed(0)
    twins = torch.rand(8, 2, 96, 32)
    misled, led = (draw(twins, 50, 48, Dice(CPU), followed) for followed in (0, 1))
    assert torch.equal(misled.target.sum((1, 2)) > 0, misled.named)
    assert not misled.rest[misled.named].any()
    ideal = led.target / (led.target + led.rest)
    assert (error_db(ideal, led) < error_db(torch.ones_like(ideal), led)).all()


def test_imagined_movement_comes_before_some_sounds_and_with_others():
    torch.manual_seed(0)
    power = torch.full((400, 100), 1e-6)
    power[:, 50:70] = 1
    activity, hits, shown = imagine_movement(power, Dice(CPU)).unbind(-1)
    before, during = activity[:, 46:49].mean(1), activity[:, 62:67].mean(1)
    assert (before > during + 0.1).float().mean() > 0.25
    assert (during > before + 0.1).float().mean() > 0.25
    assert hits.sum(0).argmax() == 50
    assert 0.03 < (shown.amin(1) == 0).float().mean() < 0.3
    assert 0 <= min(activity.min(), hits.min()) <= max(activity.max(), hits.max()) <= 1
