"""A mask, whatever its kind and grid, lands on the right times and frequencies at any rate."""

import numpy as np
import pytest
import soxr
import torch

from helpers import noise
from mmsep_daemon.engines.interface import Mask
from mmsep_daemon.pipeline.render import faithful

RATE, SIZE, HOP, BINS = 32000, 2048, 320, 1025
RATES = [8000, 11025, 22050, 32000, 44100, 47952, 48000, 96000]
UPPER_HZ = ((torch.arange(BINS) + 0.5) * RATE / SIZE).clamp(max=RATE / 2)


def mask(gains, hops_in_window=SIZE / HOP, **fields):
    """From `(queries, frames, BINS)`."""
    return Mask(gains[None], HOP / RATE, UPPER_HZ, hops_in_window, **fields)


def constant(*values):
    return torch.tensor(values)[:, None, None].repeat(1, 101, BINS)


def tone(hz, rate, phase=0.0):
    return np.cos(2 * np.pi * hz * np.arange(rate) / rate + phase).astype(np.float32)[None]


def error(actual, expected):
    """Relative, without the tenth at each end."""
    inner = np.s_[..., expected.shape[-1] // 10 : -expected.shape[-1] // 10]
    return np.linalg.norm((actual - expected)[inner]) / np.linalg.norm(expected[inner])


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("frames", [1, 300, 7001])
@pytest.mark.parametrize(("one", "hops"), [(1.0, 4), (1.0, 6.4), (1 + 0j, 4), (1 + 0j, 6.4)])
def test_a_mask_of_ones_gives_the_source(rate, frames, one, hops):
    audio = noise(2, frames)
    stems = faithful(audio, rate, mask(constant(one), hops, first_s=0.023), 0)
    assert stems.dtype == np.float32
    np.testing.assert_allclose(stems, audio[None], atol=1e-6)


@pytest.mark.parametrize(
    ("rate", "limit"),
    [(32000, 1e-5), (48000, 2e-3), (96000, 2e-3), (44100, 0.07), (22050, 0.07), (47952, 0.02)],
)
def test_the_roughest_complex_mask_gives_the_engines_own_synthesis(rate, limit):
    """Every gain is random. Where the window is no whole number of samples, bins drift a little."""
    torch.manual_seed(0)
    gains = torch.polar(torch.rand(101, BINS), 2 * torch.pi * torch.rand(101, BINS))
    audio = soxr.resample(noise(1, 16000)[0], 16000, RATE)
    window = torch.hann_window(SIZE)
    spectrum = torch.stft(torch.from_numpy(audio), SIZE, HOP, window=window, return_complex=True)
    own = torch.istft(spectrum * gains.T, SIZE, HOP, window=window, length=RATE).numpy()
    stem = faithful(soxr.resample(audio, RATE, rate)[None], rate, mask(gains[None]), 0)
    assert error(stem[0, 0], soxr.resample(own, RATE, rate)) < limit


@pytest.mark.parametrize("rate", RATES)
def test_a_complex_gain_turns_the_phase(rate):
    stem = faithful(tone(1000, rate), rate, mask(constant(0.5j)), 0)[0]
    assert error(stem, 0.5 * tone(1000, rate, np.pi / 2)) < 1e-4


@pytest.mark.parametrize("rate", [44100, 48000, 96000])
@pytest.mark.parametrize("hz", [16000, 19000])
def test_the_mean_magnitude_of_the_upper_bands_continues_with_no_notch(rate, hz):
    gains = constant(0j)
    gains[..., 768:960:2], gains[..., 769:960:2], gains[..., 1000:1024] = 0.4j, -0.4j, 0.4
    stem = faithful(tone(hz, rate), rate, mask(gains, upper_share=(12 / 16, 15 / 16)), 0)[0]
    assert error(stem, 0.4 * tone(hz, rate)) < 1e-4


def test_by_default_the_top_quarter_sets_the_gain_above_the_bandwidth():
    gains = constant(0.0)
    gains[..., 768:] = 0.3
    stem = faithful(tone(19000, 48000), 48000, mask(gains, 4), 0)[0]
    assert error(stem, 0.3 * tone(19000, 48000)) < 1e-4


@pytest.mark.parametrize("turn", [1.0, 1j])
def test_queries_that_overlap_share_by_magnitude(turn):
    stems = faithful(tone(1000, 48000), 48000, mask(constant(0.9, 0.6 * turn), 4), 0)
    assert error(stems[0], 0.6 * tone(1000, 48000)) < 1e-4
    assert error(stems[1], 0.4 * tone(1000, 48000, np.angle(turn))) < 1e-4


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
@pytest.mark.parametrize("first_s", [-0.104, 0.0, 0.0058, 0.2])
@pytest.mark.parametrize("hops", [4, 6.4])
def test_a_frame_lands_at_its_time_and_spreads_over_its_window(rate, first_s, hops):
    gains = constant(0.0)
    gains[:, 40:42] = 1
    stem = faithful(np.ones((1, rate), np.float32), rate, mask(gains, hops, first_s=first_s), 0)
    shape, times = stem[0, 0] / stem.sum(), np.arange(rate) / rate
    centre = shape @ times
    assert centre == pytest.approx(first_s + 0.405, abs=3e-4)
    window_spread = hops * 0.01 * np.sqrt(1 / 12 - 5 / (8 * np.pi**2))  # of a squared Hann window
    spread = np.sqrt(shape @ (times - centre) ** 2)
    assert spread == pytest.approx(np.hypot(window_spread, 0.005), rel=0.2)
