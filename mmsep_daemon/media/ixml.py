"""iXML, edited as text: recorders write XML that parsers refuse, and all of it is to be kept."""

import re
from collections.abc import Mapping
from xml.sax.saxutils import escape

EMPTY = (
    b'<?xml version="1.0" encoding="UTF-8"?>\n<BWFXML><IXML_VERSION>2.10</IXML_VERSION></BWFXML>'
)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def values(ixml: bytes, tag: str) -> list[str]:
    found = re.findall(rb"<%b>([^<]*)<" % tag.encode(), ixml)
    return [value.decode(errors="replace").strip() for value in found]


def value(ixml: bytes, tag: str) -> str:
    return next(iter(values(ixml, tag)), "")


def timestamp(ixml: bytes) -> int | None:
    high, low = (value(ixml, f"TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_{half}") for half in ("HI", "LO"))
    if not re.fullmatch(r"[0-9]{0,10} [0-9]{1,10}", f"{high} {low}"):
        return None
    return (int(high or 0) << 32) + int(low)


def for_stem(ixml: bytes, time_reference: int, bits: int, about: Mapping[str, str]) -> bytes:
    """The source's iXML with the stem's own stamp and depth, and `about` in an MMSEP element."""
    ixml = ixml.rstrip(b"\0 \r\n") or EMPTY
    high, low = divmod(time_reference, 1 << 32)
    for tag, number in {
        b"TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI": high,
        b"TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO": low,
        b"BWF_TIME_REFERENCE_HIGH": high,
        b"BWF_TIME_REFERENCE_LOW": low,
        b"AUDIO_BIT_DEPTH": bits,
    }.items():
        ixml = re.sub(rb"<%b>[^<]*" % tag, b"<%b>%d" % (tag, number), ixml)
    # These describe the source's file alone. Editors relink by FILE_UID.
    for tag in (b"FILE_UID", b"LOUDNESS", b"MMSEP"):
        before, _, rest = ixml.partition(b"<%b>" % tag)
        _, closed, after = rest.partition(b"</%b>" % tag)
        ixml = before + after if closed else ixml
    fields = "".join(f"<{k}>{escape(_NOT_XML.sub(' ', v))}</{k}>" for k, v in about.items())
    element = f"<MMSEP>{fields}</MMSEP>".encode("ascii", "xmlcharrefreplace")
    before, end, after = ixml.partition(b"</BWFXML>")
    return before + element + end + after
