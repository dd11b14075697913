"""From a generative engine's mel estimate to stems, and what every engine is given to hear."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmaudio_files
from helpers import MaskEngine, entry, noise, separate, stems, write
from mmsep_clients.cli.demo import RATE, rain, si_sdr, siren
from mmsep_daemon.engines.audiosep.engine import AudioSepEngine
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.interface import Mel
from mmsep_daemon.engines.mmaudio import mel
from mmsep_daemon.engines.mmaudio.engine import MMAudioSeparator
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.pipeline.level import resample
from mmsep_daemon.pipeline.windows import GRID, plan_on_grid

SIREN = siren()[: 8 * RATE, 0].astype(np.float32)
SCENE = SIREN + rain(np.random.default_rng(1))[: 8 * RATE, 0].astype(np.float32)


class MelEngine:
    """`estimate(window)` gives the samples that it pretends to have made, at its own level."""

    needs = MMAudioSeparator.needs

    def __init__(self, estimate):
        self.estimate = estimate

    def open(self, queries, settings):
        self.resynth = settings.resynth
        return self

    def step(self, window, check):
        samples, hop_s = self.estimate(window), mel.HOP / mel.RATE
        made, heard = mel.log_mel(samples[None] / 8).exp() * 8, mel.log_mel(window.groups[0]).exp()
        return Mel(made, heard, mel.filters(), hop_s, hop_s / 2, samples if self.resynth else None)


def oracle(gain=1):
    truth = torch.from_numpy(resample(SIREN[None], RATE, mel.RATE))
    return MelEngine(lambda window: truth * gain * 0.95 / np.abs(SCENE).max())


def test_the_true_target_gives_a_clean_stem_also_when_it_is_too_loud_or_in_anti_phase(tmp_path):
    def target(audio, engine):
        return stems(separate(write(tmp_path / "in.wav", audio), engine))[0]

    plain = si_sdr(target(SCENE, oracle())[0], SIREN)
    assert plain > si_sdr(SCENE, SIREN) + 12
    assert si_sdr(target(SCENE, oracle(2))[0], SIREN) > plain - 0.5
    left, right = target([SCENE, -SCENE], oracle())
    assert si_sdr(left, SIREN) == pytest.approx(plain, abs=0.01)
    assert np.array_equal(left, -right)


def test_sound_invented_in_the_padding_does_not_turn_a_short_target_down(tmp_path):
    source = write(tmp_path / "in.wav", SCENE[:RATE])  # The estimate goes on for 8 s.
    engine = oracle(np.abs(SCENE).max() / np.abs(SCENE[:RATE]).max())
    assert stems(separate(source, engine))[0].std() > 0.5 * SIREN[:RATE].std()


@pytest.mark.parametrize("gain", [1, 0.01])
def test_resynth_comes_back_at_the_sources_level_and_place_with_no_dip_at_joins(tmp_path, gain):
    def same_level_other_phase(window):
        made = torch.from_numpy(noise(1, window.groups[0].shape[1], 9 + window.index))
        return made * window.groups[0].square().mean().sqrt() / made.std()

    audio = noise(3, 25 * 44100) * np.float32([[1], [0], [0.5]]) * gain
    path = write(tmp_path / "in.wav", audio, 44100)
    target = stems(separate(path, MelEngine(same_level_other_phase), render="resynth"))[0]
    assert not target[1].any()
    levels = target[[0, 2]].reshape(2, 100, -1).std(-1) / audio[[0, 2]].std(-1, keepdims=True)
    assert np.abs(20 * np.log10(levels)).max() < 0.5


@pytest.mark.parametrize("kind", [BuiltinEngine, AudioSepEngine, MMAudioSeparator])
def test_every_engine_hears_the_same_when_the_recording_is_40_db_quieter(tmp_path, kind):
    heard = []
    for gain in (1, 0.01):
        engine = MaskEngine()
        engine.needs = kind.needs
        separate(write(tmp_path / "in.wav", noise(2, 12 * RATE) * gain), engine)
        heard.append(torch.cat([torch.cat(window.groups) for window in engine.windows]))
    torch.testing.assert_close(*heard, atol=1e-5, rtol=0)


@given(
    st.integers(0, 3000),
    st.integers(1, 6000),
    st.integers(0, 2000),
    st.fractions(-9, 9, max_denominator=99),
)
def test_windows_with_picture_start_on_its_grid(start, frames, after, grid_s):
    end = start + frames
    windows = plan_on_grid(start, end, end + after, 100, MMAudioSeparator.needs, grid_s)
    assert (len(windows) == 1) == (frames <= 1000)
    for span, time in windows:
        assert 0 <= span.start <= span.keep_start < span.keep_end <= span.end <= span.start + 1000
        assert abs(time * 100 - span.start) <= Fraction(1, 2)
        assert (time - grid_s) % GRID == 0 or span.start < 32 or 968 < frames <= 1000


def test_windows_in_one_batch_give_what_they_give_alone(tmp_path):
    pool = Pool(torch.device("cpu"))
    pool.dtype = torch.float32
    engine = MMAudioSeparator(entry(**mmaudio_files.write(tmp_path)), pool)
    audio = noise(1, 40 * 8000)
    audio[:, 7 * 8000 : 18 * 8000] = 0  # a whole window, which skips the engine
    path, open_run = write(tmp_path / "in.wav", audio, 8000), engine.open

    def in_batches(size):
        def open_batched(queries, settings):
            run = open_run(queries, settings)
            run.batch = size
            return run

        engine.open = open_batched
        return stems(separate(path, engine, queries=("dog", "cat"), steps=1))

    assert np.abs(in_batches(1) - in_batches(3)).max() < 1e-4
