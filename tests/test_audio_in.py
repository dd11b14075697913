"""Every kind of file that lands on a timeline, and some that should not."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest
from wavinfo import WavInfoReader

from helpers import NULL, noise, read, refused, separate, stems, write

RATE = 48000


def sweep(channels, seconds):
    """Something that a lossy codec keeps, and that no shift of it resembles."""
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = 1 + 0.1 * np.arange(channels)[:, None]
    return (0.3 * np.sin(2 * np.pi * pitch * (200 * time + 20 * time**2))).astype(np.float32)


def encode(path, audio, codec, layout="stereo", fps=None, timecode=None, delay=0, hole=None):
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, rate=RATE, layout=layout) if codec else None
        if fps:
            picture = container.add_stream("mpeg4", rate=fps, width=32, height=32)
            if timecode:
                picture.metadata["timecode"] = timecode
            for _ in range(10):
                black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                container.mux(picture.encode(black))
            container.mux(picture.encode())
        if track:
            for start in range(0, audio.shape[1], RATE):
                piece = np.ascontiguousarray(audio[:, start : start + RATE])
                frame = av.AudioFrame.from_ndarray(piece, "fltp", layout)
                frame.sample_rate, frame.pts = RATE, start + delay
                if start != hole:
                    container.mux(track.encode(frame))
            container.mux(track.encode())
    return path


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
    decoded = stems(whole).sum(0)
    assert decoded.shape == source.shape
    assert error_db(decoded, source) < -20
    assert not whole.warnings
    part = stems(separate(path, start=12.0, end=13.0)).sum(0)
    assert np.abs(part - decoded[:, 12 * RATE : 13 * RATE]).max() < NULL
    with refused("bad_region", r"ends at 14\.010 s"):
        separate(path, start=40.0)


@pytest.mark.parametrize("name", ["in.aac", "in.ts"])
def test_streams_without_an_index_null_against_their_decoding(tmp_path, name):
    path = encode(tmp_path / name, sweep(2, 3), "aac")
    with av.open(str(path)) as container:
        decoded = np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], 1)
    assert np.abs(stems(separate(path)).sum(0) - decoded).max() < NULL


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


def test_a_cut_off_wav_gives_what_it_holds_and_says_so(tmp_path):
    source = noise(1, 9000)
    path = write(tmp_path / "in.wav", source)
    path.write_bytes(path.read_bytes()[:-4000])
    result = separate(path)
    assert np.abs(stems(result).sum(0) - source[:, :8000]).max() < NULL
    assert "shorter than its header says" in result.warnings[0]


def test_junk_may_follow_a_track_but_not_break_it(tmp_path):
    path = encode(tmp_path / "in.mp3", sweep(2, 2), "libmp3lame")
    data, junk = path.read_bytes(), bytes(range(256)) * 8
    path.write_bytes(data + junk)
    result = separate(path)
    assert result.frames == pytest.approx(2 * RATE, abs=1152)
    assert "not sound" in result.warnings[0]
    path.write_bytes(data[: len(data) // 2] + junk + data[len(data) // 2 :])
    with refused("unreadable_audio", "damaged at 1.0 s"):
        separate(path)


def test_a_cut_off_flac_is_never_filled_with_silence(tmp_path):
    path = write(tmp_path / "in.flac", noise(1, 5 * RATE), subtype="PCM_16")
    path.write_bytes(path.read_bytes()[:100_000])
    with refused("unreadable_audio", "in.flac cannot be read"):
        separate(path)


@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (lambda path: None, "file_not_found", "does not exist"),
        (lambda path: path.touch(), "unreadable_audio", "is empty"),
        (lambda path: path.mkdir(), "unreadable_audio", "is a folder"),
        (lambda path: os.mkfifo(path), "unreadable_audio", "pipe"),
        (lambda path: path.write_text("notes " * 99), "unreadable_audio", "not audio or video"),
        (lambda path: write(path, noise(1, 0)), "unreadable_audio", "no samples"),
        (lambda path: write(path, noise(17, 99)), "over_limit", "17 channels"),
        (lambda path: write(path, noise(1, 99), 384000), "over_limit", "384000 Hz"),
        (
            lambda path: encode(path.with_suffix(".mp4"), None, None, fps=25).rename(path),
            "unreadable_audio",
            "no sound track",
        ),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, make, code, words):
    make(tmp_path / "in.wav")
    with refused(code, words):
        separate(tmp_path / "in.wav")


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_path_opens_no_other_file(tmp_path, script):
    write(tmp_path / "other.wav", noise(1, 9000), subtype="PCM_16")
    (tmp_path / "in.m3u8").write_text(script)
    with refused("unreadable_audio", "not audio or video"):
        separate(tmp_path / "in.m3u8")
