"""The folder that holds a daemon's state, and the connection file in it."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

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
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return None

    def write_connection(self, connection: Connection) -> None:
        draft = self.connection_file.with_suffix(".part")
        draft.unlink(missing_ok=True)
        with open(draft, "xb", opener=owner_only) as file:
            file.write(msgspec.json.encode(connection))
        draft.replace(self.connection_file)


def owner_only(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)
