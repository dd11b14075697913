"""Every kind of file that lands on a timeline."""

import os
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import psutil
import pytest
from wavinfo import WavInfoReader

from helpers import NULL, noise, passing, read, refused, separate, stems, write
from mmsep_daemon.media import decoded, reading
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.lane import Lane
from sounds import RATE, encode, hiss, played, region, remux, sweep


def error_db(found, expected):
    return 10 * np.log10(np.mean((found - expected) ** 2) / np.mean(expected**2))


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        ("WAV", "PCM_U8"), ("WAV", "PCM_16"), ("WAVEX", "PCM_24"), ("WAV", "PCM_32"),
        ("WAV", "DOUBLE"), ("RF64", "FLOAT"), ("AIFF", "PCM_24"), ("FLAC", "PCM_24"),
        ("CAF", "PCM_16"), ("W64", "FLOAT"),
    ],
)  # fmt: skip
def test_lossless_files_under_any_name(tmp_path, container, subtype):
    path = write(tmp_path / "in.wav", noise(2, 13 * 8000), 8000, subtype, format=container)
    expected = read(path)[:, 11 * 8000 :]
    result = separate(path.rename(tmp_path / "in.raw"), start=11.0)
    assert np.abs(stems(result).sum(0) - expected).max() < NULL
    assert not result.warnings


@pytest.mark.parametrize(
    ("name", "codec", "fps"),
    [
        ("in.mp3", "libmp3lame", None), ("in.m4a", "aac", None), ("in.ogg", "libopus", None),
        ("in.mp4", "aac", 25), ("in.mov", "pcm_s24le", 24), ("in.mkv", "flac", 25),
    ],
)  # fmt: skip
def test_compressed_files_and_sound_tracks_line_up(tmp_path, name, codec, fps):
    source = sweep(2, 14.01)
    path = encode(tmp_path / name, source, codec, fps=fps)
    whole = separate(path)
    found = stems(whole).sum(0)
    assert found.shape == source.shape
    assert error_db(found, source) < -20
    assert not whole.warnings
    part = stems(separate(path, start=12.0, end=13.0)).sum(0)
    assert np.abs(part - found[:, 12 * RATE : 13 * RATE]).max() < NULL
    with refused("bad_region", r"ends at 14\.010 s"):
        separate(path, start=40.0)


@pytest.mark.parametrize("name", ["in.aac", "in.ts"])
def test_streams_without_an_index_null_against_their_decoding(tmp_path, name):
    path = encode(tmp_path / name, sweep(2, 3), "aac")
    assert np.abs(stems(separate(path)).sum(0) - played(path)).max() < NULL


def test_an_encoder_delay_is_not_taken_for_a_late_start(tmp_path):
    source = sweep(2, 2)
    found = stems(separate(encode(tmp_path / "in.mkv", source, "libopus", fps=25))).sum(0)
    assert error_db(found[:, : 2 * RATE], source) < -20


def test_a_surround_track_keeps_its_speakers(tmp_path):
    source = sweep(6, 1)
    result = separate(encode(tmp_path / "in.mov", source, "pcm_f32le", "5.1", fps=25))
    assert np.abs(stems(result).sum(0) - source).max() < NULL
    with av.open(result.stems[0].path) as stem:
        assert next(stem.decode(audio=0)).layout.name == "5.1"


def test_sound_stays_in_sync_across_a_late_start_and_a_hole(tmp_path):
    source = sweep(2, 4)
    path = encode(tmp_path / "in.mkv", source, "pcm_f32le", fps=25, delay=RATE // 2, hole=2 * RATE)
    result = separate(path)
    source[:, 2 * RATE : 3 * RATE] = 0
    assert np.abs(stems(result).sum(0) - np.pad(source, ((0, 0), (RATE // 2, 0)))).max() < NULL
    assert "holes, the first at 2.500 s" in result.warnings[0]


@pytest.mark.parametrize(
    ("fps", "timecode", "start", "reference", "start_frame"),
    [
        (25, "01:00:00:00", "01:00:01:05", 172_857_600, 57_600),
        (Fraction(30000, 1001), "01:00:00;00", "01:00:01:00", 172_847_875, 48_048),
    ],
)
def test_a_video_lends_its_timecode(tmp_path, fps, timecode, start, reference, start_frame):
    path = encode(tmp_path / "in.mov", sweep(2, 2), "pcm_s16le", fps=fps, timecode=timecode)
    result = separate(path, start=start)
    assert result.start_frame == start_frame
    assert WavInfoReader(result.stems[0].path).bext.time_reference == reference
    with refused("bad_region", "before the audio's own timecode"):
        separate(path, start="00:59:59:00")


class Work:
    """How the readers have passed the seconds from 1 to 6 of their files."""

    def __init__(self):
        self.seen = set()
        self.clear = self.seen.clear

    def spy(self, way, method):
        def spying(lane, packet):
            if lane.rate < lane.position < 6 * lane.rate:
                self.seen.add(way)
            method(lane, packet)

        return spying

    def way(self):
        return next((way for way in ("decode", "count") if way in self.seen), "seek")


@pytest.fixture
def work(monkeypatch):
    work = Work()
    monkeypatch.setattr(reading, "SEEK_FROM_S", 2)
    monkeypatch.setattr(Lane, "feed", work.spy("count", Lane.feed))
    monkeypatch.setattr(Lane, "_decode", work.spy("decode", Lane._decode))
    return work


NTSC, PLAIN_AAC = Fraction(30000, 1001), {"aac_pns": "0", "aac_coder": "fast"}
FAST_MP3 = {"b": "160k", "abr": "1", "compression_level": "9"}
VORBIS = {"subtype": "VORBIS", "format": "OGG"}


@pytest.mark.parametrize(
    ("name", "codec", "options", "copies", "way"),
    [
        ("in.mp3", "libmp3lame", {"rate": 44100, "options": FAST_MP3}, {"in.mkv": "count"}, "seek"),
        ("in.mp3", "libmp3lame", {"rate": 16000, "muxer": {"write_xing": "0"}}, {}, "seek"),
        (
            "in.m4a", "aac", {"rate": 44100, "options": PLAIN_AAC},
            {"in.mov": "seek", "in.aac": "seek", "in.ts": "count", "in.mkv": "count",
             "from-mkv.mp4": "count"},
            "seek",
        ),
        ("in.opus", "libopus", {}, {"in.mp4": "seek", "in.webm": "count"}, "seek"),
        ("in.m4a", "alac", {}, {}, "seek"),
        ("in.mkv", "flac", {"rate": 44100, "fps": 25}, {}, "count"),
        ("in.mov", "pcm_s24le", {"fps": 24}, {"in.mkv": "count"}, "seek"),
        ("in.mxf", "pcm_s24le", {"fps": NTSC}, {}, "seek"),
        ("in.ogg", None, {}, {"in.mka": "decode"}, "count"),
        ("in.ac3", "ac3", {}, {}, "decode"),
    ],
)  # fmt: skip
def test_a_late_region_is_what_decoding_from_the_start_gives(
    tmp_path, work, name, codec, options, copies, way
):
    """Each copy is made from the one before, so that the last has had its timestamps rounded."""
    path, source = tmp_path / name, hiss(2, 17)
    encode(path, source, codec, **options) if codec else write(path, source[:1], **VORBIS)
    ways = {path: way}
    for copy, its_way in copies.items():
        ways[path := remux(path, tmp_path / copy)] = its_way
    for path, way in ways.items():
        work.clear()
        expected = played(path)
        start = expected.shape[1] - 90_001
        found = region(path, start, start + RATE)
        np.testing.assert_allclose(found, expected[:, start : start + RATE], atol=1e-6, rtol=0)
        assert work.way() == way, path.name
        tail = region(path, start)  # MP4 states where the encoder's padding begins.
        assert 0 <= 90_001 - tail.shape[1] < (2048 if path.suffix in (".mp4", ".mov") else 1)
        np.testing.assert_allclose(tail, expected[:, start:][:, : tail.shape[1]], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("name", "codec"), [("in.mp3", "libmp3lame"), ("in.mkv", "ac3")])
def test_the_length_is_found_without_decoding_the_middle(tmp_path, work, name, codec):
    path = encode(tmp_path / name, sweep(2, 17), codec)
    with closing(open_audio(path)) as source:
        assert source.prepare(17 * RATE + 9999, None, lambda: None) == played(path).shape[1]
    assert work.way() != "decode"


@pytest.mark.parametrize("end", [None, 15 * RATE])
def test_aac_that_draws_noise_is_decoded_from_the_start(tmp_path, work, monkeypatch, end):
    """The decoder makes the noise from a generator that has run since the first packet."""
    monkeypatch.setattr(decoded, "OPENING_S", 1)
    source = noise(2, 16 * RATE, peak=0.1)
    source[:, 3 * RATE : 14 * RATE] = 0
    path = encode(tmp_path / "in.m4a", source, "aac", options={"b": "64k", "aac_coder": "fast"})
    assert np.array_equal(region(path, 10 * RATE, end), played(path)[:, 10 * RATE : end])
    assert work.way() == "decode"


@pytest.mark.parametrize("name", ["in.opus", "in.webm", "in.mp4"])
@pytest.mark.parametrize("lost", [1, 20])
def test_timestamps_that_skip_packets_do_not_shift_a_region(tmp_path, work, name, lost):
    whole = encode(tmp_path / "whole.opus", sweep(1, 14), "libopus", "mono")
    path = remux(whole, tmp_path / name, without=range(120, 120 + lost))
    expected = region(path, 0)[:, 12 * RATE : 13 * RATE]
    assert np.abs(region(path, 12 * RATE, 13 * RATE) - expected).max() < 1e-6


def test_a_further_prompt_reuses_the_region_until_the_file_changes(tmp_path, work):
    path = encode(tmp_path / "in.mkv", sweep(2, 12), "pcm_s16le")
    span, status = (10 * RATE, 11 * RATE), path.stat()
    first = region(path, *span)
    work.clear()
    assert np.array_equal(region(path, *span), first)
    assert work.way() == "seek"
    path.write_bytes(encode(tmp_path / "new.mkv", -sweep(2, 12), "pcm_s16le").read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert np.array_equal(region(path, *span), -first)


@pytest.mark.parametrize(("name", "fps"), [("in.mxf", NTSC), ("in.mov", 24)])
def test_mono_tracks_of_a_master_are_its_channels(tmp_path, work, name, fps):
    source = noise(6, 16 * RATE)
    path = encode(tmp_path / name, source, "pcm_s24le", ["mono"] * 6, fps)
    assert np.abs(region(path, 15 * RATE, 16 * RATE) - source[:, 15 * RATE :]).max() < 2e-7
    assert work.way() == "seek"
    result = separate(path, passing(), end=1.0, channels=(3,))
    target, residual = stems(result)
    assert np.abs(target + residual - source[:, :RATE]).max() < NULL
    assert np.flatnonzero(target.any(1)).tolist() == [2]
    assert not result.warnings


def test_mono_tracks_keep_their_speakers_and_leave_a_stereo_mix_out(tmp_path):
    layouts = ["FL", "FR", "FC", "LFE", "BL", "BR", "stereo"]
    result = separate(encode(tmp_path / "in.mov", noise(8, RATE), "pcm_s24le", layouts, 24))
    with av.open(result.stems[0].path) as stem:
        assert next(stem.decode(audio=0)).layout.name == "5.1"
    assert "7 sound tracks, and the first 6 were used as channels" in result.warnings[0]


@pytest.mark.parametrize(
    ("codec", "layout", "languages"),
    [("aac", "mono", ()), ("pcm_s16le", "stereo", ()), ("pcm_s16le", "mono", ("eng", "fra"))],
)
def test_of_alternative_tracks_the_first_is_used(tmp_path, codec, layout, languages):
    path = encode(tmp_path / "in.mov", sweep(4, 1), codec, [layout] * 2, languages=languages)
    result = separate(path)
    assert np.abs(stems(result).sum(0) - played(path)[:, :RATE]).max() < NULL
    assert "2 sound tracks, and the first was used" in result.warnings[0]


@pytest.mark.parametrize(("suffix", "codec"), [(".wav", "pcm_s16le"), (".mkv", "flac")])
def test_names_and_tags_in_any_script_and_no_file_left_open(tmp_path, suffix, codec):
    """Windows can neither move nor delete a file that is open."""
    made = encode(tmp_path / f"in{suffix}", sweep(2, 1), codec, title="cafe")
    path = tmp_path / f"pipe%d 犬 e\u0301 #1{suffix}"
    path.write_bytes(made.read_bytes().replace(b"cafe", b"caf\xe9"))  # Latin-1, as Windows writes
    assert np.abs(stems(separate(path)).sum(0) - played(made)).max() < NULL
    path.write_bytes(path.read_bytes()[:30])
    with refused("unreadable_audio"):
        separate(path)
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
