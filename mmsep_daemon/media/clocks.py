"""Whether a packet's timestamp is the exact count of the frames before it.

Where that can be shown without reading the packets, a track is entered by a seek.
"""

import struct
from fractions import Fraction
from pathlib import Path

from av.container import InputContainer

from mmsep_daemon.media.container import Packet, format_of, pictures
from mmsep_daemon.media.extents import mxf_has_index
from mmsep_daemon.media.lane import Lane

COUNTED = ("mp3", "aac")  # FFmpeg makes their timestamps, by counting as it seeks.
# MXF's sound is cut at picture frames, which at 29.97 fps hold no whole number of samples. Such a
# count is exact at multiples of this.
CYCLE_S = Fraction(1001, 100)
OGG_PAGE = struct.Struct("<4sxBqI8xB")  # mark, flags, frames so far, stream, number of segments
OGG_FIRST_PAGE = 2


def may_seek(path: Path, container: InputContainer, lane: Lane) -> bool:
    name = format_of(container)
    if name == "ogg":
        return lane.track.codec_context.name == "opus" and len(container.streams) == 1
    if name == "mxf":  # With no index, FFmpeg guesses from the bit rate and does not say so.
        with path.open("rb") as file:
            return lane.is_pcm and mxf_has_index(file)
    return name in ("mov", *COUNTED)


def exact(
    path: Path, container: InputContainer, lane: Lane, known: Packet, found: Packet, frames: int
) -> bool:
    """Whether there are truly `frames` from the start of one packet to that of the other."""
    match format_of(container):
        case "mov":
            return _indexed_frames(lane, known, found) == frames
        case "ogg":
            return _pages_are_regular(path, known.pos or 0, found.pos or 0, lane.usual)
        case "mxf":
            fps = next((stream.guessed_rate for stream in pictures(container)), None)
            seconds = Fraction(found.pts or 0) * found.time_base
            return seconds % CYCLE_S == 0 or seconds * (fps or 25) % 1 == 0
    return frames % lane.usual == 0


def _indexed_frames(lane: Lane, known: Packet, found: Packet) -> int:
    index = lane.track.index_entries
    first, end = (index.search_timestamp(p.dts or 0, any_frame=True) for p in (known, found))
    if lane.is_pcm:
        return sum(index[number].size for number in range(first, end)) * lane.usual // known.size
    return (end - first) * lane.usual


def _pages_are_regular(path: Path, first: int, last: int, packet_frames: int) -> bool:
    """Each page must advance by its packets' frames, which a gap or a chained file does not."""
    with path.open("rb", buffering=0) as file:
        position, before = first, None
        while position <= last:
            file.seek(position)
            page = file.read(OGG_PAGE.size + 255).ljust(OGG_PAGE.size, b"\0")
            mark, flags, frames, _, segments = OGG_PAGE.unpack_from(page)
            sizes = page[OGG_PAGE.size :][:segments]
            if mark != b"OggS" or flags & OGG_FIRST_PAGE:
                return False
            if packets := len(sizes) - sizes.count(255):
                if before is not None and frames - before != packets * packet_frames:
                    return False
                before = frames
            position += OGG_PAGE.size + segments + sum(sizes)
    return True
