"""The built-in generator, with the weights that ship."""

import numpy as np
import pytest
import torch

from films import Film, gap_depths, levels, match, onsets
from helpers import entry, generate, lines, mmsep, read, refused, stems
from mmsep_daemon.engines.builtin.foley import checkpoint, mel, vocoder
from mmsep_daemon.engines.builtin.foley.engine import GRID, FoleyEngine
from mmsep_daemon.engines.builtin.foley.sounds import WEIGHTS, offered
from mmsep_daemon.engines.flow.chain import Chain
from mmsep_daemon.engines.interface import Query, Scene, Settings
from mmsep_daemon.engines.pool import Pool
from mmsep_protocol.errors import Code
from videos import flat, write_video


@pytest.fixture(scope="module")
def engine():
    return FoleyEngine(entry(generator=WEIGHTS), Pool(torch.device("cpu")))


@pytest.fixture
def make(engine, tmp_path):
    def make(query, duration=3, picture=None, **options):
        options = {"query": query, "duration": duration, "steps": 6} | options
        return stems(generate(picture, engine, folder=tmp_path, **options))[:, 0]

    return make


def spectrum(samples):
    power = mel.band_power(torch.from_numpy(samples).float()).mean(0)
    return 10 * (power / power.sum() + 1e-6).log10()


def test_the_weights_are_small_and_offer_enough(engine):
    assert WEIGHTS.stat().st_size <= 10_000_000
    assert len(offered()) >= 25
    assert set(offered()) <= set(engine.contents.sounds)


def test_the_command_lays_footsteps_on_the_picture(tmp_path):
    film = Film("walk", seconds=4, seed=1)
    clip = write_video(tmp_path / "clip.mov", film, 4, 24)
    (result,) = lines(mmsep("generate", clip, "-q", "someone walking", "-o", tmp_path, "--json"))
    (samples,) = read(result["stems"][0]["path"])
    assert result["model"] == "builtin"
    assert match(onsets(samples), film.hits) == (len(film.hits), [])


@pytest.mark.parametrize("sound", ["door knock", "glass breaking"])
def test_each_hit_sounds_once_across_joins_with_silence_between(make, sound):
    hits = (0.5, 1.7, 3.5, 4.79, 5.6, 7.04, 8.32, 9.2)  # Scenes take over at 4.8 and 8.32 s.
    (samples,) = make(sound, 10, hits=hits)
    assert match(onsets(samples), hits, within=0.04) == (len(hits), [])
    assert min(gap_depths(samples, hits)) > 40
    assert 0.05 < np.abs(samples).max() < 1


def test_an_impact_keeps_a_natural_pace_by_itself(make):
    (samples,) = make("footsteps", 7)
    gaps = np.diff(onsets(samples))
    assert len(gaps) >= 9
    assert 0.4 < gaps.min() <= gaps.max() < 0.75


def test_a_picture_in_which_nothing_lands_is_silent(make, tmp_path):
    clip = write_video(tmp_path / "clip.mov", lambda time: flat(90), 2)
    assert not make("punch", 2, clip).any()


def test_an_ambience_runs_on_through_joins_without_repeating(make):
    (samples,) = make("rain", 12)
    assert np.ptp(20 * np.log10(samples.reshape(48, -1).std(1))) < 8
    echo = np.fft.irfft(np.abs(np.fft.rfft(np.diff(samples), 2 * len(samples))) ** 2)
    assert np.abs(echo[24000 : len(samples)]).max() < 0.1 * echo[0]


def test_an_ambience_ignores_hits(make):
    assert np.array_equal(make("wind", hits=(1.0,), steps=2), make("wind", steps=2))


def test_takes_and_seeds_differ_and_a_request_repeats(make):
    first, second = make("punch", hits=(1.0,), takes=2, steps=2)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.7
    assert np.array_equal(make("punch", hits=(1.0,), steps=2)[0], first)
    assert not np.allclose(make("punch", hits=(1.0,), steps=2, seed=1)[0], first, atol=0.01)


def test_settings_and_a_negative_change_the_sound(make):
    plain = spectrum(make("traffic", steps=2)[0])
    for options in ({"steps": 3}, {"guidance": 3}, {"negative": "train"}):
        assert (spectrum(make("traffic", **{"steps": 2} | options)[0]) - plain).abs().max() > 0.1


def test_two_sounds_are_the_sum_of_each(make):
    both, rain, steps = (make(q, steps=2) for q in ("rain and footsteps", "rain", "footsteps"))
    assert np.std(both - rain - steps) < 0.05 * np.std(both)


def test_wild_guidance_stays_under_full_scale(engine):
    run = engine.open(Query("explosion"), 1, Settings(steps=2, guidance=30))
    samples = run.step(Scene(0, 2, 0, None), lambda: None)
    assert samples.shape == (1, 96000)
    assert 0.01 < samples.abs().max() < 1
    assert levels(samples[0].numpy()).max() < -3


@pytest.mark.parametrize(
    ("query", "guidance", "code", "words"),
    [
        (Query(""), None, Code.UNSUPPORTED, "MMAudio"),
        (Query("piano"), None, Code.UNKNOWN_QUERY, 'not generate "piano".*footsteps'),
        (Query("animals"), None, Code.UNKNOWN_QUERY, "Name one of them.*dog barking"),
        (Query("zxqv"), None, Code.UNKNOWN_QUERY, "zxqv"),
        (Query("rain", "rain"), None, Code.UNKNOWN_QUERY, "both"),
        (Query("rain", "wind"), 1, Code.UNSUPPORTED, "guidance"),
        (Query("rain, wind, footsteps and gunshot"), None, Code.UNKNOWN_QUERY, "at most 3"),
    ],
)
def test_what_it_cannot_make_is_refused(engine, query, guidance, code, words):
    with refused(code, words):
        engine.open(query, 1, Settings(guidance=guidance))


def test_weights_of_another_format_are_refused(monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT", "0")
    with refused(Code.INTERNAL, "format 1, not 0"):
        checkpoint.read_contents(WEIGHTS)


def test_the_vocoder_carries_a_tone_through_a_join_without_a_click():
    power = mel.band_power(torch.sin(torch.arange(3 * mel.RATE) * (2 * torch.pi * 440 / mel.RATE)))
    frames = power[None, 100:225]
    chain, voice = Chain(GRID), vocoder.Vocoder()
    torch.manual_seed(0)

    def vocode(piece):
        return voice.speak(piece[0], torch.randn(piece.shape[1] * mel.HOP), lambda: None)[None]

    scenes = Scene(0, 1, 0, 0.48), Scene(1, 1, 0.48, None)
    first, second = (chain.add(scene, frames, frames, vocode)[0] for scene in scenes)
    around = torch.cat([first[-4800:], second[:4800]])
    assert around.diff(n=2).abs().max() < 0.01  # The tone's own is 0.003.
    assert 0.6 < around.std() < 0.8
