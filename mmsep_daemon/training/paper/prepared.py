"""A prepared set: clips with their picture's features, and the features of their captions.

prepared.json               an `Index`
clips/KEY.safetensors       of one recording: 16-bit `samples`, a row for each clip, and `PICTURE`
captions/KEY.safetensors    `text`
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mmsep_daemon.training.paper.disk import replacing
from mmsep_protocol.errors import Code, MmsepError

INDEX = "prepared.json"
PICTURE = ("clip", "clip_shown", "sync", "sync_shown")
FULL_SCALE = 32767
SPARE_S = 0.1  # A clip is this much longer than an example, to be cropped at random.


class Clip(msgspec.Struct, frozen=True, array_like=True):
    key: str
    row: int
    captions: tuple[str, ...]
    group: str  # Clips of one group are held out together.
    digest: str  # of the recording's samples


class Towers(msgspec.Struct, frozen=True):
    """The widths of the features, and the digests of the files that made them."""

    clip: int
    sync: int
    text: int
    files: dict[str, str]


class Index(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    seconds: float
    towers: Towers
    clips: list[Clip]


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Shelves:
    """Where the files of a set are, whether or not it is finished."""

    folder: Path
    towers: Towers

    def clips_file(self, key: str) -> Path:
        return self.folder / "clips" / f"{digest(key)}.safetensors"

    def caption_file(self, caption: str) -> Path:
        key = digest(caption, self.towers.files["clip"])
        return self.folder / "captions" / f"{key}.safetensors"


class Prepared(Shelves):
    def __init__(self, folder: Path, index: Index) -> None:
        super().__init__(folder, index.towers)
        self.index = index

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        try:
            return cls(folder, msgspec.json.decode((folder / INDEX).read_bytes(), type=Index))
        except (OSError, msgspec.DecodeError) as error:
            raise _damaged(folder / INDEX, error) from None

    def write_index(self) -> None:
        with replacing(self.folder / INDEX) as draft:
            draft.write_bytes(msgspec.json.encode(self.index))

    @cached_property
    def fingerprint(self) -> str:
        """Follows the content, and not the place or date of any file."""
        clips = [(clip.digest, clip.row, clip.captions, clip.group) for clip in self.index.clips]
        return digest(self.index.seconds, sorted(self.towers.files.items()), clips)

    def check(self) -> None:
        """So that a file lost in copying stops a run now, and not hours in."""
        clips = self.index.clips
        captions = {"", *(caption for clip in clips for caption in clip.captions)}
        for path in {*(self.clips_file(c.key) for c in clips), *map(self.caption_file, captions)}:
            _read(path)

    def samples(self, clip: Clip) -> Tensor:
        return _read(self.clips_file(clip.key), "samples")[0][clip.row].float() / FULL_SCALE

    def picture(self, clip: Clip) -> list[Tensor]:
        """The tensors of `PICTURE`, or none."""
        return _read(self.clips_file(clip.key), *PICTURE)

    def text(self, caption: str) -> Tensor:
        return _read(self.caption_file(caption), "text")[0]


def quantise(samples: Tensor) -> Tensor:
    """At a recording's peak of 0.95, the rounding noise lies at the mel's floor."""
    return (samples.clamp(-1, 1) * FULL_SCALE).round().to(torch.int16)


def _read(path: Path, *names: str) -> list[Tensor]:
    try:
        with safe_open(path, "pt") as file:
            held = file.keys()
            return [file.get_tensor(name) for name in names if name in held]
    except (OSError, SafetensorError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> MmsepError:
    return MmsepError(
        Code.BAD_REQUEST,
        f"{path} is missing, damaged or from a later mmsep ({error}). Copy the prepared set again, "
        "or run the command that prepared it.",
    )
