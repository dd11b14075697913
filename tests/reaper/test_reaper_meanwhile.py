"""What the editor, or the computer, does while a job runs."""

import re

import numpy as np
import pytest
from daw import Source, Take, Track
from standin import BOTH

from helpers import NULL, wait_for


@pytest.fixture
def item(reaper, stereo):
    return Track(reaper.project, "DX").add(stereo, 1, 2, {"D_STARTOFFS": 2}, B_UISEL=1)


@pytest.fixture
def long_item(reaper, long_wav):
    return Track(reaper.project).add(long_wav, 0, 1800, B_UISEL=1)


@BOTH
def test_stems_land_in_the_tab_that_asked_once_the_transport_stops(reaper, item):
    asker, before = reaper.project, reaper.project.play()
    reaper.start("Split")
    reaper.tick()
    other, reaper.play_state, reaper.online = reaper.new_tab(), 1, False
    reaper.tick_until(lambda: reaper.shows("waiting for the transport"))
    reaper.play_state = 0
    reaper.finish()
    assert (reaper.project, other.tracks, other.undo) == (other, [], [])
    assert (len(item.track.children), len(asker.undo)) == (3, 1)
    assert np.abs(asker.play() - before).max() < NULL


@BOTH
@pytest.mark.parametrize(("longer", "replaced"), [(0.5, (3.25, 5.75)), (1.5, (3.25, 6.25))])
def test_stems_follow_an_item_that_is_moved_and_trimmed(reaper, item, longer, replaced):
    other, heard = Track(reaper.project, "Other"), []

    def edit():
        item.track.unsorted.remove(item)
        item.track = other
        other.unsorted.append(item)
        item.values |= {"D_POSITION": 3.25, "D_LENGTH": 2 + longer, "D_VOL": 0.5}
        heard.append(reaper.project.play())

    reaper.run("Split", meanwhile=edit)
    assert [stems.items[0].span for stems in other.children] == [pytest.approx(replaced)] * 3
    assert np.abs(reaper.project.play() - heard[0]).max() < NULL


def another_take(item):
    item.take = Take(item, Source(item.take.source.path))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda item: item.delete(), "It was deleted"),
        (another_take, "another take"),
        (lambda item: item.take.values.update(D_STARTOFFS=5.5), "trimmed past its stems"),
        (lambda item: setattr(item.take, "stretch_markers", 1), "stretch markers"),
    ],
)
def test_an_item_that_stems_no_longer_fit_is_left_alone(reaper, item, edit, words):
    reaper.run("Split", meanwhile=lambda: edit(item))
    (box,) = reaper.boxes
    assert words in box and f"Its stems are in {reaper.media}" in box
    assert (len(reaper.project.tracks), reaper.project.undo) == (1, [])
    assert len(list(reaper.media.glob("*.wav"))) == 3


@BOTH
@pytest.mark.parametrize("tab", ["closed", "reused"])
def test_a_project_that_is_closed_gets_nothing(reaper, item, tab):
    def close():
        if tab == "closed":
            reaper.project.close()
            reaper.new_tab()
        else:  # by a copy of the project, whose takes have the same GUIDs
            reaper.project.ext_state.clear()

    reaper.run("Split", meanwhile=close)
    assert reaper.boxes == [f"The project was closed. Its stems are in {reaper.media}."]
    assert (reaper.project.undo, item["B_MUTE"]) == ([], 0)
    assert len(list(reaper.media.glob("*.wav"))) == 3


def click_cancel(reaper):
    reaper.gfx.mouse_x, reaper.gfx.mouse_y, reaper.gfx.mouse_cap = 460, 100, 1


@pytest.mark.parametrize(
    "cancel",
    [click_cancel, lambda reaper: setattr(reaper, "key", 27), lambda reaper: reaper.terminate()],
    ids=["button", "escape", "reaper-quits"],
)
def test_progress_shows_and_cancelling_leaves_nothing(reaper, stereo, long_item, client, cancel):
    Track(reaper.project, index=0).add(stereo, 0, 1, B_UISEL=1)
    reaper.start("Split")
    reaper.tick_until(lambda: reaper.shows(" left") and len(list(reaper.media.glob("*.wav"))) == 3)
    assert re.fullmatch(r"\d+%, \d+:\d\d left", reaper.window[2])
    assert reaper.shows(str(reaper.media))
    wait_for(lambda: client.jobs()[-1].state == "running")
    cancel(reaper)
    reaper.finish()
    assert client.jobs()[-1].state == "cancelled"
    assert (reaper.boxes, reaper.project.undo, list(reaper.media.iterdir())) == ([], [], [])


def test_a_job_may_take_any_time_but_a_dead_companion_is_noticed(reaper, long_item, client):
    reaper.start("Split")
    reaper.tick_until(lambda: reaper.shows(" left"))
    (status,) = reaper.resources.glob("Data/mmsep/*.status")
    for _ in range(3):  # 150 ticks, each after the computer has slept for an hour
        beat = status.stat().st_mtime_ns
        wait_for(lambda beat=beat: status.stat().st_mtime_ns != beat and status.stat().st_size)
        for _ in range(50):
            reaper.slept_s += 3600
            reaper.tick()
    assert reaper.deferred
    reaper.processes[0].kill()
    client.job(client.jobs()[-1].job).cancel()
    reaper.speed = 1000
    reaper.finish()
    assert "has stopped answering" in reaper.boxes[0]


def test_a_job_that_is_cancelled_elsewhere_says_so(reaper, long_item, client):
    reaper.start("Split")
    reaper.tick_until(lambda: reaper.shows(" left"))
    client.job(client.jobs()[-1].job).cancel()
    reaper.finish()
    assert "cancelled" in reaper.boxes[0].lower()
