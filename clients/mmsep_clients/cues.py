"""Cue sheets and Audacity's label files: what each row asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from mmsep_clients.options import Options, absolute, fields, segments
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import File, Generate, Separate
from mmsep_protocol.tables import Row, locate, read_lines, read_rows
from mmsep_protocol.times import parse_time

COLUMNS = ("audio", "query", "negative", "start", "end", "video", "mode")
MODES = ("separate", "generate")
LABEL = re.compile(r"(-?\d+(?:[.,]\d+)?)\t(-?\d+(?:[.,]\d+)?)(?:\t(.*))?\n")
AUDIO_SUFFIXES = (".wav", ".bwf", ".aif", ".aiff", ".flac", ".mp3", ".m4a", ".ogg", ".opus")
AUDIO_UNUSED = "The row's audio was not used, since it generates."


@dataclass(frozen=True)
class Defaults:
    """What stands for an empty cell."""

    audio: Path | None = None
    video: Path | None = None
    mode: str = "separate"


@dataclass(frozen=True)
class Cue:
    row: int
    request: Separate | Generate
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class BadCue:
    row: int
    error: MmsepError


def read_cues(
    sheet: Path, defaults: Defaults | None = None, options: Options | None = None
) -> list[Cue | BadCue]:
    """`options` go to every cue. Only a fault of the whole sheet is raised."""
    defaults, lines = defaults or Defaults(), read_lines(sheet)
    if LABEL.fullmatch(next((line for line in lines if line.strip()), "")):
        rows: list[Row] | None = _labels(lines)
        if defaults.mode == "separate" and not defaults.audio:
            defaults = Defaults(_recording_beside(sheet), defaults.video)
    else:
        rows = read_rows(sheet, lines, COLUMNS, _is_header)
    if rows is None:
        raise _bad(f'{sheet} has no header. Add a row that names the columns "audio" and "query".')
    if not rows:
        raise _bad(f"{sheet} has no cues. Add a row for each under the header.")
    cues: list[Cue | BadCue] = []
    for row in rows:
        try:
            cues.append(_cue(row, sheet.parent, defaults, options or {}))
        except MmsepError as error:
            cues.append(BadCue(row.number, error))
    return cues


def _is_header(names: set[str]) -> bool:
    return (
        ("query" in names and len(names) > 1)
        or names >= {"audio", "video"}
        or names >= {"video", "mode"}
    )


def _labels(lines: Sequence[str]) -> list[Row]:
    """A label's text is never quoted. A line that starts with a backslash holds frequencies."""
    rows, empty = [], dict.fromkeys(COLUMNS, "")
    for number, line in enumerate(lines, 1):
        if label := LABEL.fullmatch(line):
            start, end, text = label.groups("")
            rows.append(Row(number, empty | {"start": start, "end": end, "query": text}))
        elif line.strip() and not line.startswith("\\"):
            flaw = "It is not a label. Give a start, an end and a text, with tabs between them."
            rows.append(Row(number, empty, flaw))
    return rows


def _recording_beside(labels: Path) -> Path:
    found = [
        path
        for path in labels.parent.iterdir()
        if path.stem == labels.stem and path.suffix.lower() in AUDIO_SUFFIXES
    ]
    if len(found) != 1:
        raise _bad(
            f"{labels} holds labels, and {len(found) or 'no'} recordings beside it have its name. "
            'Name one with --audio, or ask for Foley with "--mode generate".'
        )
    return found[0]


def _cue(row: Row, folder: Path, defaults: Defaults, options: Options) -> Cue:
    row.check()
    cells = row.cells
    audio, video = (
        locate(folder, cells[name]) if cells[name] else getattr(defaults, name)
        for name in ("audio", "video")
    )
    query, negative = (" ".join(cells[name].split()) or None for name in ("query", "negative"))
    start, end = cells["start"] or None, cells["end"] or None
    _check_region(start, end)
    shared = fields({**options, "negative": negative, "start": start, "end": end})
    shared["picture"] = segments(video, None)
    match cells["mode"].lower() or defaults.mode:
        case "separate" if audio:
            queries = (query,) if query else ()
            return Cue(row.number, Separate(File(absolute(audio)), queries, **shared))
        case "separate":
            raise _bad('It names no audio. Fill that cell in, or make its mode "generate".')
        case "generate" if cells["audio"] and not video:
            raise _bad(
                'It generates, which takes no audio. Clear that cell, or move it to "video".'
            )
        case "generate":
            warnings = (AUDIO_UNUSED,) if cells["audio"] and audio != video else ()
            return Cue(row.number, Generate(query, **shared), warnings)
    raise _bad(f'"{cells["mode"]}" is not a mode. Give "separate" or "generate".')


def _check_region(start: str | None, end: str | None) -> None:
    """Seconds can be compared without opening the file."""
    first, last = (None if time is None else parse_time(time) for time in (start, end))
    if isinstance(first, Fraction) and isinstance(last, Fraction) and last <= first:
        raise MmsepError(
            Code.BAD_REGION,
            f"The region {'is a single point' if last == first else 'is reversed'}: it starts at "
            f"{start} and ends at {end}. Give it a later end.",
        )


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
