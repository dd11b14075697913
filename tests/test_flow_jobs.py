"""Tiny MMAudioSep and MMAudio, added as a user adds them, through the daemon and every option."""

import os
from fractions import Fraction

import numpy as np
import pytest
import soundfile

import mmaudio_files
from helpers import NULL, lines, mmsep, noise, read, refused, stems, write
from mmsep_clients import Client, Segment
from videos import flashing, write_video

FAST = {"model": "sep", "steps": 2}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    env = os.environ | {"MMSEP_HOME": str(folder / "home")}
    generator = mmaudio_files.write(folder / "files", separates=False)["transformer"]
    added = mmsep("models", "add", folder / "files", "--name", "gen", env=env)
    assert added.returncode == 0, added.stderr
    separator = mmaudio_files.write(generator.parent)["transformer"]
    added = mmsep("models", "add", separator, "--name", "sep", "--mixture", "normalised", env=env)
    assert added.returncode == 0, added.stderr
    with Client(folder / "home") as client:
        client.command = lambda *args: mmsep(*args, "--json", env=env)
        yield client
        client.stop()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "shot 1.mov"
    return write_video(path, flashing(1, 2.5), 11, 25, timecode="01:00:00:00")


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    return write(tmp_path_factory.mktemp("audio") / "mix.wav", noise(2, 11 * 48000))


def test_text_picture_and_both_each_give_their_own_stems_which_null(client, audio, video):
    asked = [("dog", None), ((), video), ("dog", video), ("cat", video)]
    made = [stems(client.separate(audio, q, video=v, end=3, **FAST).wait()) for q, v in asked]
    for index, found in enumerate(made):
        assert np.abs(found.sum(0) - read(audio)[:, : 3 * 48000]).max() < NULL
        assert all(np.abs(found[0] - other[0]).max() > 1e-4 for other in made[:index])


def test_only_what_a_query_needs_is_loaded_and_the_picture_is_encoded_once(client, audio, video):
    def loaded(query, **options):
        client.stop()
        client.home.log_file.write_text("")
        client.separate(audio, query, end=2, **options, **FAST).wait()
        log = client.home.log_file.read_text()
        return {name for name in ("Text", "ImageTower", "Synchformer", "Vocoder") if name in log}

    crop = {"video": video, "crop": (0, 0, 1, 1)}
    assert loaded("dog") == {"Text"}
    client.stop()
    client.home.feature_cache.unlink(missing_ok=True)
    assert loaded((), **crop) == {"ImageTower", "Synchformer"}
    assert loaded("cat", **crop) == {"Text"}


def test_sampling_is_repeatable_and_is_the_requests_to_set(client, audio):
    def target(**options):
        return stems(client.separate(audio, "dog", end=1, **FAST | options).wait())[0]

    plain = target()
    assert np.array_equal(plain, target(guidance=4.5, seed=0))
    changes = [{"seed": 1}, {"steps": 3}, {"guidance": 1}, {"guidance": 0.5}, {"negative": "cat"}]
    assert len({made.tobytes() for made in [plain, *(target(**c) for c in changes)]}) == 6
    assert np.array_equal(target(steps=None), target(steps=25))


def test_resynth_gives_vocoded_targets_and_the_masks_residual(client, audio):
    masked = stems(client.separate(audio, "dog", **FAST).wait())
    result = client.separate(audio, "dog", render="resynth", **FAST).wait()
    voiced = stems(result)
    assert voiced.shape == masked.shape
    assert np.array_equal(voiced[1], masked[1])
    assert abs(np.corrcoef(voiced[0].ravel(), masked[0].ravel())[0, 1]) < 0.1
    assert "do not null" in result.warnings[0]


@pytest.mark.parametrize("model", ["gen", "sep"])
def test_foley_is_as_long_as_the_picture_and_has_its_timecode(client, video, tmp_path, model):
    options = "--model", model, "--steps", 2, "--takes", 2, "-o", tmp_path
    (result,) = lines(client.command("generate", video, "-q", "door", *options))
    assert (result["model"], result["time_reference"]) == (model, 3600 * 48000)
    names = ["shot 1.door.foley.wav", "shot 1.door.foley-2.wav"]
    assert [stem["path"] for stem in result["stems"]] == [str(tmp_path / name) for name in names]
    first, second = (read(tmp_path / name) for name in names)
    assert first.shape == (1, 11 * 48000)
    assert soundfile.info(tmp_path / names[0]).samplerate == 48000
    assert np.abs(first - second).max() > 1e-3
    job = client.generate(video, "door", model=model, steps=2, takes=2)
    streamed = np.concatenate([chunk.samples for chunk in job.chunks()], -1)
    assert np.array_equal(streamed, [first, second])


def test_an_edit_with_a_cut_and_a_gap(client, video):
    edit = [Segment(str(video), 2.0, 0, 1), Segment(str(video), "01:00:00:20", 2, 3)]
    cut, whole = (
        client.generate(picture, duration=3, model="gen", steps=2).wait()
        for picture in (edit, video)
    )
    assert cut.time_reference == Fraction(3602) * 48000
    assert np.abs(stems(cut) - stems(whole)).max() > 1e-4


def test_no_part_of_a_query_is_dropped(client, audio, video):
    with refused("over_limit", "too long"):
        client.separate(audio, "dog " * 100, **FAST).wait()
    with refused("bad_request", "no effect at guidance 1"):
        client.separate(audio, "dog", negative="cat", guidance=1, **FAST).wait()
    with refused("unsupported", '"sep" can'):
        client.separate(audio, "dog", render="resynth", model="gen")
    with refused("bad_request", "ends before it starts"):
        client.separate(audio, "dog", video=[Segment(str(video), start=2, end=1)], **FAST)
    with refused("bad_request", "leaves the frame"):
        client.separate(audio, "dog", video=video, crop=(0.5, 0, 0.6, 1), **FAST)
    with refused("bad_region", "no picture from"):
        client.separate(audio, video=video, video_offset="-9", end=2, **FAST).wait()
    result = client.separate(audio, "dog", video=video, video_offset="-9", end=2, **FAST).wait()
    assert "only the text was used" in result.warnings[0]
