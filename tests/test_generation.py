"""Generation's windows and joins, with stand-in engines whose sound is known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mmaudio_files
from helpers import entry, generate, refused, stems
from mmsep_clients.cli.main import build_parser
from mmsep_daemon.engines.flow.chain import Chain, Grid
from mmsep_daemon.engines.flow.sampling import integrate, noise
from mmsep_daemon.engines.interface import Query, Scene, Settings
from mmsep_daemon.engines.mmaudio import vocoder
from mmsep_daemon.engines.mmaudio.engine import MMAudioGenerator
from mmsep_daemon.engines.mmaudio.parts import Tower
from mmsep_daemon.engines.mmaudio.sampler import DRAFT_STEPS
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.weights import Weights
from mmsep_protocol.messages import Segment
from videos import flashing, numbered, write_video

CPU = torch.device("cpu")
RATE = 48000


class Engine:
    """Its latents are samples, 64 to a frame: `sound(scene, times)`, continued through a chain."""

    rate = 16000
    scene_s = 8.0

    def __init__(self, sound):
        self.sound, self.scenes = sound, []

    def open(self, query, takes, settings):
        self.takes, self.chain = takes, Chain(Grid(self.rate, 64, 64, 2))
        return self

    def step(self, scene, check):
        self.scenes.append(scene)
        latents = self.sound(scene, torch.arange(8 * self.rate) / self.rate).view(1, -1, 64)
        latents = latents.repeat(self.takes, 1, 1)
        if self.chain.known is not None:
            latents[:, : self.chain.known.shape[1]] = self.chain.known
        return self.chain.add(scene, latents, latents, lambda mel: mel.flatten(1))


def hiss(scene, times):
    return 0.1 * noise(times.shape, 0, 0, scene.index)


def clicks(scene, times):
    return sum((((times - hit) / 0.001).square().neg().exp() for hit in scene.hits_s), 0 * times)


def levels_db(samples, seconds=0.2):
    blocks = samples[: len(samples) // (size := round(seconds * RATE)) * size].reshape(-1, size)
    return 10 * np.log10((blocks**2).mean(1))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    files = mmaudio_files.write(tmp_path_factory.mktemp("tiny"), separates=False)
    return MMAudioGenerator(entry(**files), Pool(CPU))


@settings(max_examples=20)
@given(st.integers(1, 30 * RATE), st.sampled_from([8000, 44100, 48000, 96000]), st.booleans())
def test_any_length_is_exact(tmp_path_factory, frames, rate, fade):
    frames = max(1, frames * rate // RATE)
    options = {"duration": f"{frames}smp", "rate": rate, "join": "fade" if fade else "continue"}
    engine = Engine(hiss)
    made = stems(generate(None, engine, folder=tmp_path_factory.mktemp("any"), takes=2, **options))
    assert made.shape == (2, 1, frames)
    assert made[0, 0, -rate // 1000 :].any()
    assert (len(engine.scenes) == 1) == (frames <= 8 * rate)


@pytest.mark.parametrize("join", ["continue", "fade"])
def test_the_level_holds_through_joins(tmp_path, join):
    levels = levels_db(
        stems(generate(None, Engine(hiss), folder=tmp_path, duration=30, join=join))[0, 0]
    )
    assert np.abs(levels - np.median(levels)).max() < 0.5


@pytest.mark.parametrize("join", ["continue", "fade"])
def test_the_papers_networks_hold_their_level_through_joins(tiny, tmp_path, join):
    made = stems(generate(None, tiny, folder=tmp_path, duration=20, steps=4, join=join))[0, 0]
    above_dc = np.diff(made)  # Seeded weights give an offset, which is the same in every window.
    levels = levels_db(above_dc, 0.4)
    for start in (16, 32):  # The overlaps are from 6.4 s to 8 s, and from 12.8 s to 14.4 s.
        around = np.median(np.r_[levels[start - 8 : start], levels[start + 4 : start + 12]])
        assert np.abs(levels[start : start + 4] - around).max() < 1


def test_hits_land_once_each_also_inside_overlaps(tmp_path):
    hits = [1.5, 7.5, 8.2, 8.9, 14.0, 15.3, 20.0]
    made = stems(generate(None, Engine(clicks), folder=tmp_path, start=1, hits=tuple(hits)))[0, 0]
    assert len(made) == 21 * RATE
    peaks = np.flatnonzero((made[1:-1] > 0.1) & (made[1:-1] >= made[2:]) & (made[1:-1] > made[:-2]))
    assert (peaks + 1) / RATE + 1 == pytest.approx(hits, abs=0.002)
    assert made[peaks] == pytest.approx(1, abs=0.05)


def test_vocoding_in_pieces_equals_vocoding_whole(tiny):
    mel = noise((1, 1792, 128), 0, 0, 0) - 5
    network = vocoder.Vocoder.load(Weights.read(tiny.parts.files["vocoder"]), CPU, torch.float32)
    chain, pieces = Chain(Grid(44100, 1024, 512, vocoder.REACH)), []
    for start, following, first in [(0, 6.4, 0), (6.4, 12.8, 552), (12.8, None, 1102)]:
        part = mel[:, first : first + 690]
        pieces.append(chain.add(Scene(0, 8, start, following), part[:, ::2], part, network))
    assert torch.allclose(torch.cat(pieces, 1), network(mel), atol=1e-5)


def test_sampling_ends_on_the_known_frames_and_goes_on_from_them():
    def smoothing(x, t):
        return x.roll(1, 1) - x

    start, known = noise((1, 9, 2), 0, 0, 0), torch.full((1, 4, 2), 5.0)
    free, held = (integrate(smoothing, start, 5, lambda: None, k) for k in (None, known))
    assert torch.equal(held[:, :4], known)
    assert (held[:, 4] > free[:, 4]).all()


def test_a_picture_that_fits_one_window_costs_one(tmp_path):
    video = write_video(tmp_path / "a.mp4", flashing(1), 20, 25)
    for start, end, count in [(0.1, 8.1, 1), (0.5, 3, 1), (0.1, 20, 3)]:
        engine = Engine(hiss)
        assert generate(video, engine, start=start, end=end).frames == round((end - start) * RATE)
        assert len(engine.scenes) == count


def test_a_picture_from_midnight_keeps_its_stamp_wherever_it_is_placed(tmp_path):
    video = write_video(tmp_path / "a.mov", flashing(1), 2, 25, timecode="00:00:00:00")
    assert generate([Segment(str(video), start=5)], Engine(hiss)).time_reference == 0


def test_foley_that_is_all_silence_says_so(tmp_path):
    for sound, warned in [(hiss, False), (lambda scene, times: 0 * times, True)]:
        assert bool(generate(None, Engine(sound), folder=tmp_path).warnings) == warned


def test_regions_that_miss(tmp_path):
    video = write_video(tmp_path / "a.mp4", flashing(1), 2, 25)
    result = generate(video, Engine(hiss), end=5, hits=(1.0, 3.0))
    assert result.frames == 2 * RATE
    assert ["picture ends" in result.warnings[0], "1 of the hits" in result.warnings[1]] == [
        True
    ] * 2
    assert generate(video, Engine(hiss), duration=5).frames == 5 * RATE
    for options, words in [
        ({"start": 2}, "the picture ends at 2.000 s"),
        ({"start": 1, "end": 1}, "is empty"),
        ({"duration": 0}, "is empty"),
        ({"hits": (7.0,)}, "outside the region"),
        ({"start": "01:00:00:00"}, "no timecode"),
    ]:
        with refused("bad_region", words):
            generate(video, Engine(hiss), **options)


@pytest.mark.parametrize(
    ("typed", "hits"),
    [
        ("1,2.5", ["1", "2.5"]),
        ("1, 2,", ["1", "2"]),
        ("1.5 s 2 s", ["1.5 s", "2 s"]),
        ("1,5; 2,5", ["1,5", "2,5"]),
        ("01:00:00;05,01:00:01;00", ["01:00:00;05", "01:00:01;00"]),
    ],
)
def test_hits_as_people_type_them(typed, hits):
    assert build_parser().parse_args(["generate", "--hits", typed]).hits == hits


def test_hits_that_could_be_read_two_ways_are_refused():
    with refused("bad_request", "ambiguous"):
        build_parser().parse_args(["generate", "--hits", "1,5 2,5"])


def test_a_draft_comes_nearer_to_the_full_result_than_euler_steps_at_its_cost(tiny):
    full, draft, euler = (
        tiny.sampler([Query("dog")], settings).sample(
            noise((1, 87, 40), 0, 0, 0), 2, [None], None, lambda: None
        )
        for settings in (Settings(), Settings(draft=True), Settings(steps=DRAFT_STEPS))
    )
    assert 0 < (draft - full).norm() < 0.7 * (euler - full).norm()


def test_a_draft_encodes_a_quarter_of_the_frames_and_the_full_run_reuses_them(
    tiny, tmp_path, monkeypatch
):
    video, counts, encode = write_video(tmp_path / "a.mp4", numbered(), 8), [], Tower.encode

    def counting(tower, frames, units, check):
        counts.append(len(units))
        return encode(tower, frames, units, check)

    monkeypatch.setattr(Tower, "encode", counting)
    for draft in (True, False, False):
        generate(video, tiny, steps=1, draft=draft)
    assert counts == [16, 24, 48]
