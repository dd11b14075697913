"""The folder that holds a daemon's state, and the connection file in it."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

WINDOWS_TRIES = 100
ALREADY_RUNNING = 3
"""The exit status of a daemon that finds another one in its home."""


class Connection(msgspec.Struct, frozen=True):
    """Where the daemon listens, and the Z85 CURVE keys that it lets in."""

    v: int
    pid: int
    endpoint: str
    server_public: str
    client_public: str
    client_secret: str
    release: str = ""  # which the first one did not give


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        """`path`, else `MMSEP_HOME`, else the user's state folder."""
        chosen = path or os.environ.get("MMSEP_HOME") or platformdirs.user_state_dir("mmsep", False)
        return cls(Path(chosen).expanduser().absolute())

    @property
    def connection_file(self) -> Path:
        return self.path / "connection.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "daemon.lock"

    @property
    def log_file(self) -> Path:
        return self.path / "daemon.log"

    @property
    def spool(self) -> Path:
        return self.path / "mmsep-spool"

    @property
    def jobs(self) -> Path:
        return self.path / "mmsep-jobs"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def feature_cache(self) -> Path:
        return self.path / "picture-features.db"

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)

    def read_connection(self) -> Connection | None:
        """None where no daemon has left a whole file. A killed daemon leaves a stale one."""
        try:
            return msgspec.json.decode(self.connection_file.read_bytes(), type=Connection)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def write_connection(self, connection: Connection) -> None:
        write_private(self.connection_file, msgspec.json.encode(connection))

    def remove_connection(self) -> None:
        with suppress(OSError):  # Clients take a stale one in their stride.
            self.connection_file.unlink()


def write_private(path: Path, data: bytes) -> None:
    """For its owner alone. A reader finds the old file or the new one, and never a part."""
    draft = path.with_name(f"{path.name}.part")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=owner_only) as file:
        file.write(data)
    patiently(lambda: draft.replace(path))


def patiently(change: Callable[[], object]) -> None:
    """Windows will not rename or remove a file while a reader or a virus scanner has it open."""
    for _ in range(WINDOWS_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.02)
    change()


def owner_only(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)
