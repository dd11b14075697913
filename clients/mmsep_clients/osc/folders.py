"""Which files a sender may name. OSC has no keys, so off loopback that is anyone on the network."""

import os
import re
import sys
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from mmsep_protocol.errors import Code, MmsepError


class Folders:
    def __init__(self, host: IPv4Address | IPv6Address, allowed: Sequence[Path]) -> None:
        if not allowed and not host.is_loopback:
            raise MmsepError(
                Code.BAD_REQUEST,
                f"Anyone who reaches {host} could have any of your files read. "
                "Name the folders that they may use, with --allow DIR.",
            )
        for folder in allowed:
            if not folder.is_dir():
                raise MmsepError(Code.FILE_NOT_FOUND, f"{folder} is not a folder. Check --allow.")
        self._real = [folder.resolve() for folder in allowed]
        self._spelt = [*(_tidy(folder) for folder in allowed), *self._real]

    def admit(self, name: str) -> str:
        """The path to give the daemon. The refusal does not tell whether the file exists."""
        if sys.platform == "darwin":  # Max writes "Macintosh HD:/Users/...".
            name = re.sub(r"^([^/:]+):/(?!/)", r"/Volumes/\1/", name)
        if not self._real:
            return name
        path = _tidy(self._real[0] / name)
        # By its spelling first: on Windows, merely resolving \\host\share calls that host.
        if _inside(path, self._spelt) and _inside(real := Path(os.path.realpath(path)), self._real):
            return str(real)
        raise MmsepError(
            Code.BAD_REQUEST,
            f"{name} is outside the folders that this bridge may read. "
            "Move it into one, or start the bridge with another --allow.",
        )


def _tidy(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
