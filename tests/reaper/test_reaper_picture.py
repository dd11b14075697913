"""The picture that the actions link, the model that takes it, and Foley."""

import os
from pathlib import Path

import numpy as np
import pytest
from daw import Source, Take, Track
from standin import BOTH

import audiosep_files
import mmaudio_files
from helpers import NULL, mmsep, read
from mmsep_clients import Client

DOG = {"Sound": "dog barking"}


@pytest.fixture(scope="module")
def stocked_home(tmp_path_factory):
    """Its defaults are a separator that takes no picture, and a generator that takes no hits."""
    folder = tmp_path_factory.mktemp("stocked")
    env = os.environ | {"MMSEP_HOME": str(folder / "home")}
    mmaudio_files.write(folder / "gen")
    audiosep_files.write(folder / "blind")
    for command in (
        ("add", folder / "gen", "--name", "gen", "--mixture", "normalised"),
        ("add", folder / "blind", "--name", "blind"),
        ("use", "gen"),
        ("use", "blind"),
    ):
        done = mmsep("models", *command, env=env)
        assert done.returncode == 0, done.stderr
    yield folder / "home"
    Client(folder / "home").stop()


@pytest.fixture
def stocked(stocked_home, monkeypatch):
    """Name it before `reaper`, whose install records the home."""
    monkeypatch.setenv("MMSEP_HOME", str(stocked_home))
    with Client() as client:
        yield client


def segments(reaper):
    (task,) = reaper.orders[-1]["tasks"]
    keys = "start", "end", "offset", "rate"
    return [tuple(round(segment[key], 6) for key in keys) for segment in task["picture"]]


@BOTH
def test_the_picture_is_found_across_cuts_gaps_layers_and_loops(reaper, shot):
    project = reaper.project
    hidden = Track(project, B_MUTE=1, I_FOLDERDEPTH=1), Track(project, I_FOLDERDEPTH=-1)
    top, main = Track(project), Track(project)
    hidden[1].add(shot, 0, 4)
    top.add(shot, 2, 0.5, {"D_STARTOFFS": 3})
    top.add(shot, 3, 1, B_MUTE=1)
    top.add(shot, 4, 1).take.source_state.append("VIDEO_DISABLED")
    top.add(shot, 5, 1).take.source.path = "music.M4A"
    main.add(shot, 0, 3, {"D_STARTOFFS": 0.5})
    looped = main.add(shot, 4, 9, {"D_STARTOFFS": 2, "D_PLAYRATE": 2})
    Take(looped, Source(shot)).source_state.append("VIDEO_DISABLED")
    main.add(shot, 20, 1)
    project.time_selection = 1, 6
    reaper.run("Generate", meanwhile=reaper.terminate)
    assert segments(reaper) == [(0, 3, 0.5, 1), (4, 5, 2, 2), (5, 7, 0, 2), (2, 2.5, 3, 1)]


@BOTH
def test_a_separation_gets_the_picture_in_its_files_time(reaper, stereo, shot):
    Track(reaper.project).add(shot, 2, 3, {"D_STARTOFFS": 0.5}, B_UISEL=1)
    faster = {"D_STARTOFFS": 1, "D_PLAYRATE": 2, "B_PPITCH": 0}
    item = Track(reaper.project).add(stereo, 3, 1.5, faster, B_UISEL=1)
    before = reaper.project.play()
    reaper.run("Separate", DOG)
    assert segments(reaper) == [(-1, 5, 0.5, 0.5)]
    assert (reaper.boxes, len(item.track.children)) == ([], 2)
    assert np.abs(reaper.project.play() - before).max() < NULL


def test_a_picture_never_changes_the_separator(stocked, reaper, stereo, shot):
    Track(reaper.project).add(shot, 0, 3)
    item = Track(reaper.project).add(stereo, 0, 1, B_UISEL=1)
    reaper.run("Separate", DOG)
    assert (reaper.boxes, item["B_MUTE"]) == ([], 1)
    assert stocked.jobs()[-1].result.model == "blind"
    assert 'The picture was not used. "blind" cannot use a picture' in reaper.console
    assert len(list(reaper.media.iterdir())) == 2

    item.values["B_MUTE"] = 0
    reaper.run("Separate", {"Sound": "xylqzv", "Sounds": "rain"})  # a negative goes to "builtin"
    assert 'does not know "xylqzv"' in reaper.boxes[0]


def test_with_no_words_the_picture_is_the_query(stocked, reaper, stereo, shot):
    item = Track(reaper.project, "FX").add(stereo, 0, 3, B_UISEL=1)
    reaper.run("Separate")
    assert "Name the sound" in reaper.boxes[0]
    Track(reaper.project).add(shot, 0, 3)
    reaper.run("Separate", {"Model": "gen"})
    assert reaper.boxes == []
    assert [track.name for track in item.track.children] == ["FX: picture", "FX: residual"]


@pytest.mark.parametrize("fault", ["damaged", "stretch markers", "unwanted"])
def test_a_bad_picture_does_not_fail_a_named_sound(reaper, stereo, shot, tmp_path, fault):
    video = Track(reaper.project).add(shot, 0, 3).take
    item = Track(reaper.project).add(stereo, 0, 1, B_UISEL=1)
    if fault == "stretch markers":
        video.stretch_markers = 1
    else:
        video.source.path = tmp_path / "damaged.mov"
        video.source.path.write_bytes(b"no picture" * 100)
    reaper.run("Separate", DOG | {"Use": "N" if fault == "unwanted" else "y"})
    assert (reaper.boxes, item["B_MUTE"]) == ([], 1)
    assert ("The picture was not used" in reaper.console) == (fault != "unwanted")


@BOTH
def test_foley_lands_as_takes_under_the_picture(stocked, reaper, shot):
    project = reaper.project
    picture, below = Track(project, "Picture"), Track(project, "DX")
    picture.add(shot, 100, 4)
    project.time_selection, project.rate = (101.00001, 103), 44100
    reaper.run("Generate", {"Sound": "door, wooden", "Takes": "2"})

    assert (reaper.boxes, reaper.console) == ([], "")
    track = project.tracks[1]
    assert (track.name, track.parent, project.tracks[2]) == ("Foley: door, wooden", None, below)
    (item,) = track.items
    assert item.span == pytest.approx((101, 103), abs=1e-9)
    assert project.undo == ['mmsep: Generate "door, wooden"']
    assert item.take is item.takes[0]
    sounds = [read(take.source.path) for take in item.takes]
    assert [sound.shape for sound in sounds] == [(1, 4 * 44100)] * 2
    assert [take["D_STARTOFFS"] for take in item.takes] == [1, 1]
    assert np.abs(sounds[0] - sounds[1]).max() > 1e-3
    assert Path(item.take.source.path).parent == project.media
    assert stocked.jobs()[-1].audio == str(shot)


def test_foley_again_is_new_and_covers_nothing(stocked, reaper):
    project = reaper.project
    for project.time_selection in ((0, 1), (0, 1), (1, 2)):
        reaper.run("Generate", {"Sound": "door", "Takes": "1", "Model": "gen"})
    assert [[item.span for item in t.items] for t in project.tracks] == [[(0, 1), (1, 2)], [(0, 1)]]
    first, second = (read(track.items[0].take.source.path) for track in project.tracks)
    assert np.abs(first - second).max() > 1e-3


@BOTH
def test_markers_are_hits_and_never_change_the_generator(stocked, reaper):
    project = reaper.project
    project.markers = [
        (False, 1, 0),
        (False, 2, 0),
        (True, 2.1, 2.9),
        (False, 2.5, 0),
        (False, 3, 0),
    ]
    project.time_selection = 2, 3
    reaper.run("Generate", {"Sound": "knock"})
    assert reaper.orders[0]["tasks"][0]["hits"] == [2, 2.5]
    assert '"gen" cannot place sounds at given hits' in reaper.boxes[0]
    assert not project.tracks
    reaper.run("Generate", {"Markers": "n"}, meanwhile=reaper.terminate)
    assert "hits" not in reaper.orders[1]["tasks"][0]


def test_foley_says_what_it_lacks(stocked, reaper):
    reaper.run("Generate")
    assert "Make a time selection" in reaper.boxes[0]
    reaper.project.time_selection = 0, 1
    reaper.run("Generate", {"Takes": "2.5"})
    assert "a whole number from 1 to 8" in reaper.boxes[0]
    reaper.run("Generate")
    assert "There is no picture and no query" in reaper.boxes[0]


def test_the_built_in_generator_strikes_on_the_markers(reaper):
    project, hits = reaper.project, (2.5, 3.6, 5.0)
    project.markers, project.time_selection = [(False, hit, 0) for hit in hits], (2, 6)
    reaper.run("Generate", {"Sound": "knocking on a door"})
    assert (reaper.boxes, len(project.items[0].takes)) == ([], 3)
    sound = project.play()[0]

    def power(start):
        return np.mean(sound[round(start * 48000) :][:4800] ** 2)

    assert all(power(hit - 0.02) > 4 * power(hit - 0.17) for hit in hits)
