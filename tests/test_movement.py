"""Hits and activity, from real video files of drawn scenes."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from films import Film, match
from mmsep_daemon.engines.builtin import tracking
from mmsep_daemon.engines.builtin.movement import RATE, watch
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.messages import Generate, Segment
from videos import NTSC, flashing, flat, write_video

SECONDS = 3


@pytest.fixture
def see(tmp_path):
    def see(frame_at, fps=25, length=SECONDS, **segment):
        path = write_video(tmp_path / "film.mp4", frame_at, length, fps)
        request = Generate(picture=(Segment(str(path), **segment),))
        timeline = Timeline(request, FeatureCache(tmp_path / "features.db"), None)
        seen = watch(timeline.at(Fraction(0)), SECONDS, lambda: None)
        timeline.close()
        return seen

    return see


def times(seen):
    return (seen.hits.nonzero()[:, 0] / RATE).tolist()


@pytest.mark.parametrize(
    ("action", "camera", "fps"),
    [
        ("bounce", "fixed", 12),
        ("bounce", "pan", 16),
        ("hammer", "shake", 24),
        ("slide", "zoom", NTSC),
        ("walk", "fixed", 25),
        ("flash", "pan", 50),
    ],
)
def test_every_hit_is_found_and_nothing_else(see, action, camera, fps):
    film = Film(action, camera, SECONDS, seed=1)
    assert len(film.hits) >= 2
    assert match(times(see(film, fps)), film.hits) == (len(film.hits), [])


def test_animation_on_twos_is_no_series_of_stops(see):
    film = Film("bounce", seconds=SECONDS, seed=1)
    drawings = [film(index / 12) for index in range(12 * SECONDS)]
    seen = see(lambda time: drawings[int(12 * time)], 24)
    assert match(times(seen), film.hits) == (len(film.hits), [])


@pytest.mark.parametrize("camera", ["pan", "zoom", "shake", "cuts"])
def test_the_camera_makes_no_hit_and_little_activity(see, camera):
    seen = see(Film(None, camera, SECONDS))
    assert times(seen) == []
    assert seen.activity.mean() < 0.1


def test_a_flash_is_a_hit_but_a_cut_to_white_is_not(see):
    flash = flashing(1)
    assert times(see(lambda time: flash(time) if time < 2 else flat(255))) == [1]


def test_a_glint_in_a_corner_that_only_one_patch_covers_has_no_speed():
    before = torch.zeros(tracking.HEIGHT, tracking.WIDTH)
    after = before.clone()
    after[:3, :3] = 1
    measures = tracking.measure(before, after)
    assert measures[tracking.AREA] == pytest.approx(9 / before.numel())
    assert not measures[: tracking.DIRECTIONS].any()


def test_activity_is_high_only_while_the_subject_moves(see):
    film = Film("slide", seconds=SECONDS, seed=1)
    activity = see(film).activity.numpy()
    frames = np.round(np.array(film.hits) * RATE).astype(int)
    assert activity[frames - 4].min() > 0.7
    assert activity[frames + 2].max() < 0.1


def test_a_picture_that_ends_in_mid_movement_has_not_stopped(see):
    film = Film("slide", seconds=SECONDS, seed=1)
    end = film.hits[1] - 0.1
    seen = see(film, end=end)
    assert match(times(seen), film.hits[:1]) == (1, [])
    gap = round((end + 0.4) * RATE)
    assert seen.shown[: int(end * RATE)].all()
    assert not seen.shown[gap:].any()
    assert not seen.activity[gap:].any()
