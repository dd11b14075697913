"""The parsers that this project wrote. `MMSEP_FUZZ=200` runs 200 times as many examples."""

import io
import struct
from fractions import Fraction
from typing import get_args
from xml.etree import ElementTree

import msgpack
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsep_daemon.media import bwf, extents, ixml
from mmsep_daemon.media.source import Tags
from mmsep_daemon.media.speakers import speakers
from mmsep_daemon.pipeline.region import position
from mmsep_protocol import framing, messages
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.times import parse_fps, parse_offset
from sounds import ROUNDS

fuzz = settings(max_examples=60 * ROUNDS)


def joined(*parts, size=8):
    empty = parts[0][:0]
    return st.lists(st.sampled_from(parts), max_size=size).map(empty.join)


NUMBERS = ("0", "00", "1", "01", "23", "29", "30", "59", "60", "1001", "9" * 30, "9" * 5000, "٣")
TIMES = (
    joined(*NUMBERS, *":::;.,/-+ \n", "s", "smp", "e", "²", "\N{MINUS SIGN}")
    | st.from_regex(r"[0-9]{2}:[0-6][0-9]:[0-6][0-9][:;][0-3][0-9]", fullmatch=True)
    | st.floats()
    | st.integers()
)
RATES = st.none() | joined(*NUMBERS, *"./, ", "97", size=3)


@fuzz
@given(TIMES, RATES, st.none() | st.integers(0, 2**64 - 1), st.booleans())
def test_any_time_is_a_frame_or_a_refusal(time, fps, reference, drop):
    tags = Tags(0, reference, Fraction(30000, 1001), drop)
    for read in (
        lambda: position(time, 48000, tags, fps) >= 0,
        lambda: parse_offset(time)[0] in (1, -1),
        lambda: 0.999 < parse_fps(fps or "") <= 1000,
    ):
        try:
            assert read()
        except MmsepError as error:
            assert error.code == "bad_region"


SCALARS = (
    st.sampled_from([None, True, 0, 1, -1, 0.5, 8000, 2**64 - 1, "", "a", "file", "samples", b"a"])
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from([msgpack.ExtType(1, b"a"), msgpack.Timestamp(1)])
)
KEYS = st.sampled_from(["kind", "path", "rate", "channels", "frames", "offset", "start", b"a", 1])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner), max_leaves=4
)
NEEDED = {"audio": {"kind": "file", "path": "/a"}, "job": "a", "offset": 0, "credit": 1}


@st.composite
def headers(draw):
    kind = draw(st.sampled_from(get_args(messages.Request)))
    names = kind.__struct_fields__
    fields = {"v": 1, "type": kind.__struct_config__.tag}
    fields |= {name: value for name, value in NEEDED.items() if name in names}
    fields |= draw(st.dictionaries(st.sampled_from([*names, "type"]), VALUES, max_size=2))
    header = bytearray(msgpack.packb(fields))
    for place, byte in draw(
        st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=1)
    ):
        header[place % len(header)] = byte
    return bytes(header)


@fuzz
@given(headers() | st.binary())
def test_any_message_survives_a_round_trip_or_is_refused(header):
    assert 0 <= framing.request_id(header) <= 2**53
    try:
        request = framing.decode_request(header)
    except MmsepError as error:
        assert error.code in ("bad_message", "version_mismatch")
    else:
        assert repr(framing.decode_request(framing.encode(request))) == repr(request)


LEAVES = (
    "TIMECODE_RATE", "TIMECODE_FLAG", "TIMESTAMP_SAMPLE_RATE", "NAME", "FILE_UID",
    "TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI", "TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO",
    "SYNC_POINT_TYPE", "SYNC_POINT_LOW", "SYNC_POINT_HIGH",
)  # fmt: skip
TEXTS = st.sampled_from(
    [*NUMBERS, "", "48000", "25/1", "1/0", "DF", "RELATIVE", "-1", "&amp;", "犬"]
)
ELEMENTS = st.lists(st.tuples(st.sampled_from(LEAVES), TEXTS), max_size=4).map(
    lambda leaves: "".join(f"<{tag}>{text}</{tag}>" for tag, text in leaves)
)
GROUPS = st.sampled_from(["SPEED", "TRACK_LIST", "SYNC_POINT", "LOUDNESS", "MMSEP"])
IXML = st.builds(
    lambda groups, codec: (
        f'<?xml version="1.0" encoding="{codec}"?><BWFXML>'
        + "".join(f"<{tag}>{inner}</{tag}>" for tag, inner in groups)
        + "</BWFXML>"
    ).encode(codec, "xmlcharrefreplace"),
    st.lists(st.tuples(GROUPS, ELEMENTS), max_size=4),
    st.sampled_from(["UTF-8", "UTF-16", "ISO-8859-1"]),
)


@fuzz
@given(IXML, st.integers(0, 2**40), st.text())
def test_ixml_that_is_well_formed_stays_so(text, start, query):
    stem = ixml.for_stem(ixml.narrow(text), 48000, 24, start, start, {"QUERY": query})
    found = ElementTree.fromstring(stem).findall("MMSEP")[-1].findtext("QUERY")
    assert [c for c in found if c.isalnum()] == [c for c in query if c.isalnum()]


CHUNKS = st.tuples(
    st.sampled_from([b"fmt ", b"bext", b"iXML", b"ds64", b"data", b"JUNK", bytes(4)]),
    st.binary(max_size=40)
    | IXML
    | st.tuples(IXML, st.integers(0, 200)).map(lambda p: p[0][: p[1]]),
    st.none() | st.sampled_from([0, 1, 2**32 - 1]) | st.integers(0, 2**32 - 1),
)


@fuzz
@given(st.sampled_from([b"RIFF", b"RF64"]), st.lists(CHUNKS, max_size=5))
def test_any_chunks_give_a_stem_that_opens_and_reads_back(kind, chunks):
    data = kind + b"\0\0\0\0WAVE"
    for name, body, lie in chunks:
        data += name + struct.pack("<I", len(body) if lie is None else lie) + body
    tags, _ = bwf.read_tags(io.BytesIO(data))
    assert len(speakers(tags, 2)) <= 2
    stem = io.BytesIO(bwf.header(48000, 2, 10, 32, 7, tags, {"ROLE": "target"}) + bytes(80))
    assert soundfile.info(stem).frames == 10
    again, excess = bwf.read_tags(stem)
    assert (again.time_reference, again.speaker_mask, excess) == (7, tags.speaker_mask, 0)


MARKS = (b"FORM", b".snd", b"riff", b"caff", b"\x1a\x45\xdf\xa3", b"OggS\0", extents.MXF_PARTITION)


@fuzz
@given(
    st.sampled_from(MARKS),
    joined(
        *MARKS, extents.MATROSKA_SEGMENT, b"data", b"\0", b"\1", b"\x7f" * 8, b"\xff" * 8, size=30
    ),
)
def test_any_container_has_an_extent(tmp_path_factory, mark, rest):
    (path := tmp_path_factory.getbasetemp() / "extent").write_bytes(mark + rest)
    with path.open("rb") as file:
        assert not (extents.is_cut_short(file) and extents.mxf_has_index(file))
