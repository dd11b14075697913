"""Whether a file was cut short, by the size that its own container states."""

import struct
from typing import BinaryIO

from mmsep_daemon.media.bwf import MAX_CHUNKS

MATROSKA_SEGMENT = bytes.fromhex("18538067")
MXF_PARTITION = bytes.fromhex("060e2b34020501010d01020101")
OGG_PAGE_BYTES = 27 + 255 + 255 * 255
OGG_LAST_PAGE = 4
UNKNOWN = 0xFFFF_FFFF  # as written to a pipe


def is_cut_short(file: BinaryIO) -> bool:
    """False for a format that states no size. `bwf` answers for WAV."""
    length = file.seek(0, 2)
    file.seek(0)
    head = file.read(256).ljust(256, b"\0")
    match head[:4]:
        case b"FORM" | b"RIFX":
            size = int.from_bytes(head[4:8])
            return size != UNKNOWN and size + 8 > length + 1  # The pad byte may be left out.
        case b".snd":
            size = int.from_bytes(head[8:12])
            return size != UNKNOWN and int.from_bytes(head[4:8]) + size > length
        case b"riff":  # Wave64, which is padded to eight bytes
            return length + 8 <= int.from_bytes(head[16:24], "little") < 1 << 62
        case b"RIFF" if head[8:12] == b"AVI ":
            return length < int.from_bytes(head[4:8], "little") < UNKNOWN
        case b"\x06\x0e\x2b\x34":
            return _mxf_partition(file, 0)[0] >= length
        case b"caff":
            return _caf_end(file, length) > length
        case b"\x1a\x45\xdf\xa3":
            return _matroska_end(head) > length
        case b"OggS":
            file.seek(max(0, length - OGG_PAGE_BYTES))
            return not _ends_ogg(file.read())
    return False


def mxf_has_index(file: BinaryIO) -> bool:
    """True only of a whole file."""
    footer, indexed = _mxf_partition(file, 0)
    return 0 < footer < file.seek(0, 2) and (indexed or _mxf_partition(file, footer)[1])


def _mxf_partition(file: BinaryIO, position: int) -> tuple[int, bool]:
    """Where the footer is, or 0, and whether this partition holds an index (SMPTE 377)."""
    file.seek(position)
    pack = file.read(256).ljust(256, b"\0")
    start = 17 + (pack[16] - 0x80 if pack[16] > 0x80 else 0)  # after the key and its BER length
    footer, index_bytes = struct.unpack_from(">24xQ8xQ", pack, start)
    return (footer, index_bytes > 0) if pack.startswith(MXF_PARTITION) else (0, False)


def _caf_end(file: BinaryIO, length: int) -> int:
    position = 8
    for _ in range(MAX_CHUNKS):
        if position + 12 > length:
            break
        file.seek(position)
        name, size = struct.unpack(">4sq", file.read(12))
        position += 12 + max(0, size)
        if name == b"data":
            break
    return position


def _matroska_end(head: bytes) -> int:
    """The size is of variable width, marked by its first set bit. All ones is a live stream."""
    start = head.find(MATROSKA_SEGMENT, 0, 240) + 4
    width = 9 - head[start].bit_length()
    all_ones = (1 << 7 * width) - 1
    size = int.from_bytes(head[start : start + width]) & all_ones
    return 0 if start < 4 or size == all_ones else start + width + size


def _ends_ogg(tail: bytes) -> bool:
    page = tail[tail.rfind(b"OggS\0") :].ljust(27, b"\0")
    return bool(page[5] & OGG_LAST_PAGE) and 27 + page[26] + sum(page[27:][: page[26]]) <= len(page)
