"""The chunks of a Broadcast WAV file (EBU Tech 3285) and of RF64 (EBU Tech 3306)."""

import json
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from mmsep_daemon.media import ixml
from mmsep_daemon.media.source import Tags
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.times import parse_fps

MAX_RIFF_BYTES = 0xFFFF_FFFF
MAX_CHUNKS = 1000
MAX_CHUNK_BYTES = 1 << 24
CHUNK_NAME = re.compile(rb"[ -~]{4}")
APPENDED_TAGS = (b"ID3", b"TAG", b"APET")  # which taggers add to any file
SEE_DS64 = 0xFFFF_FFFF
PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
SUBFORMAT_TAIL = bytes.fromhex("000000001000800000aa00389b71")
# Description, originator, its reference, date and time, time reference, version, and then the
# UMID and loudness figures, which would be untrue of a stem. The coding history follows.
BEXT = struct.Struct("<256s32s32s18sQH254x")


def read_tags(file: BinaryIO) -> tuple[Tags, int]:
    """The tags of a WAV file, and its bytes beyond what the header states: under 0 if cut."""
    chunks, excess = _read_chunks(file)
    fmt, bext, text = (chunks.get(name, b"") for name in (b"fmt ", b"bext", b"iXML"))
    rate = int.from_bytes(fmt[4:8], "little")
    extensible = int.from_bytes(fmt[:2], "little") == EXTENSIBLE
    mask = int.from_bytes(fmt[20:24], "little") if extensible else 0
    text = ixml.narrow(text)
    bext = bext and bext.ljust(BEXT.size, b"\0")
    fps = None
    with suppress(MmsepError):
        fps = parse_fps(ixml.value(text, "TIMECODE_RATE"))
    reference = BEXT.unpack_from(bext)[4] if bext else ixml.timestamp(text, rate)
    flagged = ixml.value(text, "TIMECODE_FLAG").upper() == "DF"
    drop_frame = flagged and (fps is None or round(fps) % 30 == 0)  # It may be left on at 25.
    return Tags(mask, reference, fps, drop_frame, bext, text), excess


def _read_chunks(file: BinaryIO) -> tuple[dict[bytes, bytes], int]:
    chunks: dict[bytes, bytes] = {}
    length = file.seek(0, 2)
    file.seek(0)
    if file.read(4) not in (b"RIFF", b"RF64", b"BW64"):
        return chunks, 0
    position, past_samples = 12, False
    for _ in range(MAX_CHUNKS):
        if position + 8 > length:
            break
        file.seek(position)
        name, size = struct.unpack("<4sI", file.read(8))
        if past_samples and not (CHUNK_NAME.fullmatch(name) and size <= length):
            return chunks, 0 if name.startswith(APPENDED_TAGS) else length - position
        if name == b"data":
            past_samples = True
            if size == SEE_DS64:  # With no ds64, it was written to a pipe and runs to the end.
                size = (
                    int.from_bytes(chunks.get(b"ds64", b"")[8:16], "little")
                    or length - position - 8
                )
            if position + 8 + size > length:
                return chunks, length - position - 8 - size
        elif name in (b"ds64", b"fmt ", b"bext", b"iXML") and size <= MAX_CHUNK_BYTES:
            chunks.setdefault(name, file.read(size))
        position += 8 + size
        file.seek(min(position, length))
        if size % 2 and file.read(1) == b"\0":  # Some writers leave the pad byte out.
            position += 1
    return chunks, 0


def header(
    rate: int,
    channels: int,
    frames: int,
    bits: int,
    time_reference: int,
    source: Tags,
    about: Mapping[str, str],
) -> bytes:
    """Everything that stands before a stem's first sample."""
    frame_bytes = channels * bits // 8
    data_bytes = frames * frame_bytes
    coding = FLOAT if bits == 32 else PCM
    shape = struct.pack("<HIIHH", channels, rate, rate * frame_bytes, frame_bytes, bits)
    if source.speaker_mask or channels > 2:
        extension = struct.pack("<HHIH", 22, bits, source.speaker_mask, coding) + SUBFORMAT_TAIL
        fmt = struct.pack("<H", EXTENSIBLE) + shape + extension
    else:
        fmt = struct.pack("<H", coding) + shape + (b"\0\0" if coding == FLOAT else b"")
    history = f"A=PCM,F={rate},W={bits},T=mmsep {json.dumps(about, separators=(';', '='))}\r\n"
    start = (time_reference - (source.time_reference or 0)) % (1 << 64)
    text = ixml.for_stem(source.ixml, rate, bits, start, time_reference, about)
    body = b"".join(
        [
            _chunk(b"fmt ", fmt),
            _chunk(b"fact", struct.pack("<I", min(frames, SEE_DS64))),
            _chunk(b"bext", _bext(source.bext, time_reference, about, history), b"\0"),
            _chunk(b"iXML", text, b" "),
        ]
    )
    riff_bytes = 4 + len(body) + 8 + data_bytes + data_bytes % 2
    if riff_bytes < MAX_RIFF_BYTES:
        opening = struct.pack("<4sI4s", b"RIFF", riff_bytes, b"WAVE")
        return opening + body + struct.pack("<4sI", b"data", data_bytes)
    ds64 = _chunk(b"ds64", struct.pack("<QQQI", riff_bytes + 36, data_bytes, frames, 0))
    opening = struct.pack("<4sI4s", b"RF64", SEE_DS64, b"WAVE")
    return opening + ds64 + body + struct.pack("<4sI", b"data", SEE_DS64)


def _bext(source: bytes, time_reference: int, about: Mapping[str, str], history: str) -> bytes:
    """A source's own description stays, since recorders keep scene and take in it."""
    if source:
        identity = BEXT.unpack_from(source)[:4]
    else:
        description = " ".join(f"{key.lower()}={text}" for key, text in about.items())
        made = datetime.now().strftime("%Y-%m-%d%H:%M:%S")
        identity = (description.encode("ascii", "replace"), b"mmsep", b"", made.encode())
    earlier = source[BEXT.size :].partition(b"\0")[0].rstrip()
    lines = (earlier and earlier + b"\r\n") + history.encode()
    return BEXT.pack(*identity, time_reference, 1) + lines


def _chunk(name: bytes, body: bytes, filler: bytes = b"") -> bytes:
    """Text is filled to an even length inside its chunk, since readers differ on pad bytes."""
    body += filler * (len(body) % 2)
    return struct.pack("<4sI", name, len(body)) + body
