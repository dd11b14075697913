"""Stem files, read back by programs that this project did not write."""

import errno
import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from wavinfo import WavInfoReader

from helpers import NULL, MaskEngine, noise, passing, read, refused, separate, stems, write
from mmsep_daemon.media import bwf
from mmsep_daemon.media.source import Tags

REFERENCE = 23 * 3600 * 96000  # over 32 bits
IXML = """<?xml version="1.0" encoding="UTF-8"?>
<BWFXML><SCENE>12Å</SCENE><TAKE>3</TAKE><FILE_UID>abc</FILE_UID>
<SPEED><TIMECODE_RATE>25/1</TIMECODE_RATE><TIMECODE_FLAG>NDF</TIMECODE_FLAG>
<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>{}</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>
<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>{}</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO></SPEED>
<TRACK_LIST><TRACK_COUNT>2</TRACK_COUNT>
<TRACK><CHANNEL_INDEX>1</CHANNEL_INDEX><NAME>Boom</NAME></TRACK>
<TRACK><CHANNEL_INDEX>2</CHANNEL_INDEX><NAME>Lav</NAME></TRACK></TRACK_LIST></BWFXML>
""".format(*divmod(REFERENCE, 1 << 32))
BEXT = b"sSCENE=12A".ljust(256, b"\0") + b"Recorder".ljust(82, b"\0") + struct.pack("<Q", REFERENCE)


def recording(path, ixml=IXML, bext=BEXT, codec="utf-8"):
    """As from a field recorder: two microphones at 96 kHz, with the metadata after the samples."""
    data = write(path, noise(2, 3 * 96000), 96000, "PCM_24").read_bytes()
    for name, body in (
        (b"bext", bext and bext.ljust(602, b"\0") + b"A=PCM\r\n"),
        (b"iXML", ixml.encode(codec)),
    ):
        if body:
            data += name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    return path


@pytest.mark.parametrize("bext", [BEXT, b""])
def test_the_time_reference_moves_and_the_ixml_stays(tmp_path, bext):
    path = recording(tmp_path / "in.wav", bext=bext)
    result = separate(path, start="23:00:01:05", handles=0.2, seed=7, negative="rain")
    for stem in result.stems:
        info = WavInfoReader(stem.path)
        assert info.bext.time_reference == REFERENCE + 96000
        assert (info.ixml.scene, info.ixml.take) == ("12Å", "3")
        assert [track.name for track in info.ixml.track_list] == ["Boom", "Lav"]
        text = info.ixml.parsed.findtext
        high, low = (
            int(text(f".//TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_{half}")) for half in ("HI", "LO")
        )
        assert (high << 32) + low == REFERENCE + 96000
        assert text("FILE_UID") is None
        fields = [text(f"MMSEP/{tag}") for tag in ("ROLE", "QUERY", "NEGATIVE", "MODEL", "SEED")]
        assert fields == [stem.role, "dog", "rain", "test", "7"]
        if bext:
            assert (info.bext.description, info.bext.originator) == ("sSCENE=12A", "Recorder")
            assert info.bext.coding_history.startswith("A=PCM\r\nA=PCM,F=96000,W=32,T=mmsep")


def test_a_stem_of_a_stem_adds_up_its_offsets(tmp_path):
    first = separate(recording(tmp_path / "in.wav"), start=1.0)
    second = separate(Path(first.stems[1].path), queries=("cat",), start=0.5)
    info = WavInfoReader(second.stems[0].path)
    assert info.bext.time_reference == REFERENCE + 144000
    assert [query.text for query in info.ixml.parsed.findall("MMSEP/QUERY")] == ["cat"]


def test_ixml_that_is_not_well_formed_is_kept_too(tmp_path):
    result = separate(recording(tmp_path / "in.wav", IXML.replace("12Å", "Tom & Jerry")))
    assert b"<SCENE>Tom & Jerry</SCENE>" in Path(result.stems[0].path).read_bytes()


@pytest.mark.parametrize("codec", ["UTF-16", "UTF-16BE", "ISO-8859-1"])
def test_ixml_in_its_other_encodings(tmp_path, codec):
    path = recording(tmp_path / "in.wav", IXML.replace("UTF-8", codec), b"", codec)
    info = WavInfoReader(separate(path, start="23:00:01:00").stems[0].path)
    assert (info.ixml.scene, info.bext.time_reference) == ("12Å", REFERENCE + 96000)
    assert info.ixml.parsed.findtext("MMSEP/QUERY") == "dog"


def test_a_timestamp_from_before_a_rate_conversion(tmp_path):
    ixml = IXML.replace("<SPEED>", "<SPEED><TIMESTAMP_SAMPLE_RATE>192000</TIMESTAMP_SAMPLE_RATE>")
    info = WavInfoReader(separate(recording(tmp_path / "in.wav", ixml, b"")).stems[0].path)
    assert info.bext.time_reference == REFERENCE // 2
    assert info.ixml.parsed.findtext("SPEED/TIMESTAMP_SAMPLE_RATE") == "96000"


def test_a_drop_frame_flag_means_nothing_at_25_fps(tmp_path):
    path = recording(tmp_path / "in.wav", IXML.replace("NDF", "DF"))
    assert separate(path, start="23:00:01:00").start_frame == 96000


def test_sync_points_stay_on_their_sound(tmp_path):
    points = "".join(
        f"<SYNC_POINT><SYNC_POINT_TYPE>{kind}</SYNC_POINT_TYPE><SYNC_POINT_LOW>{frame}"
        "</SYNC_POINT_LOW><SYNC_POINT_HIGH>0</SYNC_POINT_HIGH></SYNC_POINT>"
        for kind, frame in (("RELATIVE", 5), ("RELATIVE", 100_000), ("ABSOLUTE", 7))
    )
    points = f"<SYNC_POINT_LIST><SYNC_POINT_COUNT>3</SYNC_POINT_COUNT>{points}</SYNC_POINT_LIST>"
    path = recording(tmp_path / "in.wav", IXML.replace("<SPEED>", points + "<SPEED>"))
    ixml = WavInfoReader(separate(path, start=1.0).stems[0].path).ixml.parsed
    assert [low.text for low in ixml.iterfind(".//SYNC_POINT_LOW")] == ["4000", "7"]
    assert ixml.findtext(".//SYNC_POINT_COUNT") == "2"


def test_bw64_keeps_its_time_reference(tmp_path):
    frames, header = 4800, bwf.header(48000, 1, 1 << 31, 32, 5, Tags(), {})
    sizes = struct.pack("<QQQ", len(header) + 4 * frames - 8, 4 * frames, frames)
    source = noise(1, frames)
    (path := tmp_path / "in.wav").write_bytes(
        b"BW64" + header[4:20] + sizes + header[44:] + source.tobytes()
    )
    result = separate(path)
    assert np.abs(stems(result).sum(0) - source).max() < NULL
    assert (result.time_reference, result.warnings) == (5, ())


@pytest.mark.parametrize(("names", "sizes"), [(("Boom", "Lav"), [1, 1]), (("MixL", "MixR"), [2])])
def test_two_microphones_are_not_a_stereo_pair(tmp_path, names, sizes):
    engine = passing()
    ixml = IXML.replace("Boom", names[0]).replace("Lav", names[1])
    ixml = ixml.replace("<SPEED>", "<STEINBERG><ATTR><NAME>Mic</NAME></ATTR></STEINBERG><SPEED>")
    separate(recording(tmp_path / "in.wav", ixml), engine)
    assert [len(group) for group in engine.windows[0].groups] == sizes


@pytest.mark.parametrize(
    "query", ["../../up", 'a <b> & "c"\r\nd\x01', "犬の声" * 100, "CON", "...", "$(touch x); `y`"]
)
def test_a_query_stays_text(tmp_path, query):
    result = separate(write(tmp_path / ("é" * 120 + ".wav"), noise(1, 99)), queries=(query,))
    assert {Path(stem.path).parent for stem in result.stems} == {tmp_path / "out"}
    info = WavInfoReader(result.stems[0].path)
    assert info.ixml.parsed.findtext("MMSEP/QUERY").split() == query.replace("\x01", "").split()
    assert info.bext.coding_history.count("\n") == 1


@pytest.mark.parametrize("hard_links", [True, False])
def test_no_file_is_ever_overwritten(tmp_path, monkeypatch, hard_links):
    def as_on_exfat(*paths):
        raise OSError(errno.EPERM, "no hard links here")

    if not hard_links:
        monkeypatch.setattr(os, "link", as_on_exfat)
    path = write(tmp_path / "scene.wav", noise(1, 99))
    (tmp_path / "out").mkdir()
    mine = tmp_path / "out" / "scene.dog-barking.residual.wav"
    mine.write_text("mine")
    for _ in range(2):
        separate(path, queries=("Dog barking!",))
    assert mine.read_text() == "mine"
    takes = {f"scene.dog-barking.{role}.{n}.wav" for role in ("target", "residual") for n in (2, 3)}
    assert {file.name for file in mine.parent.iterdir()} == takes | {mine.name}


def test_queries_that_spell_alike_get_their_own_files(tmp_path):
    result = separate(write(tmp_path / "in.wav", noise(1, 99)), queries=("dog!", "dog?"))
    assert len({stem.path for stem in result.stems}) == 3


def test_nothing_has_a_final_name_until_it_is_whole(tmp_path):
    def gains(number, shape):
        assert not list((tmp_path / "out").glob("*.wav"))
        return 1 / (2 - number)

    with pytest.raises(ZeroDivisionError):
        separate(write(tmp_path / "in.wav", noise(1, 25 * 8000), 8000), MaskEngine(gains))
    assert not list((tmp_path / "out").iterdir())


def test_24_bit_stems_null_exactly(tmp_path):
    path = write(tmp_path / "in.wav", noise(1, 9001), subtype="PCM_24")
    result = separate(path, bits=24, queries=("a", "b"))
    assert soundfile.info(result.stems[0].path).subtype == "PCM_24"
    assert np.array_equal(stems(result).sum(0), read(path))
    assert Path(result.stems[0].path).stat().st_size % 2 == 0


def test_24_bit_stems_are_never_clipped(tmp_path):
    with refused("would_clip", "32 bits"):
        separate(write(tmp_path / "in.wav", noise(1, 9000, peak=3)), bits=24)
    assert not list((tmp_path / "out").iterdir())


def test_rf64_holds_what_riff_cannot(tmp_path):
    """A header for 4.4 GiB, in a sparse file with real samples at its end."""
    frames, tail = 600_000_000, noise(2, 4800)
    header = bwf.header(48000, 2, frames, 32, 5, Tags(), {"ROLE": "target"})
    with (path := tmp_path / "big.wav").open("wb") as file:
        file.write(header)
        file.seek(len(header) + (frames - 4800) * 8)
        file.write(tail.T.tobytes())
    assert (soundfile.info(path).format, soundfile.info(path).frames) == ("RF64", frames)
    assert WavInfoReader(path).data.frame_count == frames
    with av.open(str(path)) as container:
        assert container.streams.audio[0].duration == frames
    result = separate(path, start=f"{frames - 4800}smp")
    assert np.abs(stems(result).sum(0) - tail).max() < NULL
    assert result.time_reference == 5 + frames - 4800
    assert soundfile.info(result.stems[0].path).format == "WAV"
