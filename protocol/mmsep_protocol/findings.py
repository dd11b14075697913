"""What `mmsep doctor` finds. A process of the daemon's package sends it some of them, as JSON."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "fault"]
"""A fault stops `mmsep separate` as it runs by default. Nothing else is one."""

REINSTALL = 'Reinstall mmsep and what it needs, with pip\'s "--force-reinstall".'


class Finding(Struct, frozen=True):
    check: str
    level: Level
    message: str
    """What was found and, unless it is ok, how to mend it."""
