"""A folder of mixtures: its rows, and the kinds of query that each can be asked."""

import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from mmsep_daemon.media.files import check_readable
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.tables import Row, locate, read_lines, read_rows
from mmsep_protocol.times import parse_time

TABLES = ("queries.tsv", "queries.csv")
COLUMNS = ("id", "task", "query", "negative", "mode", "mix", "target", "video", "onsets")
MODES = ("separate", "absent", "generate")
KINDS = ("text", "text+negative", "picture", "text+picture", "text+hits")
AUDIO_SUFFIXES = (".wav", ".flac")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm")


@dataclass(frozen=True)
class Case:
    row: int
    id: str
    task: str
    mode: str
    query: str
    negative: str
    mix: Path | None  # None for Foley
    target: Path | None  # None if the sound is absent; Foley may lack it
    video: Path | None
    onsets: tuple[float, ...] | None

    def kinds(self) -> list[str]:
        text, picture, foley = bool(self.query), bool(self.video), self.mode == "generate"
        alone = text and not (foley and (picture or self.onsets))  # Its timing would be luck.
        possible = {
            "text": alone,
            "text+negative": alone and self.negative,
            "picture": picture and not (text and self.mode == "absent"),  # What it shows may sound.
            "text+picture": text and picture,
            "text+hits": text and foley and self.onsets,
        }
        return [kind for kind in KINDS if possible[kind]]


def read_table(folder: Path) -> list[Row]:
    table = next((folder / name for name in TABLES if (folder / name).is_file()), None)
    if table is None:
        raise MmsepError(
            Code.FILE_NOT_FOUND,
            f"{folder} holds no {' or '.join(TABLES)}. Name the folder of the mixtures.",
        )
    rows = read_rows(table, read_lines(table), COLUMNS, lambda names: {"id"} < names)
    if not rows:
        raise _bad(f'{table} lists nothing. Give it the header "id, query", and a row for each.')
    return rows


def read_case(row: Row, folder: Path) -> Case:
    row.check()
    cells = row.cells
    name, mode = cells["id"], cells["mode"].lower() or "separate"
    if not name:
        raise _bad("It has no id. Fill that cell in.")
    if mode not in MODES:
        raise _bad(f'"{cells["mode"]}" is not a mode. Give one of: {", ".join(MODES)}.')

    def find(column: str, stem: str, suffixes: tuple[str, ...], needed: bool) -> Path | None:
        usual = [locate(folder, stem + suffix) for suffix in suffixes]
        path = next(filter(Path.exists, usual), usual[0] if needed else None)
        if path := locate(folder, cells[column]) if cells[column] else path:
            check_readable(
                path, Code.UNREADABLE_PICTURE if column == "video" else Code.UNREADABLE_AUDIO
            )
        return path

    mix = target = None
    if mode != "generate":
        mix = find("mix", f"{name}.mix", AUDIO_SUFFIXES, needed=True)
    if mode != "absent":
        target = find("target", f"{name}.target", AUDIO_SUFFIXES, needed=mode == "separate")
    video = find("video", name, VIDEO_SUFFIXES, needed=False)
    onsets = _onsets(cells["onsets"]) if mode == "generate" else None
    if not (cells["query"] or video):
        raise _bad("It has no query and no video. Give it either.")
    if mode == "generate" and not (onsets or target):
        raise _bad("Its Foley has nothing to be measured against. Give it onsets or a target.")
    return Case(
        row.number,
        name,
        cells["task"],
        mode,
        cells["query"],
        cells["negative"],
        mix,
        target,
        video,
        onsets,
    )


def _onsets(text: str) -> tuple[float, ...] | None:
    """Spaces or semicolons part them. So do commas, where they cannot be decimal points."""
    items = [item.strip(",") for item in re.split(r"[\s;,]+" if "." in text else r"[\s;]+", text)]
    times = [parse_time(item) for item in items if item]
    seconds = [float(time) for time in times if isinstance(time, Fraction)]
    if len(seconds) < len(times):
        raise MmsepError(Code.BAD_REGION, "Its onsets are not all seconds. Write them as 0.5 1.25.")
    return tuple(sorted(set(seconds))) or None


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
