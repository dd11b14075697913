"""Opens a picture file with the reader that suits it, and tells one file from another."""

from pathlib import Path
from typing import NamedTuple

from mmsep_daemon.media.files import Stamp, check_readable, stamp
from mmsep_daemon.media.picture.reader import Facts, Reader, unreadable
from mmsep_daemon.media.picture.still import Still
from mmsep_daemon.media.picture.video import Video
from mmsep_protocol.errors import Code


class Identity(NamedTuple):
    path: Path
    stamp: Stamp


def identify(path: Path) -> Identity:
    check_readable(path, Code.UNREADABLE_PICTURE)
    if (found := stamp(path)) is None:
        raise unreadable(path, "it cannot be read")
    return Identity(path, found)


def open_picture(path: Path, known: Facts | None = None) -> Reader:
    """`path` has passed `identify`. Facts from an earlier opening spare measuring it again."""
    return Still.open(path) or Video(path, known)
