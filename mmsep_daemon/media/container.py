"""What the readers of sound and of picture both need of a file that PyAV opens."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

import av
from av.container import InputContainer

from mmsep_protocol.errors import MmsepError
from mmsep_protocol.times import Clock, Timecode, parse_fps, parse_time

Packet: TypeAlias = "av.Packet[av.AudioStream]"

# Without both lists, a playlist or a concat script under any name opens other files and URLs.
LOCAL_MEDIA_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,avi,caf,dts,dv,eac3,flac,flv,matroska,mov,mp3,"
    "mpeg,mpegts,mxf,ogg,w64,wav,wv",
}
_NOT_PICTURE = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails


def open_local(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), "r", container_options=LOCAL_MEDIA_ONLY)


def format_of(container: InputContainer) -> str:
    """The first of FFmpeg's names for it: "mov" stands for MP4 too."""
    return container.format.name.partition(",")[0]


def pictures(container: InputContainer) -> list[av.VideoStream]:
    """Cover art and chapter thumbnails are no picture."""
    return [stream for stream in container.streams.video if not stream.disposition & _NOT_PICTURE]


def read_only(container: InputContainer, *wanted: av.stream.Stream) -> None:
    """Spares reading the other streams, which may be gigabytes."""
    for stream in container.streams:
        if all(stream.index != one.index for one in wanted):
            stream.discard = av.stream.Discard.all


def read_clock(container: InputContainer) -> Clock:
    owners = (*container.streams, container)
    label = next(
        (owner.metadata["timecode"] for owner in owners if "timecode" in owner.metadata), ""
    )
    fps = None
    with suppress(MmsepError):
        fps = parse_fps(next((str(stream.guessed_rate) for stream in pictures(container)), ""))
        if isinstance(timecode := parse_time(label), Timecode):
            return Clock(fps, timecode.to_seconds(fps), timecode.drop)
    return Clock(fps)


def stated_seconds(path: Path) -> Fraction | None:
    """The length in the header, which may be a little out."""
    with suppress(av.FFmpegError), open_local(path) as container:
        return Fraction(container.duration, av.time_base) if container.duration else None
    return None
