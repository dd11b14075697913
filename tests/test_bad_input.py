"""Broken files give a right result or an error that names the cause, and never silence."""

import os
import socket
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from helpers import NULL, generate, noise, read, refused, separate, stems, write
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Segment
from sounds import RATE, ROUNDS, encode, heard, hiss, region, sweep

LOSSLESS = ["WAV", "RF64", "W64", "AIFF", "CAF", "AU", "FLAC"]
CODED = {
    "mp3": ("libmp3lame", {}),
    "aac": ("aac", {}),
    "m4a": ("aac", {"muxer": {"movflags": "faststart"}}),
    "opus": ("libopus", {}),
    "mkv": ("flac", {"fps": 25}),
    "webm": ("libopus", {}),
    "mov": ("pcm_s24le", {"fps": 25, "muxer": {"movflags": "faststart"}}),
    "mxf": ("pcm_s24le", {"fps": 25}),
    "avi": ("libmp3lame", {"fps": 25}),
    "ts": ("aac", {}),
}
FORMATS = [*LOSSLESS, *CODED]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The bytes of six seconds in a format, and their samples."""
    folder = tmp_path_factory.mktemp("whole")

    @cache
    def make(kind):
        path, source = folder / f"in.{kind}", hiss(2, 6)
        if kind in LOSSLESS:
            write(path, source, subtype="PCM_16", format=kind)
        else:
            encode(path, source, CODED[kind][0], **CODED[kind][1])
        samples, warnings = heard(path)
        assert not warnings
        return path.read_bytes(), samples

    return make


def saved(folder, data, name="in.wav"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("kind", FORMATS)
def test_the_content_decides_the_format_and_the_name_does_not(tmp_path, whole, kind):
    data, samples = whole(kind)
    for name in ("in.wav", "in.mp3", "in.mov", "in.raw", "in"):
        found, warnings = heard(saved(tmp_path, data, name))
        assert np.array_equal(found, samples)
        assert not warnings


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_cut_off_file_gives_what_it_holds_and_says_so(tmp_path, whole, kind, share):
    data, samples = whole(kind)
    found, warnings = heard(saved(tmp_path, data[: int(len(data) * share)]))
    assert share - 0.25 < found.shape[1] / samples.shape[1] < share + 0.07
    sound = found.shape[1] - 1152  # A decoder makes what it can of a torn packet.
    assert np.array_equal(found[:, :sound], samples[:, :sound])
    if kind not in ("aac", "ts"):  # Nothing in these says where they should end.
        assert warnings == [
            f"in.wav is shorter than its header says: it ends at {found.shape[1] / RATE:.3f} s."
        ]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_cut_off_in_its_header_is_refused(tmp_path, whole, kind):
    for size in (1, 4, 12, 20):
        with refused("unreadable_audio", "in.wav cannot be read"):
            heard(saved(tmp_path, whole(kind)[0][:size]))


def test_an_mp4_that_lost_its_index_is_refused(tmp_path):
    data = encode(tmp_path / "in.m4a", sweep(2, 1), "aac").read_bytes()
    with refused("unreadable_audio", "its end is missing"):
        separate(saved(tmp_path, data[: len(data) // 2]))


@pytest.mark.parametrize("kind", ["FLAC", *(kind for kind in CODED if kind != "mov")])
@pytest.mark.parametrize("zeros", [True, False])
def test_damage_is_never_silence_or_a_shift(tmp_path, whole, kind, zeros):
    """MOV's PCM is left out with WAV: any bytes there are samples."""
    data = whole(kind)[0]
    half, size = len(data) // 2, len(data) // 12
    junk = bytes(size) if zeros else np.random.default_rng(0).bytes(size)
    with refused("unreadable_audio", "damaged"):
        heard(saved(tmp_path, data[:half] + junk + data[half + size :]))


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


def patched(data, mark, offset, new):
    at = data.index(mark) + offset
    return data[:at] + new + data[at + len(new) :]


@pytest.mark.parametrize(
    ("kind", "mark", "offset", "lie", "seconds", "words"),
    [
        ("WAV", b"data", 4, struct.pack("<I", 1 << 31), 6, "shorter than its header"),
        ("WAV", b"data", 4, b"\xff" * 4, 6, None),  # as written to a pipe
        ("WAV", b"data", 4, bytes(4), 6, None),  # as left by a recorder that lost power
        ("WAV", b"data", 4, struct.pack("<I", 4 * RATE), 1, "960000 bytes after the end"),
        ("WAV", b"RIFF", 4, struct.pack("<I", 36), 6, None),
        ("RF64", b"ds64", 16, struct.pack("<Q", 1 << 50), 6, "shorter than its header"),
        ("AIFF", b"COMM", 10, struct.pack(">I", 1 << 30), 6, None),
        ("FLAC", b"fLaC", 22, struct.pack(">I", 1 << 30), 6, "shorter than its header"),
        ("FLAC", b"fLaC", 22, bytes(4), 6, None),
        ("mp3", b"Info", 8, struct.pack(">I", 1 << 21), 6, "shorter than its header"),
    ],
)
def test_a_header_that_lies_about_its_length(
    tmp_path, whole, kind, mark, offset, lie, seconds, words
):
    data, samples = whole(kind)
    found, warnings = heard(saved(tmp_path, patched(data, mark, offset, lie)))
    assert 0 <= found.shape[1] - seconds * RATE <= (1152 if kind == "mp3" else 0)
    assert np.array_equal(found[:, : seconds * RATE], samples[:, : seconds * RATE])
    assert [words in warning for warning in warnings] == [True] if words else not warnings


@pytest.mark.parametrize(
    "tail", [b"ID3\x03" + bytes(9000), bytes(500), b"LIST\0\x20\0\0" + bytes(8192)]
)
def test_tags_and_padding_after_the_samples_are_no_fault(tmp_path, whole, tail):
    data, samples = whole("WAV")
    found, warnings = heard(saved(tmp_path, data + tail))
    assert np.array_equal(found, samples)
    assert not warnings


@pytest.mark.parametrize("name", ["in.wav", "in.mov"])
@pytest.mark.parametrize(
    ("sample", "words"),
    [
        (np.nan, "a NaN or infinite sample"),
        (-np.inf, "a NaN or infinite sample"),
        (3e38, "a sample 770 dB over full scale"),
        (-1e12, "a sample 240 dB over full scale"),
    ],
)
def test_a_sample_that_is_no_sound_is_named(tmp_path, name, sample, words):
    source, path = noise(2, RATE), tmp_path / name
    source[1, RATE // 4] = sample
    write(path, source) if name == "in.wav" else encode(path, source, "pcm_f32le")
    with refused("unreadable_audio", f"{words} at 0.250 s"):
        separate(path)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("peak", [2.0**31, 1e-40])
def test_floats_on_any_real_scale_null(tmp_path, peak):
    path = write(tmp_path / "in.wav", noise(2, RATE, peak=peak))
    assert np.abs(stems(separate(path)).sum(0) - read(path)).max() <= NULL * peak


@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (lambda path: None, "file_not_found", "does not exist"),
        (lambda path: path.touch(), "unreadable_audio", "is empty"),
        (lambda path: path.mkdir(), "unreadable_audio", "is a folder"),
        (lambda path: os.mkfifo(path), "unreadable_audio", "pipe"),
        (lambda path: path.write_text("notes " * 99), "unreadable_audio", "not audio or video"),
        (lambda path: path.write_bytes(bytes(99_999)), "unreadable_audio", "not audio or video"),
        (lambda path: write(path, noise(1, 0)), "unreadable_audio", "no samples"),
        (lambda path: write(path, noise(1, 0), format="AIFF"), "unreadable_audio", "no samples"),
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


def test_a_codec_that_nobody_knows_is_named(tmp_path, whole):
    with refused("unreadable_audio", "codec"):
        separate(saved(tmp_path, whole("mkv")[0].replace(b"A_FLAC", b"A_WHAT")))


@pytest.mark.parametrize("kind", ["WAV", "m4a"])
def test_a_sound_is_no_picture(tmp_path, whole, kind):
    path = saved(tmp_path, whole(kind)[0])
    with refused("unreadable_picture", "no picture"):
        separate(path, picture=(Segment(str(path)),))
    with refused("unreadable_picture", "no picture"):
        generate(path, engine=None)


@pytest.mark.parametrize("name", ["in.m3u8", "in.wav", "in.mp4"])
@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_path_opens_no_other_file_and_no_url(tmp_path, whole, name, script):
    saved(tmp_path, whole("ts")[0], "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/other.ts"
        for other in ("other.ts", url):
            with refused("unreadable_audio", "not audio or video"):
                separate(saved(tmp_path, script.format(other).encode(), name))
        with refused("file_not_found"):
            separate(Path(url))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_with_any_bytes_changed_is_read_or_refused(tmp_path, whole, kind):
    rng, data = np.random.default_rng(0), np.frombuffer(whole(kind)[0][:60_000], np.uint8)
    for _ in range(12 * ROUNDS):
        changed = data.copy()
        places = rng.integers(0, rng.choice([64, 1000, 8000, len(data)]), rng.integers(1, 9))
        changed[places] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)], len(places))
        try:
            found = region(saved(tmp_path, changed.tobytes()), 0, RATE)
        except MmsepError as error:
            assert error.code in ("unreadable_audio", "over_limit")
        else:
            assert found.size
            assert np.isfinite(found).all()
