"""Picture features, kept on disk by content, and what is remembered of the files they came from."""

import sqlite3
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Generic, TypeVar

import safetensors.torch
from torch import Tensor

from mmsep_daemon.media.picture.files import Identity
from mmsep_daemon.media.picture.pixels import Crop, Shape
from mmsep_daemon.media.picture.reader import Facts

FORMAT = 1
MAX_FILES = 4096
MAX_DIGESTS = 250_000  # two hours of picture at 33 frames a second
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE features (key BLOB PRIMARY KEY, used INTEGER, checksum INTEGER, data BLOB);
    CREATE INDEX by_use ON features (used);
    PRAGMA user_version = {FORMAT};
"""

K = TypeVar("K")
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Forgets what was least recently used."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.Lock()  # Each job decodes ahead on a thread of its own.

    def get(self, key: K) -> V | None:
        with self._lock:
            if key in self._known:
                self._known.move_to_end(key)
            return self._known.get(key)

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._known[key] = value
            if len(self._known) > self._size:
                self._known.popitem(last=False)
        return value


class FeatureCache:
    """One SQLite file. It only ever saves work: whatever goes wrong with it, the job goes on."""

    def __init__(self, path: Path, limit_bytes: int = 2 << 30) -> None:
        self._path, self._limit = path, limit_bytes
        self.facts: Memo[Identity, Facts] = Memo(MAX_FILES)
        self.bars: Memo[Identity, Crop] = Memo(MAX_FILES)
        self.digests: Memo[tuple[Identity, Crop | None, Shape, float], bytes] = Memo(MAX_DIGESTS)

    def load(self, keys: Iterable[bytes]) -> dict[bytes, Tensor]:
        """Those that are there and whole."""
        found = {}

        def read(store: sqlite3.Connection) -> None:
            query = "SELECT checksum, CAST(data AS BLOB) FROM features WHERE key = ?"
            for key in keys:
                for checksum, data in store.execute(query, (key,)):
                    if data and checksum == zlib.crc32(data, zlib.crc32(key)):
                        found[key] = safetensors.torch.load(data)["features"]
            now = time.time_ns()
            store.executemany(
                "UPDATE features SET used = ? WHERE key = ?", ((now, k) for k in found)
            )

        self._use(read)
        return found

    def save(self, features: Mapping[bytes, Tensor]) -> None:
        def write(store: sqlite3.Connection) -> None:
            for key, tensor in features.items():
                if tensor.isfinite().all():  # An overflow must not outlive its job.
                    data = safetensors.torch.save({"features": tensor.contiguous()})
                    row = key, time.time_ns(), zlib.crc32(data, zlib.crc32(key)), data
                    store.execute("REPLACE INTO features VALUES (?, ?, ?, ?)", row)
            oldest = "DELETE FROM features WHERE key = (SELECT key FROM features ORDER BY used)"
            while _bytes_used(store) > self._limit and store.execute(oldest).rowcount:
                pass

        self._use(write)

    def _use(self, work: Callable[[sqlite3.Connection], None]) -> None:
        """In one transaction. A store that is damaged, or of another format, is started afresh."""
        with suppress(OSError):
            try:
                self._path.touch(0o600)
                with closing(sqlite3.connect(self._path, timeout=1)) as store, store:
                    store.execute("PRAGMA synchronous = OFF")  # Entries have checksums.
                    if _pragma(store, "user_version") == 0:
                        store.executescript(_SCHEMA)
                    if _pragma(store, "user_version") == FORMAT:
                        return work(store)
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGE:
                    return
            self._path.unlink()


def _pragma(store: sqlite3.Connection, name: str) -> int:
    return int(store.execute(f"PRAGMA {name}").fetchone()[0])


def _bytes_used(store: sqlite3.Connection) -> int:
    pages = _pragma(store, "page_count") - _pragma(store, "freelist_count")
    return pages * _pragma(store, "page_size")
