"""Separate, Split and the self-test: the shipped Lua, the real companion and the real daemon."""

from pathlib import Path

import numpy as np
import pytest
from daw import Item, Source, Take, Track, scene
from standin import BOTH

from helpers import NULL, noise, read, write
from videos import flashing, write_video

SIREN = {"Sound": "siren"}


def assert_nulls(before, project):
    assert np.abs(before).max() > 0.01
    assert np.abs(project.play() - before).max() < NULL


def spans(track, muted=0):
    return [tuple(np.round(item.span, 4)) for item in track.items if item["B_MUTE"] == muted]


@BOTH
def test_trimmed_rate_changed_and_surround_takes_null(reaper, stereo, tmp_path):
    project = reaper.project
    fades = {"D_FADEINLEN": 0.3, "C_FADEINSHAPE": 3, "D_FADEINDIR": 0.5, "D_FADEOUTLEN_AUTO": 0.4}
    trimmed = {"D_STARTOFFS": 1.23456789, "D_VOL": -0.7, "D_PAN": 0.3, "I_CHANMODE": 1}
    faster = {"D_STARTOFFS": 0.2, "D_PLAYRATE": 1.37, "B_PPITCH": 0}
    mono = write(tmp_path / "mono.wav", scene(1, 4, 44100), 44100, "PCM_24")
    surround = write(tmp_path / "5.1.wav", scene(6, 2), format="WAVEX")
    sources = [
        Track(project, "DX", D_VOL=0.5).add(stereo, 0.50001, 2, trimmed, D_VOL=1.5, **fades),
        Track(project, "FX").add(mono, 2, 2, faster),
        Track(project, "Mix", I_NCHAN=6).add(surround, 5, 2),
    ]
    for item in sources:
        item.values["B_UISEL"] = 1
    before = project.play()
    reaper.run("Separate", SIREN)

    assert (reaper.boxes, reaper.console) == ([], "")
    assert_nulls(before, project)
    assert project.undo == ['mmsep: Separate "siren"']
    assert not project.ext_state
    for item in sources:
        name, stems = item.track.name, item.track.children
        assert item["B_MUTE"] and item.track.parent is None
        assert [track.name for track in stems] == [f"{name}: siren", f"{name}: residual"]
        for (stem,) in (track.items for track in stems):
            assert stem.span == pytest.approx(item.span, abs=1e-12)
            assert Path(stem.take.source.path).parent == project.media
            assert stem.take.source.path in reaper.peaks
            assert read(stem.take.source.path).std() > 0.01  # or its place would not matter
    handled = [item.track.children[0].items[0].take for item in sources]
    assert [take["D_STARTOFFS"] for take in handled] == pytest.approx([1, 0.2, 0], abs=2e-5)
    assert [take.source.seconds for take in handled] == pytest.approx([4, 4, 2], abs=3e-5)


@BOTH
def test_a_split_asks_nothing_and_its_items_share_three_tracks(reaper, stereo):
    project = reaper.project
    outer, track = Track(project, "Bus", I_FOLDERDEPTH=1), Track(project, I_FOLDERDEPTH=-1)
    after = Track(project, "After")
    track.add(stereo, 0, 2, D_FADEOUTLEN_AUTO=0.5, B_UISEL=1)
    track.add(stereo, 1.5, 2, {"D_STARTOFFS": -0.5}, D_FADEINLEN_AUTO=0.5, B_UISEL=1, B_LOOPSRC=0)
    later = track.add(stereo, 4, 3, {"D_STARTOFFS": 4}, B_LOOPSRC=0)
    before = project.play()
    reaper.run("Split")
    track.children[0].strings["P_NAME"] = "Renamed"
    for item in project.items:
        item.values["B_UISEL"] = item is later
    reaper.run("Split")

    assert (reaper.dialogs, reaper.boxes) == ([], [])
    assert [t.name for t in track.children] == ["Renamed", "Track 2: music", "Track 2: effects"]
    assert all(spans(stems) == [(0, 2), (1.5, 3.5), (4, 7)] for stems in track.children)
    assert (outer.children, after.parent) == ([track], None)
    assert_nulls(before, project)


@BOTH
def test_razor_edits_replace_only_their_areas_and_never_cut_a_fade(reaper, stereo):
    project = reaper.project
    track, other = Track(project, "A"), Track(project, "B")
    item = track.add(stereo, 1, 5, {"D_STARTOFFS": 0.5}, D_FADEINLEN=0.5, D_FADEOUTLEN=1)
    Take(item, Source(stereo), D_STARTOFFS=0.25)
    other.add(stereo, 0, 3, B_UISEL=1)
    track.strings["P_RAZOREDITS"] = '3.0 3.50001 "" 1.2 2 "" 4.0 4.5 "{AB-1}" 5.2 5.3 "" 5.5 7 ""'
    before = project.play()
    reaper.run("Separate", SIREN)

    assert spans(track, muted=1) == spans(track.children[0]) == [(1, 2), (3, 3.5), (5, 6)]
    assert spans(track) == [(2, 3), (3.5, 5)]
    assert track.items[1].takes[1]["D_STARTOFFS"] == pytest.approx(1.25)
    assert (spans(other), len(project.undo)) == ([(0, 3)], 1)
    assert_nulls(before, project)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("nothing", [[(1, 2)], [(1.5, 2)], []]),
        ("a track", [[], [(1.5, 2)], []]),
        ("an item in it", [[(1, 2)], [], []]),
        ("an item elsewhere", [[], [(5, 6)], []]),
    ],
)
def test_the_time_selection(reaper, stereo, chosen, expected):
    project = reaper.project
    tracks = [Track(project), Track(project), Track(project, B_MUTE=1)]
    inside = tracks[0].add(stereo, 0, 3)
    tracks[1].add(stereo, 1.5, 2)
    outside = tracks[1].add(stereo, 5, 1)
    tracks[1].add(stereo, 0, 1)
    tracks[2].add(stereo, 0, 3)
    tracks[1].add(Source(kind="MIDI"), 1, 0.5)
    project.time_selection = 1, 2
    tracks[1].values["I_SELECTED"] = chosen == "a track"
    inside.values["B_UISEL"] = chosen == "an item in it"
    outside.values["B_UISEL"] = chosen == "an item elsewhere"
    before = project.play()
    reaper.run("Split")
    assert ([spans(track, muted=1) for track in tracks], reaper.boxes) == (expected, [])
    assert_nulls(before, project)


def test_only_the_lanes_that_play_are_taken(reaper, stereo):
    track = Track(reaper.project, I_FREEMODE=2)
    silent, playing = (track.add(stereo, 0, 1, C_LANEPLAYS=plays) for plays in (0, 1))
    reaper.project.time_selection = 0, 1
    reaper.run("Split")
    assert (silent["B_MUTE"], playing["B_MUTE"], len(track.children[0].items)) == (0, 1, 1)


def test_a_videos_own_sound_is_silenced_and_its_picture_stays(reaper, tmp_path):
    path = write_video(tmp_path / "a.mov", flashing(1), 2, audio=noise(2, 96000))
    item = Track(reaper.project).add(path, 1, 1.5, {"D_STARTOFFS": 0.25}, B_UISEL=1, D_VOL=0.5)
    before = reaper.project.play()
    reaper.run("Split")
    assert (item["B_MUTE"], item["D_VOL"], reaper.boxes) == (0, 0, [])
    assert_nulls(before, reaper.project)


def test_a_shifted_pitch_carries_over_with_a_note(reaper, stereo):
    shifted = {"D_PLAYRATE": 0.5, "D_PITCH": 2, "I_PITCHMODE": 9 << 16, "D_PANLAW": 0.5}
    item = Track(reaper.project).add(stereo, 0, 1, shifted, B_UISEL=1)
    reaper.run("Split")
    assert item.track.children[0].items[0].take.values == item.take.values
    assert "may not null" in reaper.console


@BOTH
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda i: i.values.update(D_LENGTH=7), "is looped"),
        (lambda i: setattr(i.take, "source", Source(None, i.take.source, True)), "is reversed"),
        (lambda i: setattr(i.take, "source", Source(None, i.take.source)), "is a section"),
        (lambda i: setattr(i.take, "stretch_markers", 2), "has stretch markers"),
        (lambda i: setattr(i.take, "fx", 1), "has take FX"),
        (lambda i: setattr(i.take, "envelopes", 1), "has a take envelope"),
        (lambda i: i.take.state.append("SPECTRAL_EDIT 0 1"), "has spectral edits"),
        (lambda i: i.take.state.append("<SPLS 0"), "has sample edits"),
        (lambda i: (Take(i, i.take.source), i.values.update(B_ALLTAKESPLAY=1)), "all of its takes"),
        (lambda i: i.values.update(C_LOCK=1), "is locked"),
        (lambda i: i.values.update(B_MUTE=1), "is muted"),
        (lambda i: setattr(i.take, "source", Source(kind="MIDI")), "not a recording"),
        (lambda i: setattr(i.take.source, "rate", 0), "offline"),
    ],
)
def test_takes_that_stems_cannot_follow_are_refused_by_name(reaper, stereo, change, words):
    change(Track(reaper.project).add(stereo, 0, 2, B_UISEL=1))
    reaper.run("Separate", SIREN)
    (box,) = reaper.boxes
    assert box.startswith(f'"{stereo.name}": ') and words in box
    assert (reaper.commands, reaper.dialogs, reaper.project.undo) == ([], [], [])


def test_one_bad_item_does_not_stop_the_others(reaper, stereo, tmp_path):
    track = Track(reaper.project)
    gone = write(tmp_path / "gone.wav", noise(1, 48000))
    items = [track.add(gone, 0, 1), track.add(stereo, 1, 1), Item(track, D_LENGTH=1)]
    gone.unlink()
    for item in items:
        item.values["B_UISEL"] = 1
    reaper.run("Split")
    assert [item["B_MUTE"] for item in items] == [0, 1, 0]
    assert '"Empty item": It is not a recording' in reaper.boxes[0]
    assert f'"gone.wav": {gone} does not exist' in reaper.boxes[0]


@BOTH
def test_a_prompt_stays_text_and_is_remembered(reaper, stereo):
    track = Track(reaper.project, 'Zoë\'s "DX" %s')
    track.add(stereo, 0, 1, B_UISEL=1)
    prompt = '"a dog\'s bark, (café" 100% \\ $(x) ]] \U0001f415'
    reaper.run("Separate", {"Sound": prompt, "Sounds": "rain, wind", "Handles": "0,5"})
    assert (reaper.orders[0]["query"], reaper.orders[0]["negative"]) == (prompt, "rain, wind")
    assert "dog" not in reaper.commands[0] and stereo.name not in reaper.commands[0]
    assert "\U0001f415" in reaper.boxes[0]  # a word that the model does not know
    reaper.run("Separate", meanwhile=reaper.terminate)
    assert reaper.orders[1] == reaper.orders[0]

    known = '"a dog\'s bark", (sirén \\ ]]'
    reaper.run("Separate", {"Sound": known})
    assert reaper.boxes == []
    assert track.children[0].name == f"{track.name}: {known}"
    assert read(track.children[0].items[0].take.source.path).shape == (2, 72000)


@BOTH
def test_refusals_reach_the_editor_in_words_and_change_nothing(reaper, stereo):
    reaper.run("Separate")
    assert reaper.boxes[0].startswith("No sound is selected")
    track = Track(reaper.project)
    for position in range(5):
        track.add(stereo, position, 1, B_UISEL=1)
    reaper.run("Separate", False)
    assert (reaper.boxes, reaper.dialogs[0][0]) == ([], "mmsep: separate 5 items")
    reaper.run("Separate", {"Handles": "-1"})
    assert reaper.boxes == ['"Handles (seconds)" takes a number from 0 to 600, not "-1".']
    assert not reaper.commands
    reaper.run("Separate", {"Sound": "xylqzv"})
    assert reaper.boxes[0].count("and 2 more: ") == 1 and "xylqzv" in reaper.boxes[0]
    assert (reaper.project.undo, len(reaper.project.tracks)) == ([], 1)


@BOTH
def test_the_self_test_passes_in_a_tab_of_its_own(reaper):
    project = reaper.project
    reaper.run("Self-test")
    verdicts = [line.split(",")[0] for line in reaper.boxes[0].splitlines()[:3]]
    assert verdicts == ["Trimmed: nulls", "Rate-changed: nulls", "5.1: nulls"]
    assert (project.tracks, project.undo) == ([], [])
    assert not project.media.exists()


def test_the_self_test_sees_a_stem_that_is_one_sample_late(reaper):
    (old := reaper.resources / "Data/mmsep/self-test/old.wav").parent.mkdir(parents=True)
    old.touch()
    script = reaper.resources / "Scripts/mmsep/lib/landing.lua"
    script.write_text(
        script.read_text().replace("- result.start_frame", "- (result.start_frame+1)")
    )
    reaper.run("Self-test")
    assert reaper.boxes[0].count("FAILS") == 3
    assert not old.exists()
