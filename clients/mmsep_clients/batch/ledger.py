"""The record, in an output folder, of the cues that are done there.

A job writes into a hidden folder of its own, its stage. The names that its stems will take are
noted there before any is moved out. So whoever is killed, and whenever, a stem in the output folder
is one that the record knows, and no cue's stems appear twice.
"""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from mmsep_clients.batch.plan import digest
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Result

FOLDER = ".mmsep-batch"
FORMAT = 1
NOTE = "note.json"

Name = Annotated[str, msgspec.Meta(pattern=r"\A[^/\\\x00]*\Z")]


class Kept(msgspec.Struct):
    made: Name  # in the stage
    sha256: str
    name: Name = ""  # in the output folder


class Note(msgspec.Struct):
    key: Name
    job: str
    result: Result | None = None
    stems: tuple[Kept, ...] = ()
    format: int = FORMAT


class _Versioned(msgspec.Struct):
    format: int


class Ledger:
    def __init__(self, output: Path) -> None:
        self._output = output
        self._done, self._stages = output / FOLDER / "done", output / FOLDER / "stages"

    @classmethod
    @contextmanager
    def open(cls, output: Path) -> Iterator["Ledger"]:
        """One batch at a time holds a folder's record. Leaving clears every stage."""
        ledger = cls(output)
        try:
            for folder in (ledger._done, ledger._stages):
                folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(output / FOLDER / "lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                print(f"Waiting for another batch in {output} to finish.", file=sys.stderr)
                held = lock.acquire()
            with held:
                for stage, note in ledger._notes():
                    if note.result:
                        ledger._deliver(stage, note)
                yield ledger
                for stage in ledger._stages.iterdir():
                    shutil.rmtree(stage, ignore_errors=True)
        except OSError as error:
            raise MmsepError(
                Code.UNWRITABLE_OUTPUT,
                f"The stems and their record cannot be kept in {output} ({error}). "
                "Check its permissions and free space, and run the sheet again.",
            ) from None

    def result(self, key: str) -> Result | None:
        """The cue's result, if it is done and all of its stems are as they were made."""
        note = _read(self._done / f"{key}.json")
        return (
            self._placed(note)
            if note and note.result and all(map(self._holds, note.stems))
            else None
        )

    def forget(self, key: str) -> None:
        (self._done / f"{key}.json").unlink(missing_ok=True)

    def unfinished(self) -> dict[str, tuple[Path, str]]:
        """By key, the stages and jobs that a killed batch left."""
        return {note.key: (stage, note.job) for stage, note in self._notes()}

    def new_stage(self) -> Path:
        """The daemon makes it."""
        return self._stages / secrets.token_hex(8)

    def began(self, key: str, stage: Path, job: str) -> None:
        _write(stage / NOTE, Note(key, job))

    def finished(self, key: str, stage: Path, result: Result) -> Result:
        """Moves the stems into the output folder."""
        names = [Path(str(stem.path)).name for stem in result.stems]
        stems = tuple(Kept(name, digest(stage / name)) for name in names)
        note = Note(key, result.job, result, stems)
        self._deliver(stage, note)
        return self._placed(note)

    def _notes(self) -> list[tuple[Path, Note]]:
        return [(stage, note) for stage in self._stages.iterdir() if (note := _read(stage / NOTE))]

    def _deliver(self, stage: Path, note: Note) -> None:
        """Can be cut off at any point, and called again."""
        while left := [s for s in note.stems if (stage / s.made).exists() and not self._holds(s)]:
            if any(not s.name or os.path.lexists(self._output / s.name) for s in left):
                self._choose_names(left)
                _write(stage / NOTE, note)
            for stem in left:
                _move(stage / stem.made, self._output / stem.name)
        (stage / NOTE).replace(self._done / f"{note.key}.json")
        shutil.rmtree(stage, ignore_errors=True)

    def _choose_names(self, stems: list[Kept]) -> None:
        for take in count(1):
            for stem in stems:
                stem.name = stem.made if take == 1 else f"{Path(stem.made).stem}.{take}.wav"
            if not any(os.path.lexists(self._output / stem.name) for stem in stems):
                return

    def _holds(self, stem: Kept) -> bool:
        path = self._output / stem.name
        with suppress(OSError):
            return path.is_file() and digest(path) == stem.sha256
        return False

    def _placed(self, note: Note) -> Result:
        assert note.result
        pairs = zip(note.result.stems, note.stems, strict=True)
        stems = tuple(replace(stem, path=str(self._output / kept.name)) for stem, kept in pairs)
        return replace(note.result, stems=stems)


def _move(made: Path, path: Path) -> None:
    """Leaves it where it is if the name was taken just now."""
    try:
        os.link(made, path)
    except OSError:  # or this is exFAT or a share
        if not os.path.lexists(path):
            made.rename(path)
    else:
        made.unlink()


def _read(path: Path) -> Note | None:
    """None for a note that is missing or damaged: its cue is then made again."""
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
            raise MmsepError(
                Code.VERSION_MISMATCH,
                f"{path} is from a later mmsep. Upgrade, or choose another output folder.",
            )
        note = msgspec.json.decode(data, type=Note)
    except (FileNotFoundError, NotADirectoryError, ValueError, msgspec.DecodeError):
        return None
    return note if len(note.stems) == len(note.result.stems if note.result else ()) else None


def _write(path: Path, note: Note) -> None:
    with (draft := path.with_suffix(".part")).open("wb") as file:
        file.write(msgspec.json.encode(note))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
