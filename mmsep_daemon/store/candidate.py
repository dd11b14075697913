"""A file that is about to be installed: what it is, and whether it is whole."""

import hashlib
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mmsep_daemon.engines.published import Source
from mmsep_protocol.errors import Code, MmsepError

MAX_TEXT_BYTES = 16 << 20
ROBERTA_FIRST_MERGES = ["Ġ t", "Ġ a", "h e", "i n", "r e", "o n"]
ROBERTA_MERGES = 50_000


@dataclass(frozen=True)
class Sums:
    """Each is computed when it is first asked for, since the files run to gigabytes."""

    path: Path

    @cached_property
    def sha256(self) -> str:
        return self._digest("sha256")

    @cached_property
    def md5(self) -> str:
        return self._digest("md5")

    @cached_property
    def git_blob(self) -> str:
        return self._digest("sha1", b"blob %d\0" % self.path.stat().st_size)

    def match(self, source: Source) -> bool:
        return self.sha256 == source.sha256 or (source.md5 is not None and self.md5 == source.md5)

    def _digest(self, name: str, prefix: bytes = b"") -> str:
        start = hashlib.new(name, prefix, usedforsecurity=False)
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest()


@dataclass(frozen=True)
class Candidate:
    sums: Sums
    part: str
    family: str | None = None  # a key of `FAMILIES`, or None for a companion
    size: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    text: bytes | None = None  # of a tokenizer's file, less what an editor or browser adds

    @property
    def path(self) -> Path:
        return self.sums.path

    @property
    def digest(self) -> str:
        """The SHA-256 of what would be installed."""
        return self.sums.sha256 if self.text is None else hashlib.sha256(self.text).hexdigest()

    def stored_name(self, published: bool) -> str:
        return f"{self.part}{'-published' * published}-{self.digest[:16]}"

    def is_from(self, source: Source) -> bool:
        """Its name is enough where the authors give no sum, since the listed one may be wrong."""
        return self.part == source.part and (
            self.digest == source.sha256
            or self.sums.match(source)
            or (source.md5 is None and self.path.name == source.name)
        )

    def check_archive(self) -> None:
        """PyTorch stores a CRC for each tensor, unless told not to, and never reads it."""
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(self.path) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as file:
                    try:
                        while file.read(1 << 20):
                            pass
                    except zipfile.BadZipFile as error:
                        raise bad_file(self.path, f"is damaged ({error})") from None


def examine(sums: Sums) -> Candidate:
    """Refuses a file whose layout is not that of any part of a model."""
    if (text := _text(sums.path)) is not None:
        return Candidate(sums, _tokenizer_part(sums.path, text), text=text.encode())
    from mmsep_daemon.engines.layouts import recognise  # imports torch

    layout = recognise(sums.path)
    family = f"builtin-{layout.part}" if layout.family == "builtin" else layout.family
    return Candidate(sums, layout.part, family, layout.size, layout.metadata)


def bad_file(path: Path, cause: str) -> MmsepError:
    return MmsepError(Code.BAD_MODEL, f"{path} {cause}. Download or copy it again.")


def _text(path: Path) -> str | None:
    if path.stat().st_size > MAX_TEXT_BYTES:
        return None
    text = path.read_text("utf-8-sig", errors="replace")
    return None if "\0" in text else text


def _tokenizer_part(path: Path, text: str) -> str:
    if text.startswith("version https://git-lfs"):
        raise bad_file(path, "is a Git LFS pointer, and not the file that it points to")
    if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        raise bad_file(path, "is a web page, and not the file that the page offers")
    with suppress(ValueError, RecursionError):
        ids = json.loads(text)
        if isinstance(ids, dict) and "<s>" in ids and all(type(i) is int for i in ids.values()):
            return "vocab"
    header, *merges = text.strip().split("\n")
    if header.startswith("#version") and all(len(line.split(" ")) == 2 for line in merges):
        is_roberta = merges[: len(ROBERTA_FIRST_MERGES)] == ROBERTA_FIRST_MERGES
        if is_roberta and len(merges) < ROBERTA_MERGES:
            raise bad_file(path, f"is cut short, at merge {len(merges)} of {ROBERTA_MERGES}")
        return "merges"
    raise bad_file(path, "is cut short, or is neither a checkpoint nor a tokenizer's file")
