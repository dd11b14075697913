"""What a home remembers of its jobs. The daemon writes it; `mmsep jobs` needs none to read it."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from mmsep_protocol.errors import Code
from mmsep_protocol.home import Home, write_private
from mmsep_protocol.messages import JobInfo

CUT_OFF = "The job was cut off: the daemon was killed, or the machine shut down. Run it again."


class Record(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    asked_ns: int
    info: JobInfo
    output: str | None
    bits: int
    header_bytes: tuple[int, ...] = ()
    stamps: tuple[tuple[int, ...] | None, ...] = ()  # of the finished stems
    cleared: bool = False  # whether the job's drafts are known to be gone

    def path(self, home: Home) -> Path:
        return home.jobs / f"{self.info.job}.json"

    def save(self, home: Home) -> None:
        write_private(self.path(home), msgspec.json.encode(self))


def left_behind(home: Home) -> list[Record]:
    """The jobs of daemons that have ended, oldest first. One that had not ended was cut off.

    A record that is damaged, or in a later format, is passed over.
    """
    records = []
    for path in home.jobs.glob("*.json"):
        with suppress(OSError, ValueError, msgspec.DecodeError):
            record = msgspec.json.decode(path.read_bytes(), type=Record)
            if record.info.state in ("uploading", "queued", "running"):
                record.info = replace(
                    record.info, state="failed", error=CUT_OFF, code=Code.DAEMON_UNAVAILABLE
                )
            if record.info.job == path.stem:
                records.append(record)
    return sorted(records, key=lambda record: record.asked_ns)
