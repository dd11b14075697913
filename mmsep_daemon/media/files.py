"""Checks on paths, and signs that a file has changed. Light enough for the service to import."""

import secrets
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmsep_protocol.errors import Code, MmsepError

SAMPLES, SAMPLE_BYTES = 4, 4096


class Stamp(NamedTuple):
    """Changes with the content, even where a copy keeps the size and date of what it replaces."""

    size: int
    modified: int
    changed: int  # which no program can set back. On Windows it is the time of creation.
    sampled: int


def check_readable(path: Path, code: Code = Code.UNREADABLE_AUDIO) -> None:
    """Refuses all but a regular file with something in it: reading a pipe could block for ever."""
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            path.open("rb").close()
    except (FileNotFoundError, NotADirectoryError):
        raise MmsepError(
            Code.FILE_NOT_FOUND,
            f"{path} does not exist. Check the name, and that its drive is mounted.",
        ) from None
    except OSError as error:
        cause = f"cannot be opened ({error.strerror}). Check its name and permissions"
    else:
        if not stat.S_ISREG(status.st_mode):
            cause = "is a folder, pipe or device. Name an audio or video file"
        elif status.st_size == 0:
            cause = "is empty. Export or copy it again"
        else:
            return
    raise MmsepError(code, f"{path} {cause}.")


def check_writable(folder: Path) -> None:
    """Makes the folder if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Not `tempfile`, which on Windows tries name after name in a folder that an ACL closes.
        (probe := folder / f".mmsep-{secrets.token_hex(8)}.probe").touch(exist_ok=False)
        probe.unlink()
    except FileExistsError:
        raise unwritable(folder, "it is a file") from None
    except OSError as error:
        raise unwritable(folder, error.strerror) from None


def unwritable(folder: Path, cause: str | None) -> MmsepError:
    return MmsepError(
        Code.UNWRITABLE_OUTPUT,
        f"Stems cannot be written in {folder}: {cause}. Choose another output folder.",
    )


def home_unwritable(error: OSError) -> MmsepError:
    return MmsepError(
        Code.UNWRITABLE_OUTPUT,
        f"mmsep's home cannot be written: {error.strerror}. "
        "Make room on its disk, or move it with MMSEP_HOME.",
    )


def stamp(path: Path) -> Stamp | None:
    """None for what is not a regular file that can be read."""
    with suppress(OSError):
        status, sampled = path.stat(), 0
        if stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                for index in range(SAMPLES):
                    file.seek(max(0, status.st_size - SAMPLE_BYTES) * index // (SAMPLES - 1))
                    sampled = zlib.crc32(file.read(SAMPLE_BYTES), sampled)
            return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, sampled)
    return None
