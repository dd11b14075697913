"""The daemon's log, which is the standard error of the service and its workers."""

import logging
import os
from contextlib import suppress

from mmsep_protocol.home import Home, write_private
from mmsep_protocol.text import printable

MAX_LOG_BYTES = 1 << 20


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only an entry starts at the margin, whatever a prompt or a file's name holds."""
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def start(process: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s {process} %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def trim(home: Home) -> None:
    """Moves a full log's end to `daemon.log.1`. Several processes hold it, so it is not renamed."""
    with suppress(OSError):
        status = os.fstat(2)
        if status.st_size > MAX_LOG_BYTES and os.path.samestat(status, home.log_file.stat()):
            with home.log_file.open("rb") as file:
                file.seek(-MAX_LOG_BYTES, os.SEEK_END)
                last = file.read(MAX_LOG_BYTES)
            os.ftruncate(2, 0)
            os.lseek(2, 0, os.SEEK_SET)  # On Windows, an inherited file no longer appends.
            write_private(home.log_file.with_suffix(".log.1"), last)
