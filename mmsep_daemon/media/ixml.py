"""iXML, edited as text: recorders write XML that parsers refuse, and all of it is to be kept."""

import re
from collections.abc import Mapping
from fractions import Fraction
from xml.sax.saxutils import escape

MAX_SYNC_POINTS = 10_000
EMPTY = (
    b'<?xml version="1.0" encoding="UTF-8"?>\n<BWFXML><IXML_VERSION>2.10</IXML_VERSION></BWFXML>'
)
_WIDE = {b"\xff\xfe": "utf-16le", b"<\0": "utf-16le", b"\xfe\xff": "utf-16be", b"\0<": "utf-16be"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def narrow(ixml: bytes) -> bytes:
    """UTF-16, which iXML allows, as UTF-8. In its other encodings the tags are ASCII already."""
    if not (codec := _WIDE.get(ixml[:2])):
        return ixml
    text = ixml.decode(codec, "replace").lstrip("\ufeff")
    return re.sub(r"(?i)\A(<\?xml[^>]*?)utf-16(le|be)?", r"\1UTF-8", text).encode()


def track_names(ixml: bytes) -> list[str]:
    """Other lists have names too, such as Nuendo's attributes."""
    tracks = ixml.partition(b"<TRACK_LIST>")[2].partition(b"</TRACK_LIST>")[0]
    return [name for name in values(tracks, "NAME") if name]


def values(ixml: bytes, tag: str) -> list[str]:
    found = re.findall(rb"<%b>([^<]*)<" % tag.encode(), ixml)
    return [value.decode(errors="replace").strip() for value in found]


def value(ixml: bytes, tag: str) -> str:
    return next(iter(values(ixml, tag)), "")


def timestamp(ixml: bytes, rate: int) -> int | None:
    """In frames at `rate`, which after a conversion is not the rate that it was counted at."""
    count = _count(
        ixml, "TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI", "TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO"
    )
    own = value(ixml, "TIMESTAMP_SAMPLE_RATE")
    if count is None or not re.fullmatch("[1-9][0-9]{3,6}", own):
        return count
    return round(Fraction(count * rate, int(own)))


def _count(ixml: bytes, high_tag: str, low_tag: str) -> int | None:
    high, low = value(ixml, high_tag), value(ixml, low_tag)
    if not re.fullmatch(r"[0-9]{0,10} [0-9]{1,10}", f"{high} {low}"):
        return None
    return (int(high or 0) << 32) + int(low)


def for_stem(
    ixml: bytes, rate: int, bits: int, start: int, time_reference: int, about: Mapping[str, str]
) -> bytes:
    """The source's iXML, made true of a stem from frame `start`, with `about` under MMSEP."""
    ixml = ixml.rstrip(b"\0 \r\n") or EMPTY
    high, low = divmod(time_reference, 1 << 32)
    ixml = _with(
        ixml,
        TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI=high,
        TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO=low,
        TIMESTAMP_SAMPLE_RATE=rate,
        BWF_TIME_REFERENCE_HIGH=high,
        BWF_TIME_REFERENCE_LOW=low,
        AUDIO_BIT_DEPTH=bits,
    )
    ixml = _move_sync_points(ixml, start)
    # These describe the source's file alone. Editors relink by FILE_UID.
    for tag in (b"FILE_UID", b"LOUDNESS", b"MMSEP"):
        before, _, rest = ixml.partition(b"<%b>" % tag)
        _, closed, after = rest.partition(b"</%b>" % tag)
        ixml = before + after if closed else ixml
    fields = "".join(f"<{k}>{escape(_NOT_XML.sub(' ', v))}</{k}>" for k, v in about.items())
    element = f"<MMSEP>{fields}</MMSEP>".encode("ascii", "xmlcharrefreplace")
    before, end, after = ixml.partition(b"</BWFXML>")
    return before + element + end + after


def _with(ixml: bytes, **numbers: int) -> bytes:
    for tag, number in numbers.items():
        ixml = re.sub(f"<{tag}>[^<]*".encode(), f"<{tag}>{number}".encode(), ixml)
    return ixml


def _move_sync_points(ixml: bytes, start: int) -> bytes:
    """A relative point, such as the slate, counts from the file's start. Earlier ones go."""
    kept, *points = ixml.split(b"<SYNC_POINT>", MAX_SYNC_POINTS)
    parts, count = [kept], 0
    for text in points:
        point, closed, after = text.partition(b"</SYNC_POINT>")
        frame = _count(point, "SYNC_POINT_HIGH", "SYNC_POINT_LOW")
        if closed and frame is not None and value(point, "SYNC_POINT_TYPE").upper() == "RELATIVE":
            if frame < start:
                parts.append(after)
                continue
            high, low = divmod(frame - start, 1 << 32)
            point = _with(point, SYNC_POINT_HIGH=high, SYNC_POINT_LOW=low)
        parts.append(b"<SYNC_POINT>" + point + closed + after)
        count += 1
    return (
        _with(b"".join(parts), SYNC_POINT_COUNT=count) if count < len(points) else b"".join(parts)
    )
