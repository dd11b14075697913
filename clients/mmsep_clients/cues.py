"""Cue sheets: CSV or TSV, as spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mmsep_protocol.errors import Code, MmsepError

REQUIRED = ("audio", "query")
COLUMNS = (*REQUIRED, "negative", "start", "end", "video", "mode")
SEPARATORS = "\t;,"


@dataclass(frozen=True)
class Cue:
    row: int  # as a spreadsheet numbers it
    audio: Path
    query: str
    negative: str | None
    start: str | None
    end: str | None
    fault: MmsepError | None  # why this row cannot run


def read_cues(sheet: Path) -> list[Cue]:
    """Rows above the header, empty rows and columns with other names are passed over."""
    try:
        text = sheet.read_text("utf-8-sig")
        for separator in SEPARATORS:
            cells = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = enumerate(([cell.strip() for cell in row] for row in cells), 1)
            for _, row in rows:
                header = [cell.lower() for cell in row]
                if set(REQUIRED) <= set(header):
                    return _cues(sheet, header, rows)
    except FileNotFoundError:
        raise MmsepError(Code.FILE_NOT_FOUND, f"{sheet} does not exist. Check the name.") from None
    except OSError as error:
        raise _bad(f"{sheet} cannot be read ({error.strerror}). Name a CSV or TSV file.") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise _bad(f'{sheet} is not a UTF-8 sheet ({error}). Save it as "CSV UTF-8".') from None
    raise _bad(f'{sheet} has no header. Add a row that names the columns "audio" and "query".')


def _cues(sheet: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> list[Cue]:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise _bad(f'{sheet} has two columns named "{twice[0]}". Rename or remove one.')
    cues = []
    for number, row in rows:
        if not any(row):
            continue
        cells = dict.fromkeys(COLUMNS, "") | dict(zip(header, row, strict=False))
        optional = (cells[name] or None for name in ("negative", "start", "end"))
        negative, start, end = optional
        fault = _fault(cells, overflow=row[len(header) :])
        cues.append(
            Cue(number, sheet.parent / cells["audio"], cells["query"], negative, start, end, fault)
        )
    if not cues:
        raise _bad(f"{sheet} has no cues. Add a row for each under the header.")
    return cues


def _fault(cells: dict[str, str], overflow: list[str]) -> MmsepError | None:
    if any(overflow):
        return _bad(
            "It has more cells than the header. Put quotes around a cell that holds the separator."
        )
    if cells["video"] or cells["mode"].lower() not in ("", "separate"):
        return MmsepError(
            Code.UNSUPPORTED,
            'No installed model takes a video or has a mode but "separate". Clear those cells.',
        )
    if not cells["audio"]:
        return _bad("It names no audio. Fill that cell in.")
    if any("\n" in cells[name] for name in REQUIRED):
        return _bad("A cell runs over several lines. Close its quotes, or remove the line break.")
    return None


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
