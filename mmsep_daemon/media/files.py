"""Checks on paths, and the names of unfinished stems. Light enough for the service to import."""

import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from mmsep_protocol.errors import Code, MmsepError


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
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError:
        raise unwritable(folder, "it is a file") from None
    except OSError as error:
        raise unwritable(folder, error.strerror) from None


def unwritable(folder: Path, cause: str | None) -> MmsepError:
    return MmsepError(
        Code.UNWRITABLE_OUTPUT,
        f"Stems cannot be written in {folder}: {cause}. Choose another output folder.",
    )


def draft_path(folder: Path, job: str, index: int) -> Path:
    """Where a stem grows until it is whole."""
    return folder / f".mmsep-{job}-{index}.part"


def remove_drafts(folder: Path, job: str) -> None:
    """Searches the folder, for a job whose worker may have died before it listed its stems."""
    with suppress(OSError):  # The folder may have gone, or be read-only by now.
        for draft in list(folder.glob(f".mmsep-{job}-*.part")):
            draft.unlink()


def identity(path: Path) -> tuple[int, int] | None:
    """Changes when the file is written to."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
