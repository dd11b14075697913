"""Segments, offsets and timecodes; and the work that the cache saves."""

import os
import sqlite3
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from helpers import noise, refused, write
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.picture.pixels import Shaper
from mmsep_daemon.media.picture.track import Track
from mmsep_daemon.media.source import Tags
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.region import position
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Segment
from videos import (
    NTSC,
    PixelEye,
    flashing,
    flat,
    number_of,
    numbered,
    numbers,
    see,
    timeline,
    write_video,
)

SHORT_GOP = {"g": "25", "crf": "12", "preset": "veryfast"}


@pytest.fixture
def film(tmp_path):
    return str(write_video(tmp_path / "film.mov", numbered(), 4, timecode="01:00:00:00"))


@pytest.fixture
def work(monkeypatch):
    """Counts the packets that are read, the seeks and the frames that are converted."""
    counts = {"packets": 0, "seeks": 0, "converted": 0}
    demux, convert = Track.demux, Shaper.__call__

    def counted_demux(track, start):
        counts["seeks"] += 1
        for packet in demux(track, start):
            counts["packets"] += 1
            yield packet

    def counted_convert(shaper, frame):
        counts["converted"] += 1
        return convert(shaper, frame)

    monkeypatch.setattr(Track, "demux", counted_demux)
    monkeypatch.setattr(Shaper, "__call__", counted_convert)
    return counts


def stamped(path, seconds_from_midnight, seconds=2):
    """A Broadcast WAV."""
    with av.open(str(path), "w", container_options={"write_bext": "1"}) as container:
        container.metadata["time_reference"] = str(round(seconds_from_midnight * 48000))
        track = container.add_stream("pcm_s16le", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(noise(1, seconds * 48000), "fltp", "mono")
        frame.sample_rate = 48000
        container.mux([*track.encode(frame), *track.encode()])
    return path


def test_cuts_gaps_overlaps_and_speed(film):
    segments = (
        Segment(film, 1.0, 0.08, 0.2),
        Segment(film, 2.0, 0.28, 0.52, rate=2),
        Segment(film, 0.0, 0.36, 0.44),
        Segment(film, 3.92, 0.56),
    )
    with timeline(*segments) as strip:
        assert (strip.start_s, strip.end_s) == (Fraction("0.08"), Fraction("0.64"))
        assert numbers(strip, Fraction("-0.04"), 0.72) == [
            None, None, None, 25, 26, 27, None, None, 50, 52, 0, 1, 58, 60, None, 98, 99, None,
        ]  # fmt: skip
        assert not strip.shows(Fraction("0.2"), Fraction("0.28"))
        assert strip.shows(Fraction("0.2"), Fraction("0.29"))


def test_no_frame_is_taken_from_beyond_a_cut(film):
    with timeline(Segment(film, 1.04, 0, 0.48)) as strip:
        assert numbers(strip, Fraction("0.42"), 0.08) == [37, 37]
        assert number_of(see(strip, PixelEye(8), 0, 0.5).features).flatten().tolist()[0] == 26


def test_a_unit_at_a_gap_holds_its_nearest_frame(film):
    with timeline(Segment(film, 1.0, 0.24, 0.36)) as strip:
        seen = see(strip, PixelEye(span=4, stride=4), 0, 0.64)
    assert seen.shown.tolist() == [False, True, True, False]
    assert number_of(seen.features).tolist() == [[25, 25, 25, 26], [27, 27, 27, 27]]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [(1.0, [25, 26]), ("0:01", [25, 26]), ("96000smp", [50, 51]), ("01:00:02:05", [55, 56]),
     (-0.04, [None, 0]), ("-1920smp", [None, 0]), ("00:59:59:24", [None, 0]),
     ("-00:00:00:01", [None, 0])],
)  # fmt: skip
def test_offsets(film, offset, expected):
    with timeline(Segment(film, offset)) as strip:
        assert numbers(strip, 0, 0.08) == expected


@pytest.mark.parametrize("label", ["00:01:00;02", "00:01:00:02"])
def test_an_offset_in_drop_frame_timecode(tmp_path, label):
    path = write_video(tmp_path / "in.mov", numbered(NTSC), 2, NTSC, timecode="00:00:59;00")
    with timeline(Segment(str(path), label)) as strip:
        assert numbers(strip, 0, 0.04) == [30]
        assert strip.tags(48000) == Tags(0, 2_882_880, NTSC, True)


def test_a_label_may_be_past_midnight():
    tags = Tags(0, 86399 * 48000, Fraction(25))
    assert position("00:00:01:00", 48000, tags, None) == 96000
    with refused("bad_region", "before the picture's own timecode"):
        position("23:00:00:00", 48000, tags, None, what="picture")


def test_tags_follow_the_first_segment(tmp_path, film):
    with timeline(Segment(film, 2.0, 0.5), film) as strip:
        assert strip.tags(44100) == Tags(0, 3601.5 * 44100, 25)
    with timeline(write_video(tmp_path / "plain.mp4", flashing())) as strip:
        assert strip.tags(44100) == Tags(fps=25)


@pytest.mark.parametrize(
    ("timecode", "sound_s", "expected"),
    [("01:00:00:00", 3601, [25, 26]), ("01:00:00:00", 3599.96, [None, 0]),
     ("23:59:59:00", 1, [50, 51]), ("00:00:00:00", 86399.96, [None, 0]), (None, 3601, [0, 1])],
)  # fmt: skip
def test_timecodes_line_two_files_up(tmp_path, timecode, sound_s, expected):
    path = write_video(tmp_path / "in.mov", numbered(), 4, timecode=timecode)
    with timeline(path, audio=stamped(tmp_path / "in.wav", sound_s)) as strip:
        assert numbers(strip, 0, 0.08) == expected


def test_a_timecode_that_was_rounded_to_a_sample_keeps_its_frame(tmp_path):
    path = write_video(tmp_path / "in.mov", numbered(NTSC), 1, NTSC, timecode="00:00:01:00")
    for frame in range(5):
        with timeline(path, audio=stamped(tmp_path / "in.wav", (30 + frame) / NTSC)) as strip:
            assert numbers(strip, 0, 0.04) == [frame]


@pytest.mark.parametrize(("sound_s", "label"), [(36000, "10:00:00:00"), (3597, "00:59:57:00")])
def test_timecodes_that_do_not_overlap(tmp_path, film, sound_s, label):
    sound = stamped(tmp_path / "in.wav", sound_s)
    with refused("bad_region", f"{label}.*01:00:00:00.*--video-offset"):
        timeline(film, audio=sound)
    with timeline(Segment(film, 0.0), audio=sound) as strip:
        assert numbers(strip, 0, 0.04) == [0]


def test_sound_without_a_timecode_starts_with_the_picture(tmp_path, film):
    sound = write(tmp_path / "in.wav", noise(1, 8000), 8000)
    with timeline(film, audio=sound) as strip:
        assert numbers(strip, 0, 0.04) == [0]
    with timeline(Segment(film, "8000smp"), audio=sound) as strip:
        assert numbers(strip, 0, 0.04) == [25]


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mov", "pcm_s16le"), ("mkv", "flac"), ("ts", "aac")]
)
@pytest.mark.parametrize(("picture_s", "sound_s"), [(11, 11.4), (11.4, 11)])
def test_a_file_and_its_own_sound_line_up_as_it_plays(tmp_path, suffix, codec, picture_s, sound_s):
    sound = np.zeros((1, 96000))
    sound[0, round((12 - sound_s) * 48000)] = 0.9
    options = {"start": picture_s, "audio": sound, "audio_start": sound_s, "audio_codec": codec}
    path = write_video(tmp_path / f"in.{suffix}", numbered(), **options)
    with closing(open_audio(path)) as source:
        click = np.abs(source.read(0, source.prepare(0, None, lambda: None))).argmax()
    with timeline(path, audio=path) as strip:
        frame = round((12 - picture_s) * 25)
        assert abs(strip.start_s + Fraction(frame, 25) - Fraction(int(click), 48000)) < 0.002
        assert numbers(strip, strip.start_s + Fraction(frame, 25), 0.04) == [frame]


def test_a_still_has_no_end_and_no_motion(tmp_path):
    Image.fromarray(flat(90)).save(path := tmp_path / "in.png")
    eye = PixelEye(8)
    with timeline(path) as strip:
        assert (strip.start_s, strip.end_s) == (0, None)
        assert see(strip, eye, 1000, 8).shown.tolist() == [True] * 64
        assert see(strip, PixelEye(span=16, stride=8), 1000, 8).shown.tolist() == [False] * 24
    assert eye.encoded == 1


def test_requests_that_show_nothing(tmp_path, film):
    with refused("bad_region", "4.000 s long.*5.000 s.*--video-offset"):
        timeline(Segment(film, 5.0))
    with timeline(film, Segment(film, 5.0)) as strip:
        assert "leaves none of it" in strip.warnings[0]
    with refused("bad_region", "picture has no timecode"):
        timeline(Segment(str(write_video(tmp_path / "in.mp4", flashing())), "01:00:00:00"))


def test_a_second_prompt_neither_decodes_nor_encodes(tmp_path, film, work):
    cache = FeatureCache(tmp_path / "cache")

    def prompt(cache):
        eyes = PixelEye(8), PixelEye(span=16, stride=8)
        work.update(packets=0, converted=0)
        with timeline(film, cache=cache) as strip:
            seen = strip.at(Fraction(0)).see(eyes, 4, lambda: None)
        return torch.cat([one.features.flatten() for one in seen]), [eye.encoded for eye in eyes]

    first, encoded = prompt(cache)
    assert encoded == [32, 11] and work["packets"]
    for again in (cache, FeatureCache(tmp_path / "cache")):
        features, encoded = prompt(again)
        assert torch.equal(features, first) and encoded == [0, 0]
        assert bool(work["packets"]) == (again is not cache)


def test_windows_on_the_grid_share_features_and_one_pass_of_the_decoder(tmp_path, work):
    path = write_video(tmp_path / "in.mp4", numbered(), 120, options=SHORT_GOP)
    eyes = PixelEye(8, 32), PixelEye(span=16, stride=8)
    with timeline(Segment(str(path), 60.1)) as strip:
        work.update(packets=0, seeks=0, converted=0)
        for step in (188, 209, 230, 251):
            strip.at(strip.grid_s + step * Fraction("0.32")).see(eyes, 8.1, lambda: None)
    assert [eye.encoded for eye in eyes] == [226, 87]
    assert work["seeks"] == 2  # one to look for bars
    assert work["converted"] <= 226 + 704 + 10
    assert work["packets"] < 704 + 25 + 60  # a group of pictures, and what the threads read ahead


def test_identical_frames_are_encoded_once(tmp_path):
    eye = PixelEye(8)
    options = {"codec": "png", "pix_fmt": "rgb24"}
    with timeline(write_video(tmp_path / "in.mov", flashing(1), **options)) as strip:
        assert len(see(strip, eye, 0, 2).features) == 16
    assert eye.encoded == 2


def test_another_file_crop_or_eye_never_gets_old_features(tmp_path):
    cache, path = FeatureCache(tmp_path / "cache"), tmp_path / "in.bmp"

    def look(eye, **options):
        with timeline(path, cache=cache, **options) as strip:
            return see(strip, eye, 0, 1).features.mean(), eye.encoded

    Image.fromarray(flat(90)).save(path)
    before = path.stat()
    assert look(PixelEye(8)) == (90, 1)
    assert look(PixelEye(8, key="other")) == (90, 1)
    Image.fromarray(np.concatenate([flat(50, 16), flat(150, 16)], 1)).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert look(PixelEye(8)) == (pytest.approx(100, abs=1), 1)
    assert look(PixelEye(8), crop=(0, 0, 0.5, 1)) == (50, 1)


def test_a_file_that_changes_during_a_job(film):
    with timeline(film) as strip:
        write_video(film, flashing())
        with refused("unreadable_picture", "changed while"):
            numbers(strip, 0, 1)


def test_many_files_are_not_all_kept_open(tmp_path):
    paths = [write_video(tmp_path / f"{n}.mp4", numbered(first=n), 0.04) for n in range(20)]
    segments = [Segment(str(path), start=n / 25) for n, path in enumerate(paths)]

    def held():
        return sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files())

    with timeline(*segments) as strip:
        assert numbers(strip, 0, 0.8) == list(range(20))
        assert held() <= 2
    assert held() == 0


def test_reading_can_be_cancelled_at_any_frame_and_taken_up_again(film):
    calls = iter(range(100))

    def check():
        if next(calls, None) is None:
            raise MmsepError("cancelled", "")

    with timeline(film) as strip:
        with refused("cancelled"):
            strip.at(Fraction(0)).see([PixelEye()], 4, check)
        assert numbers(strip, 0, 4) == list(range(100))


def entries(*keys):
    return {bytes([key]): torch.full((25_000,), float(key)) for key in keys}


def test_the_cache_is_private_and_drops_what_was_least_recently_used(tmp_path):
    cache = FeatureCache(path := tmp_path / "cache", 350_000)
    cache.save(entries(1, 2, 3))
    cache.load(entries(1))
    cache.save(entries(4))
    assert cache.load(entries(1, 2, 3, 4)).keys() == entries(1, 3, 4).keys()
    assert path.stat().st_size <= 350_000 and path.stat().st_mode & 0o077 == 0


def flip_a_value(path):
    path.write_bytes(path.read_bytes().replace(b"\0\0\x80\x3f" * 4, b"\0\0\x80\x40" * 4, 1))


def set_format(path):
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    "harm",
    [flip_a_value, set_format, os.unlink, lambda path: path.write_bytes(b"junk" * 999),
     lambda path: os.truncate(path, 20_000)],
)  # fmt: skip
def test_a_damaged_cache_is_filled_again(tmp_path, harm):
    cache = FeatureCache(path := tmp_path / "cache")
    cache.save(entries(1))
    harm(path)
    assert cache.load(entries(1)) == {}
    cache.save(entries(1))
    assert torch.equal(cache.load(entries(1))[b"\1"], entries(1)[b"\1"])


def test_a_cache_that_cannot_be_written_fails_no_job(tmp_path, film):
    for path in (tmp_path, tmp_path / "film.mov" / "cache"):
        with timeline(film, cache=FeatureCache(path)) as strip:
            assert numbers(strip, 0, 0.08) == numbers(strip, 0, 0.08) == [0, 1]
