"""Transfers from the Hugging Face Hub. Every file is public, so no token is sent."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from mmsep_daemon.engines.published import Source
from mmsep_daemon.store.candidate import Sums
from mmsep_daemon.store.store import size_text
from mmsep_protocol.errors import Code, MmsepError

HEADERS = {"user-agent": "mmsep", "Accept-Encoding": "identity"}
LOG_INTERVAL_S = 10


@dataclass(frozen=True)
class Download:
    source: Source
    size: int
    etag: str | None
    draft: Path

    @classmethod
    def find(cls, source: Source, draft: Path) -> "Download":
        found = get_hf_file_metadata(address(source), token=False, headers=HEADERS)
        if found.commit_hash is None or found.size is None:
            raise httpx.RequestError("something other than the hub answered, such as a login page")
        return cls(source, found.size, found.etag, draft)

    @property
    def done(self) -> int:
        """The bytes that an earlier pull left, to go on from."""
        size = self.draft.stat().st_size if self.draft.exists() else 0
        return size if size <= self.size else 0

    def run(self) -> None:
        """`hf_hub_download` discards a partial file when it fails, so this keeps its own."""
        interval = 0.1 if sys.stderr.isatty() else LOG_INTERVAL_S
        bar: Any = partial(tqdm, mininterval=interval)
        with self.draft.open("ab") as file:
            file.seek(file.truncate(self.done))
            try:
                http_get(
                    address(self.source),
                    file,
                    resume_size=self.done,
                    headers=HEADERS,
                    expected_size=self.size,
                    displayed_filename=self.source.name,
                    tqdm_class=bar,
                )
            except OSError as error:
                if error.errno is not None:  # from the disk
                    raise
                raise httpx.RequestError(str(error).partition("\n")[0]) from None
            file.flush()
            os.fsync(file.fileno())

    def vouches_for(self, sums: Sums) -> bool:
        """The hub's tag is the SHA-256 of a large file, and Git's hash of a small one."""
        return self.etag == sums.sha256 or self.etag == sums.git_blob


def address(source: Source) -> str:
    at = source.repository
    return hf_hub_url(at.name, source.path, repo_type=at.kind, revision=at.revision)


@contextmanager
def online(wanted: Sequence[Source], folder: Path, name: str) -> Iterator[None]:
    """Turns a failed transfer into a message that says how to do without the network."""
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OfflineModeIsEnabled) as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        files = "".join(f"\n  {s.name} ({size_text(s.size)}): {address(s)}" for s in wanted)
        raise MmsepError(
            Code.DOWNLOAD_FAILED,
            f'The download failed: {cause}. Run "mmsep models pull {name}" again to go on from '
            f"where it stopped. Without a network, first put these files in {folder}:{files}",
        ) from None
