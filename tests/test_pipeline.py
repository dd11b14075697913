"""The pipeline from file to stems, with engines whose masks are known."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers import NULL, MaskEngine, noise, passing, read, refused, separate, stems, write
from mmsep_daemon.pipeline.windows import plan

RATES = [8000, 11025, 16000, 22050, 32000, 44100, 48000, 88200, 96000, 192000]


@settings(max_examples=40)
@given(
    rate=st.sampled_from(RATES),
    channels=st.integers(1, 16),
    seconds=st.sampled_from([0.0004, 0.01, 0.7, 8.0, 10.0, 10.001, 19.5, 31.0]),
    cuts=st.tuples(st.floats(0, 1), st.floats(0, 1)) | st.just((0, 1)),
    peak=st.sampled_from([0.0, 1e-6, 0.5, 4.0]),
    queries=st.integers(1, 3),
)
@example(rate=192000, channels=2, seconds=19.5, cuts=(0, 1), peak=4.0, queries=1)
@example(rate=8000, channels=16, seconds=31.0, cuts=(0.05, 1), peak=4.0, queries=3)
@example(rate=44100, channels=2, seconds=31.0, cuts=(0.5, 0.5), peak=0.5, queries=1)
def test_stems_null_and_have_exact_lengths(
    tmp_path_factory, rate, channels, seconds, cuts, peak, queries
):
    frames = round(seconds * rate)
    channels = max(1, min(channels, 8_000_000 // max(frames, 8 * rate)))
    source = noise(channels, frames, peak=peak)
    source[:, frames // 3 : frames // 2] = 0
    start = min(round(min(cuts) * frames), frames - 1)
    end = max(round(max(cuts) * frames), start + 1)
    path = write(tmp_path_factory.mktemp("null") / "in.wav", source, rate)
    result = separate(path, queries=tuple("abc"[:queries]), start=start / rate, end=f"{end}smp")
    found = stems(result)
    assert found.shape == (queries + 1, channels, end - start)
    assert {soundfile.info(stem.path).samplerate for stem in result.stems} == {rate}
    assert np.abs(found.sum(0) - source[:, start:end]).max() < NULL
    assert np.any(found[0]) or not np.any(source[:, start:end])
    for file in (path, *(path.parent / "out").iterdir()):
        file.unlink()


@settings(max_examples=500)
@given(st.integers(0, 3000), st.integers(1, 9000), st.integers(0, 1500))
def test_windows_cover_the_region_with_real_context(start, frames, after):
    end, limit = start + frames, start + frames + after
    spans = plan(start, end, limit, 100, MaskEngine.needs)
    assert (spans[0].keep_start, spans[-1].keep_end) == (start, end)
    assert (len(spans) == 1) == (frames <= 1000)
    for span in spans:
        assert 800 <= span.end - span.start <= 1000
        assert max(0, start - 1000) <= span.start <= span.keep_start < span.keep_end <= span.end
        assert span.end <= min(limit, end + 1000) or (span.start == 0 and len(spans) == 1)
    for earlier, later in pairwise(spans):
        assert earlier.keep_end - later.keep_start == earlier.fade_out == 100
        assert later.keep_end - later.fade_out >= earlier.keep_end


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
def test_an_engine_that_passes_everything_returns_the_source(tmp_path, rate):
    source, engine = noise(2, 25 * rate), passing()
    target, residual = stems(separate(write(tmp_path / "in.wav", source, rate), engine))
    assert len(engine.windows) == 3
    assert np.abs(target - source).max() < NULL
    assert np.abs(residual).max() < NULL


def test_gains_that_differ_between_windows_leave_no_step(tmp_path):
    engine = MaskEngine(lambda number, shape: [1.0, 0.1, 0.8, 0.0][number])
    path = write(tmp_path / "in.wav", np.resize([0.5, -0.5], 33 * 8000), 8000)
    gain = np.abs(stems(separate(path, engine))[0, 0]) / 0.5
    assert gain[[8000, 12 * 8000, 20 * 8000, -8000]] == pytest.approx([1, 0.1, 0.8, 0], abs=1e-5)
    assert np.abs(np.diff(gain)).max() < 2 / 8000


@pytest.mark.parametrize("rate", [22050, 44100, 192000])
def test_a_mask_lands_at_its_own_time_and_frequency(tmp_path, rate):
    def gains(number, shape):
        late, low = torch.arange(shape[2])[:, None] > 900, torch.arange(shape[3]) < 8
        return late & low  # from 9.005 s on, under 2 kHz

    time = np.arange(10 * rate) / rate
    low, high = np.sin(2 * np.pi * 1500 * time), np.sin(2 * np.pi * 2500 * time)
    target = stems(separate(write(tmp_path / "in.wav", low + high, rate), MaskEngine(gains)))[0, 0]
    assert np.abs(target[time < 8.98]).max() < 1e-3
    assert np.abs(target - low)[(time > 9.03) & (time < 9.95)].max() < 1e-3


def test_the_upper_bands_gain_continues_above_the_bandwidth(tmp_path):
    tone = np.sin(2 * np.pi * 30000 * np.arange(96000) / 96000)
    engine = MaskEngine(lambda number, shape: torch.where(torch.arange(32) > 20, 0.25, 1.0))
    target = stems(separate(write(tmp_path / "in.wav", tone, 96000), engine))[0, 0]
    assert np.abs(target - tone / 4)[5000:-5000].max() < 1e-4


def test_a_short_region_is_heard_in_its_real_context(tmp_path):
    source, engine = noise(1, 30 * 16000), passing()
    separate(write(tmp_path / "in.wav", source, 16000), engine, start=14.5, end=15.5)
    ((heard,),) = (window.groups for window in engine.windows)
    assert np.corrcoef(heard[0], source[0, 11 * 16000 : 19 * 16000])[0, 1] > 0.9999


def test_the_engine_gets_the_same_input_at_any_level(tmp_path):
    heard = []
    for gain in (1, 0.01, 1e9):
        engine = passing()
        separate(write(tmp_path / "in.wav", noise(2, 9 * 48000) * gain), engine)
        heard.append(engine.windows[0].groups[0].numpy())
    assert np.abs(np.stack(heard) - heard[0]).max() < 1e-5


@pytest.mark.parametrize(
    ("channels", "container", "sizes"),
    [(2, "WAV", [2]), (6, "WAVEX", [2, 1, 1, 2]), (6, "WAV", [1] * 6)],
)
def test_only_stereo_pairs_are_linked(tmp_path, channels, container, sizes):
    engine = passing()
    separate(write(tmp_path / "in.wav", noise(channels, 4800), format=container), engine)
    assert [len(group) for group in engine.windows[0].groups] == sizes


def test_channels_that_are_not_chosen_stay_whole_in_the_residual(tmp_path):
    source = noise(6, 4800)
    path = write(tmp_path / "in.wav", source, format="WAVEX")
    target, residual = stems(separate(path, channels=(3, 1)))
    assert target.any(1).tolist() == [True, False, True, False, False, False]
    assert np.array_equal(residual[[1, 3, 4, 5]], source[[1, 3, 4, 5]])
    with refused("bad_request", "no channel 7"):
        separate(path, channels=(7,))


def test_queries_that_claim_the_same_sound_share_it(tmp_path):
    source = noise(1, 4800)
    first, second, residual = stems(
        separate(write(tmp_path / "in.wav", source), passing(), queries=("dog", "animals"))
    )
    assert np.abs([first - source / 2, second - source / 2, residual]).max() < NULL


@pytest.mark.parametrize(("option", "gains"), [("keep_db", (1, 0.1)), ("remove_db", (0.1, 1))])
def test_the_mix_stem(tmp_path, option, gains):
    result = separate(write(tmp_path / "in.wav", noise(2, 9000)), **{option: 20.0})
    assert [stem.role for stem in result.stems] == ["target", "residual", "mix"]
    target, residual, mix = stems(result)
    assert np.abs(mix - gains[0] * target - gains[1] * residual).max() < NULL


def test_a_split_sums_to_the_source_and_its_lfe_is_never_dialogue(tmp_path):
    source = noise(6, 9000)
    result = separate(write(tmp_path / "in.wav", source, format="WAVEX"), queries=(), split="dme")
    assert [stem.role for stem in result.stems] == ["dialogue", "music", "effects"]
    assert stems(result)[0].any(1).tolist() == [True, True, True, False, True, True]
    assert np.abs(stems(result).sum(0) - source).max() < NULL


@pytest.mark.parametrize(
    ("options", "start", "end", "warning"),
    [
        ({"start": 2.0, "end": 3.0, "handles": 0.5}, 1.5, 3.5, None),
        (
            {"start": "0:02", "end": "24000smp", "handles": "00:00:00:05", "fps": "25"},
            1.8,
            3.2,
            None,
        ),
        ({"start": 0.25, "end": 4.5, "handles": 1.0}, 0, 5, "0.250 s before and 0.500 s after"),
        ({"start": 4.0, "end": 9.0}, 4, 5, "ends at 5.000 s"),
    ],
)
def test_regions_and_handles(tmp_path, options, start, end, warning):
    source = noise(1, 40000)
    result = separate(write(tmp_path / "in.wav", source, 8000), **options)
    assert result.start_frame == result.time_reference == start * 8000
    assert (
        np.abs(stems(result).sum(0) - source[:, round(start * 8000) : round(end * 8000)]).max()
        < NULL
    )
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"start": 2.0, "end": 2.0}, "is empty"),
        ({"end": 0.0}, "is empty"),
        ({"start": 3.0, "end": 2.0}, "is reversed"),
        ({"start": 5.0}, "the audio ends at 5.000 s"),
        ({"start": "01:00:00:00", "fps": "25"}, "no timecode"),
    ],
)
def test_a_bad_region_is_refused_before_the_model_runs(tmp_path, options, words):
    engine = passing()
    with refused("bad_region", words):
        separate(write(tmp_path / "in.wav", noise(1, 40000), 8000), engine, **options)
    assert not engine.windows
    assert not (tmp_path / "out").exists()


def test_a_nan_is_named_and_leaves_nothing(tmp_path):
    source = noise(2, 30 * 8000)
    source[1, 25 * 8000] = np.nan
    with refused("unreadable_audio", r"NaN or infinite sample at 25\.000 s"):
        separate(write(tmp_path / "in.wav", source, 8000))
    assert not list((tmp_path / "out").iterdir())


def test_a_source_that_changes_under_the_job_is_refused(tmp_path):
    path = write(tmp_path / "in.wav", noise(1, 20 * 8000), 8000)

    def gains(number, shape):
        write(path, noise(1, 21 * 8000, seed=1), 8000)
        return 1.0

    with refused("unreadable_audio", "changed while"):
        separate(path, MaskEngine(gains))


def test_a_silent_target_is_pointed_out(tmp_path):
    result = separate(write(tmp_path / "in.wav", noise(1, 9000)), MaskEngine(lambda *_: 0.01))
    assert "nearly silent" in result.warnings[0]
    assert read(result.stems[0].path).any()
