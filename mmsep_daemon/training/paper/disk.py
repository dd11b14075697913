"""Files that are whole or absent, whenever the process or the power is cut."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

DRAFTS = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft has a folder of its own, since safetensors puts a further draft beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=path.parent) as folder:
        (draft := Path(folder, path.name)).touch()
        mode = draft.stat().st_mode  # the umask's, where safetensors would keep colleagues out
        yield draft
        draft.chmod(mode)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def remove_drafts(folder: Path) -> None:
    """Those that a killed run left, which may be gigabytes."""
    for draft in list(folder.rglob(DRAFTS + "*")):
        shutil.rmtree(draft)


def save(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    with replacing(path) as draft:
        try:
            save_file({key: t.cpu().contiguous() for key, t in tensors.items()}, draft, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from None
