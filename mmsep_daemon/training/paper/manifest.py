"""The recordings that a CSV or TSV manifest lists for training."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.tables import Row, locate, read_lines, read_rows

PATHS = ("path", "file", "filename", "file_name", "audio", "video")  # the first that is filled in
CAPTIONS = (("caption", *(f"caption_{n}" for n in range(1, 6))), ("description",), ("label",))
COLUMNS = (*PATHS, *(name for kind in CAPTIONS for name in kind), "split", "group")
TRAINING = ("train", "training")

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Recording:
    path: Path
    captions: tuple[str, ...]  # none, if it has to be skipped
    group: str = ""
    video: Path | None = None  # where the picture is in a file of its own


def tidy(caption: str) -> str:
    """As the text tower reads it, so that captions which it cannot tell apart are equal."""
    return " ".join(unicodedata.normalize("NFC", caption).lower().split())


def manifest_rows(path: Path) -> list[Row] | None:
    """None for a sheet with no header that names a path and a caption."""

    def enough(names: set[str]) -> bool:
        return not names.isdisjoint(PATHS) and any(names & set(kind) for kind in CAPTIONS)

    return read_rows(path, read_lines(path), COLUMNS, enough)


def read_manifest(path: Path, warn: Warn) -> list[Recording]:
    """A file that any row puts in another split is left out, and never opened."""
    if (rows := manifest_rows(path)) is None:
        raise MmsepError(
            Code.BAD_REQUEST,
            f'{path} has no header. Add a row that names the columns "path" and "caption".',
        )
    is_split = any(row.cells["split"] for row in rows if not row.flaw)
    recordings, withheld = [], set()
    for row in rows:
        try:
            recording = _recording(path.parent, row)
        except MmsepError as error:
            warn(f"Skipped: row {row.number} of {path}. {error}")
            continue
        if is_split and row.cells["split"].lower() not in TRAINING:
            withheld.add(recording.path)
        else:
            recordings.append(recording)
    if withheld and not recordings:
        raise MmsepError(
            Code.BAD_REQUEST,
            f'No row of {path} has the split "train". Mark some, or remove that column.',
        )
    return [recording for recording in recordings if recording.path not in withheld]


def _recording(folder: Path, row: Row) -> Recording:
    def filled(names: Sequence[str]) -> list[str]:
        return [row.cells[name] for name in names if row.cells[name]]

    row.check()
    if not filled(PATHS):
        raise MmsepError(Code.BAD_REQUEST, "It names no file. Fill that cell in.")
    captions: list[str] = next(filter(None, map(filled, CAPTIONS)), [])
    video = locate(folder, row.cells["video"]) if row.cells["video"] else None
    path = locate(folder, filled(PATHS)[0])
    return Recording(path, tuple(map(tidy, captions)), row.cells["group"], video)
