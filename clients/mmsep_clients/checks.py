"""The checks of `mmsep doctor`. None starts the daemon or writes to the home."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import msgspec

from mmsep_clients.audition.device import output_device
from mmsep_clients.channel import Channel, is_daemon
from mmsep_clients.launch import RUN_MODULE
from mmsep_clients.reaper import install, lua
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.findings import REINSTALL, Finding, Level
from mmsep_protocol.home import Home
from mmsep_protocol.messages import VERSION

PROBE = "mmsep_daemon.doctor"
FULL_BYTES = 1 << 20
LOW_BYTES = 2 << 30  # Temporary stems alone may take this much.
MOVE = "Set MMSEP_HOME to a folder of yours"


def device_and_models() -> Iterator[Finding]:
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen((*RUN_MODULE, PROBE), stdout=subprocess.PIPE, stderr=log) as probe:
            for line in probe.stdout or ():
                yield msgspec.json.decode(line, type=Finding)
        if probe.returncode:
            log.seek(0)
            said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = said or f"status {probe.returncode}"
            yield Finding("libraries", "fault", f"The models' process fails ({cause}). {REINSTALL}")


def permissions(home: Home) -> Iterator[Finding]:
    nearest = _nearest(home.path)
    used = nearest, home.lock_file, home.log_file, home.spool, home.jobs
    locked = [p for p in used if os.path.lexists(p) and not os.access(p, os.R_OK | os.W_OK)]
    level: Level = "ok"
    if not nearest.is_dir():
        level, message = "fault", f"{nearest} is not a folder. {MOVE}."
    elif locked:
        level, message = "fault", f"{locked[0]} is not yours to write. {MOVE}, or change its owner."
    elif nearest != home.path:
        message = f"{home.path} will be made when it is first needed."
    elif _others_may(home.connection_file, 0o066) or _others_may(home.path, 0o022):
        level = "warning"
        message = (
            f"Other users can change {home.path} or read the daemon's keys there. "
            'Run "chmod 700" on it, and "mmsep stop".'
        )
    else:
        message = f"{home.path} is writable."
    yield Finding("home", level, message)


def _others_may(path: Path, bits: int) -> bool:
    return sys.platform != "win32" and path.exists() and bool(path.stat().st_mode & bits)


def _nearest(path: Path) -> Path:
    return next(filter(os.path.lexists, (path, *path.parents)), path)


def space(home: Home) -> Iterator[Finding]:
    """Stems can go elsewhere, so only the home's disk can be a fault."""
    for path, place in ((home.path, "the home"), (Path.cwd(), "the current folder")):
        free = shutil.disk_usage(_nearest(path)).free
        message = f"{free / 2**30:.1f} GiB is free for {place}."
        if free >= LOW_BYTES:
            yield Finding("space", "ok", message)
        else:
            level: Level = "fault" if free < FULL_BYTES and path == home.path else "warning"
            advice = "Make room: the two stems of an hour of stereo take 2.6 GiB."
            yield Finding("space", level, f"{message} {advice}")


def daemon(home: Home) -> Iterator[Finding]:
    found, ours = home.read_connection(), version("mmsep")
    if channel := Channel.open(found, patient=False):
        channel.close()
    level: Level = "fault"
    if not (found and (channel or is_daemon(found.pid))):
        level, message = "ok", "It is not running. The first command that needs it starts it."
    elif not channel:
        message = f"It is running, and does not answer. End process {found.pid}."
    elif found.v != VERSION:
        message = f"It speaks version {found.v} of the protocol. End process {found.pid}."
    elif found.release != ours:
        theirs = found.release or "an earlier release"
        message = f'It is of {theirs}, and takes no jobs from {ours}. Run "mmsep stop".'
    else:
        level, message = "ok", f"Version {ours} is running, as process {found.pid}."
    yield Finding("daemon", level, message)


def audio() -> Iterator[Finding]:
    try:
        yield Finding("audio", "ok", f'--preview plays through "{output_device()}".')
    except MmsepError as error:
        yield Finding("audio", "warning", f"{error} Only --preview needs it.")


def reaper(home: Home, portable: Path | None) -> Iterator[Finding]:
    resources = install.resource_folder(portable)
    if not (resources / "reaper.ini").is_file():
        message = (
            f"There is no Reaper in {resources}. For a portable one, give --portable its folder."
        )
        yield Finding("reaper", "warning" if portable else "ok", message)
    elif trouble := _actions_trouble(resources, home):
        command = "mmsep install reaper" + (" --portable DIR" if portable else "")
        yield Finding("reaper", "warning", f'The actions {trouble}. Run "{command}".')
    else:
        yield Finding("reaper", "ok", f"The actions are installed in {resources}.")


def _actions_trouble(resources: Path, home: Home) -> str | None:
    def read(path: Path) -> bytes:
        return path.read_bytes() if path.is_file() else b""

    folder = resources / "Scripts" / install.FOLDER
    config = read(folder / "lib" / "config.lua").decode(errors="replace")
    keymap = read(resources / "reaper-kb.ini")
    scripts = lua.SCRIPTS.rglob("*.lua")
    if not config:
        return f"are not installed in {resources}"
    if lua.literal(lua.stamp()) not in config or any(
        read(folder / script.relative_to(lua.SCRIPTS)) != read(script) for script in scripts
    ):
        return "are from another version of mmsep, or damaged"
    if lua.literal(f"{Path(sys.executable).parent}{os.sep}").rstrip('"') not in config:
        return "start another install of mmsep"
    if lua.literal(str(home.path)) not in config:
        return "use another home, and so other models"
    if any(action.name.encode() not in keymap for action in lua.SCRIPTS.glob("*.lua")):
        return "are missing from Reaper's action list"
    return None
