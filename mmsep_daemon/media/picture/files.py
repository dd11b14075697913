"""Opens a picture file with the reader that suits it, and tells one file from another."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

from mmsep_daemon.media.files import check_readable
from mmsep_daemon.media.picture.reader import Facts, Reader, unreadable
from mmsep_daemon.media.picture.still import Still
from mmsep_daemon.media.picture.video import Video
from mmsep_protocol.errors import Code, MmsepError

SAMPLES, SAMPLE_BYTES = 4, 4096


class Identity(NamedTuple):
    """Changes with the content, even where a copy keeps the size and date of what it replaces."""

    path: Path
    size: int
    modified: int
    changed: int
    inode: int
    sampled: int


def identify(path: Path) -> Identity:
    try:
        check_readable(path)
        with path.open("rb") as file:
            status, sampled = os.fstat(file.fileno()), 0
            for index in range(SAMPLES):
                file.seek(max(0, status.st_size - SAMPLE_BYTES) * index // (SAMPLES - 1))
                sampled = zlib.crc32(file.read(SAMPLE_BYTES), sampled)
    except MmsepError as error:
        code = Code.UNREADABLE_PICTURE if error.code == Code.UNREADABLE_AUDIO else error.code
        raise MmsepError(code, error.message) from None
    except OSError as error:
        raise unreadable(path, str(error.strerror)) from None
    dates = status.st_mtime_ns, status.st_ctime_ns
    return Identity(path, status.st_size, *dates, status.st_ino, sampled)


def open_picture(path: Path, known: Facts | None = None) -> Reader:
    """`path` has passed `identify`. Facts from an earlier opening spare measuring it again."""
    return Still.open(path) or Video(path, known)
