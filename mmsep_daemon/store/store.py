"""Changes to a home's models. A reader sees each file and record whole, or not at all."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
from filelock import FileLock, Timeout

from mmsep_daemon.engines.published import Source
from mmsep_daemon.engines.records import Choices, Record, Shelf
from mmsep_daemon.store.candidate import Candidate, Sums
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home

SPARE_BYTES = 50_000_000  # so that the records and the daemon's log can still be written


class Store(Shelf):
    @classmethod
    def create(cls, home: Home) -> "Store":
        home.create()
        store = cls(home.models)
        for folder in (store.files, store.downloads, store.records_folder):
            folder.mkdir(parents=True, exist_ok=True)
        return store

    @property
    def downloads(self) -> Path:
        """Holds unfinished downloads, and files that were fetched by other means."""
        return self.path / "downloads"

    def draft(self, source: Source) -> Path:
        return self.downloads / f"{source.name}.part"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held for any change to files or records."""
        lock = FileLock(self.path / "files.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            print('Waiting for another "mmsep models" command to finish.', file=sys.stderr)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def choosing(self) -> Iterator[dict[str, str]]:
        """The choices, to be changed in place. They have their own lock, so no download delays."""
        with FileLock(self.path / "chosen.lock"):
            choices = self.choices()
            yield choices
            with _replacing(self.choices_file) as file:
                file.write(msgspec.json.encode(Choices(models=choices)))

    def save(self, name: str, record: Record) -> None:
        with _replacing(self.record_file(name)) as file:
            file.write(msgspec.json.encode(record))

    def keep(self, candidate: Candidate, published: bool, move: bool = False) -> str:
        """Installs a copy of the file, or the file itself. Returns its name among `files`."""
        name = candidate.stored_name(published)
        if move and candidate.text is None and not candidate.path.is_symlink():
            candidate.path.replace(self.files / name)
            return name
        with _replacing(self.files / name) as file:
            if candidate.text is not None:
                file.write(candidate.text)
            else:
                with candidate.path.open("rb") as original:
                    shutil.copyfileobj(original, file, 1 << 20)
        if move:
            candidate.path.unlink()
        return name

    def holds(self, name: str) -> bool:
        """Whether the file is there, and is as it was when it was installed."""
        path = self.files / name
        return path.is_file() and Sums(path).sha256.startswith(name.rpartition("-")[2])

    def companion(self, part: str, published: bool) -> str | None:
        """The newest sound file for the part, the published one before any other."""
        for pattern in (f"{part}-published-*", f"{part}-*")[: 1 if published else 2]:
            for path in sorted(self.files.glob(pattern), key=os.path.getmtime, reverse=True):
                if self.holds(path.name):
                    return path.name
        return None

    def sweep(self, parts: Collection[str]) -> int:
        """Deletes the files for these parts that no model uses. Returns the bytes freed."""
        records = self.records().values()
        if None in records:  # What that model uses is unknown.
            return 0
        used = {name for record in records if record for name in record.files.values()}
        unused = (path for part in parts for path in self.files.glob(f"{part}-*"))
        return delete([path for path in unused if path.name not in used])

    def check_space(self, needed: int) -> None:
        if needed and (free := shutil.disk_usage(self.files).free) < needed + SPARE_BYTES:
            raise MmsepError(
                Code.OVER_LIMIT,
                f"This needs {size_text(needed + SPARE_BYTES)} in {self.path}, which has "
                f"{size_text(free)} free. Make room, or move MMSEP_HOME to another disk.",
            )


def with_files(record: Record, files: Mapping[str, str]) -> Record:
    return msgspec.structs.replace(record, files={**record.files, **files})


def delete(paths: Collection[Path]) -> int:
    """Returns the bytes freed."""
    freed = sum(path.lstat().st_size for path in paths)
    for path in paths:
        path.unlink()
    return freed


def size_text(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """One writer holds each folder's lock, so one draft serves, and a crash leaves no more."""
    draft = path.with_name(".draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
