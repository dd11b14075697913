"""From drafts to named stems: all of a set or none, whoever is killed and whenever.

Light enough for the service to import, which finishes what a lost worker had begun.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock

from mmsep_protocol.home import patiently
from mmsep_protocol.messages import MAX_QUERIES, MAX_TAKES, Result

MAX_STEMS = max(MAX_QUERIES + 2, MAX_TAKES)


class Receipt(msgspec.Struct, frozen=True):
    """Written in the home when every draft is whole, before the first takes its name."""

    result: Result
    header_bytes: tuple[int, ...]
    format: Literal[1] = 1


def draft_path(folder: Path, job: str, index: int) -> Path:
    """Where a stem grows until it is whole."""
    return folder / f".mmsep-{job}-{index}.part"


def remove_drafts(folder: Path, job: str) -> bool:
    """Whether they are surely gone. The folder may be unmounted, or read-only by now."""
    with suppress(OSError):
        for index in range(MAX_STEMS):
            patiently(partial(draft_path(folder, job, index).unlink, missing_ok=True))
        return folder.is_dir()
    return False


def claim(pairs: Sequence[tuple[Path, Path]], scratch: Path) -> bool:
    """Gives every draft its name or none of them, and never replaces a file."""
    with ExitStack() as undo:
        for draft, path in pairs:
            try:
                os.link(draft, path)
                undo.callback(path.unlink)
            except OSError:  # The name was taken just now, or this is exFAT or a share.
                # A rename would replace what another worker had just named.
                with FileLock(scratch / "naming.lock"):
                    if os.path.lexists(path):
                        return False
                    patiently(partial(draft.rename, path))
                undo.callback(path.rename, draft)
        undo.pop_all()
    return True


def complete(folder: Path, receipt: Path, scratch: Path) -> Receipt | None:
    """Names the rest of a set whose naming was cut off. None if there is none, or it cannot be."""
    try:
        found = msgspec.json.decode(receipt.read_bytes(), type=Receipt)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    unnamed = []
    for index, stem in enumerate(found.result.stems):
        draft, path = draft_path(folder, found.result.job, index), Path(str(stem.path))
        if not path.exists() or (draft.exists() and not draft.samefile(path)):
            unnamed.append((draft, path))
    if all(draft.exists() for draft, _ in unnamed) and claim(unnamed, scratch):
        return found
    return None
