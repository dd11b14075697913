"""CSV and TSV files, as spreadsheets save them."""

import csv
import io
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmsep_protocol.errors import Code, MmsepError

MAX_BYTES = 16 << 20
SEPARATORS = "\t;,"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SAVE = 'Save it as "CSV UTF-8".'


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet numbers it
    cells: Mapping[str, str]  # for every column that was asked for; "" where there is none
    flaw: str | None = None

    def check(self) -> None:
        if self.flaw:
            raise _bad(self.flaw)
        if any("\N{REPLACEMENT CHARACTER}" in cell for cell in self.cells.values()):
            raise _bad(f"It has letters that are not UTF-8. {SAVE}")


def read_lines(path: Path) -> list[str]:
    """Each ends in one line feed, whatever the file's own line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise MmsepError(Code.FILE_NOT_FOUND, f"{path} does not exist. Check the name.") from None
    except OSError as error:
        raise _bad(f"{path} cannot be read ({error.strerror}). Name a CSV or TSV file.") from None
    if data.startswith(WORKBOOKS):
        raise _bad(f"{path} is a workbook. {SAVE}")
    if len(data) > MAX_BYTES:
        raise MmsepError(
            Code.OVER_LIMIT, f"{path} is over {MAX_BYTES >> 20} MiB. If it is a sheet, divide it."
        )
    if "\0" in (text := data.decode("utf-8-sig", "replace")):
        raise _bad(f"{path} is not UTF-8 text. If it is a sheet: {SAVE}")
    return [line.rstrip("\n") + "\n" for line in io.StringIO(text, newline=None)]


def locate(folder: Path, cell: str) -> Path:
    """The file that a cell names. Windows copies a path with quotes and backslashes."""
    spellings = cell, cell.strip('"').replace("\\", "/")
    paths = [folder / os.path.expanduser(text) for text in spellings]  # noqa: PTH111 (it can raise)
    return next(filter(os.path.lexists, paths), paths[0])


def read_rows(
    path: Path, lines: Sequence[str], columns: Collection[str], enough: Callable[[set[str]], bool]
) -> list[Row] | None:
    """The rows under the first whose names are `enough` for a header. None if there is none.

    Empty rows, repeats of the header and columns with other names are passed over.
    """
    for separator in SEPARATORS:
        records = enumerate(_records(lines, separator), 1)
        for _, (names, _) in records:
            header = [name.lower() for name in names]
            if not enough(set(header) & set(columns)):
                continue
            if twice := [name for name in columns if header.count(name) > 1]:
                raise _bad(f'{path} has two columns named "{twice[0]}". Rename or remove one.')
            return [
                _row(
                    number,
                    dict(zip(header, cells, strict=False)),
                    columns,
                    cells[len(header) :],
                    closed,
                )
                for number, (cells, closed) in records
                if any(cells) and cells != names
            ]
    return None


def _row(
    number: int, named: dict[str, str], columns: Collection[str], beyond: list[str], closed: bool
) -> Row:
    flaw = None
    if not closed:
        flaw = "A quote is never closed, or a cell is far too long. Close or remove the quote."
    elif any(beyond):
        flaw = (
            "It has more cells than the header. Put quotes around a cell that holds the separator."
        )
    return Row(number, {name: named.get(name, "") for name in columns}, flaw)


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], bool]]:
    """Each record's cells, and whether its quotes close. A stray quote spoils only its own line."""
    done = 0
    while done < len(lines):
        rest = map(lines.__getitem__, range(done, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, closed = next(reader), True
            done += reader.line_num
        except csv.Error:
            cells, closed = _loosely(lines[done], separator)
            done += 1
        yield [cell.strip() for cell in cells], closed


def _loosely(line: str, separator: str) -> tuple[list[str], bool]:
    """For typed text such as `"dog" , 12`, which no spreadsheet writes."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line], False
    return cells, not cells[-1].endswith("\n")


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
