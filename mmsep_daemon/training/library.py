"""The labelled clips that the built-in models train on, and which of them validate."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmsep_daemon.engines.builtin.bands import RATE
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.tables import Row, locate, read_lines, read_rows

NEEDED = ("path", "label", "family")
COLUMNS = (*NEEDED, "group", "source_rate", "split")
VALIDATION_SHARE = 16  # one group in this many
FEWEST_GROUPS_TO_VALIDATE = 10


@dataclass(frozen=True)
class Clip:
    path: Path
    label: str
    family: str
    group: str
    source_rate: int


def read_clips(folders: Sequence[Path]) -> list[Clip]:
    """The `train` rows of each folder's `manifest.tsv`. No other split is ever opened."""
    clips = []
    for folder in folders:
        manifest = folder / "manifest.tsv"
        rows = (
            read_rows(manifest, read_lines(manifest), COLUMNS, set(NEEDED).issubset)
            if manifest.is_file()
            else None
        )
        if rows is None:
            raise MmsepError(
                Code.BAD_REQUEST,
                f"{manifest} cannot be read. Save the library's list there, under a row that names "
                "the columns path, label and family.",
            )
        for row in rows:
            try:
                row.check()
                if row.cells["split"].lower() in ("", "train"):
                    clips.append(_clip(row, folder))
            except MmsepError as error:
                raise MmsepError(error.code, f"Row {row.number} of {manifest}: {error}") from None
    return clips


def _clip(row: Row, folder: Path) -> Clip:
    path, label, family, group, rate, _ = (row.cells[column] for column in COLUMNS)
    if not (path and label and family) or (rate and not (rate.isdecimal() and int(rate) >= 1000)):
        raise MmsepError(
            Code.BAD_REQUEST,
            "It needs a path, a label and a family. Any source_rate must be in whole hertz.",
        )
    file = locate(folder, path)
    return Clip(file, label.lower(), family.lower(), group or str(file), int(rate or _rate(file)))


def _rate(path: Path) -> int:
    import soundfile

    try:
        return int(soundfile.info(path).samplerate)
    except soundfile.LibsndfileError:
        return RATE  # It is named and skipped when it is decoded.


def validation_groups(clips: Sequence[Clip], fewest: int = FEWEST_GROUPS_TO_VALIDATE) -> set[str]:
    """Some groups of each label that can spare them, chosen by a hash of their names."""
    groups = defaultdict(set)
    for clip in clips:
        groups[clip.label].add(clip.group)
    chosen = set()
    for names in groups.values():
        if len(names) >= fewest:
            ranked = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
            chosen.update(ranked[: max(1, len(ranked) // VALIDATION_SHARE)])
    return chosen
