"""What a home keeps about its models. `mmsep_daemon.store` writes it, and anyone may read it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from mmsep_daemon.engines.families import FAMILIES

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")

FileName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z]+(-published)?-[0-9a-f]{16}\Z")]
"""The part, and the start of the file's SHA-256: other contents never have the same path."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    family: str
    about: str
    licence: str
    files: Mapping[str, FileName]  # by part
    options: Mapping[str, str] = {}

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise ValueError(f"{self.family} is not a family of models")


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    models: Mapping[str, str]  # by task


@dataclass(frozen=True)
class Shelf:
    """The folder `Home.models`."""

    path: Path

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def choices_file(self) -> Path:
        return self.path / "chosen.json"

    @property
    def records_folder(self) -> Path:
        return self.path / "records"

    def record_file(self, name: str) -> Path:
        return self.records_folder / f"{name}.json"

    def records(self) -> dict[str, Record | None]:
        """By name. None stands for one that is damaged, or in a later format."""
        found: dict[str, Record | None] = {}
        for path in sorted(self.records_folder.glob("*.json"), key=lambda path: path.stem):
            if NAME.fullmatch(path.stem):
                try:
                    found[path.stem] = msgspec.json.decode(path.read_bytes(), type=Record)
                except (OSError, ValueError, msgspec.DecodeError):
                    found[path.stem] = None
        return found

    def choices(self) -> dict[str, str]:
        """The model that `mmsep models use` chose for each task."""
        try:
            return dict(msgspec.json.decode(self.choices_file.read_bytes(), type=Choices).models)
        except (OSError, ValueError, msgspec.DecodeError):
            return {}

    def present(self, record: Record) -> dict[str, Path]:
        """The record's files that are there, by part."""
        paths = {part: self.files / name for part, name in record.files.items()}
        return {part: path for part, path in paths.items() if path.is_file()}
