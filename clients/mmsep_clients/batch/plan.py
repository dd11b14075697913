"""Checks every cue, and names each by all that its stems depend on."""

import hashlib
import json
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgpack
import msgspec
from msgspec.structs import replace

from mmsep_clients.cues import BadCue, Cue
from mmsep_clients.launch import RUN_MODULE
from mmsep_protocol import framing
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import File, Generate, Segment, Separate

PREFLIGHT = "mmsep_daemon.service.preflight"
HASHED_BYTES = 256 << 20  # Reading all of a larger source could take longer than its cues do.
END_BYTES = 1 << 20


@dataclass(frozen=True)
class Task:
    cue: Cue  # whose request names its model, so that it keeps it for the whole batch
    key: str
    inputs: Mapping[str, str]  # the fingerprint of each file that it reads, the model's too

    def is_current(self) -> bool:
        return all(fingerprint(path) == found for path, found in self.inputs.items())


def plan(cues: Sequence[Cue | BadCue], home: Home) -> tuple[list[Task], list[BadCue]]:
    """The cues that can run, with those of one model together, and those that cannot."""
    bad, sendable = [cue for cue in cues if isinstance(cue, BadCue)], []
    for cue in cues:
        if isinstance(cue, Cue):
            try:
                sendable.append((cue, framing.encode(cue.request)))
            except MmsepError as error:
                bad.append(BadCue(cue.row, error))
    groups: dict[tuple[str, type], list[Task]] = {}
    seen = Counter[str]()  # A row that is repeated asks for another take.
    verdicts = _preflight([header for _, header in sendable], home)
    for (cue, _), verdict in zip(sendable, verdicts, strict=True):
        if "code" in verdict:
            bad.append(BadCue(cue.row, MmsepError(verdict["code"], verdict["message"])))
            continue
        request = replace(cue.request, model=verdict["model"])
        inputs = {path: fingerprint(path) for path in (*sources(request), *verdict["files"])}
        name = _name(request, [*inputs.values(), verdict["settings"]])
        seen[name] += 1
        task = Task(Cue(cue.row, request, cue.warnings), f"{name}-{seen[name]}", inputs)
        groups.setdefault((verdict["model"], type(request)), []).append(task)
    return [task for group in groups.values() for task in group], sorted(bad, key=lambda c: c.row)


def sources(request: Separate | Generate) -> list[str]:
    audio = request.audio if isinstance(request, Separate) else None
    return [file.path for file in (audio, *request.picture) if isinstance(file, File | Segment)]


def _preflight(headers: list[bytes], home: Home) -> list[dict[str, Any]]:
    command = (*RUN_MODULE, PREFLIGHT, home.path)
    done = subprocess.run(command, input=msgpack.packb(headers), capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MmsepError(
            Code.INTERNAL, f'The cues cannot be checked ({cause}). Run "mmsep doctor".'
        )
    verdicts: list[dict[str, Any]] = json.loads(done.stdout)
    return verdicts


def _name(request: Separate | Generate, inputs: list[object]) -> str:
    """Folders are left out, so that a project that is moved whole stays done."""
    fields = msgspec.to_builtins(replace(request, output=None))
    for file in filter(None, (fields.get("audio"), *fields["picture"])):
        file["path"] = Path(file["path"]).name
    return hashlib.sha256(json.dumps([fields, inputs], sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(path: str) -> str:
    """Changes with the file's contents, even if a tool puts its modification time back."""
    with suppress(OSError):
        status = Path(path).stat()
        return _fingerprint(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return "unreadable"


@cache
def _fingerprint(path: str, size: int, *times: int) -> str:
    if size <= HASHED_BYTES:
        return digest(Path(path))
    with Path(path).open("rb") as file:  # Tags are at the ends, and Windows has no time of change.
        head = file.read(END_BYTES)
        file.seek(max(0, size - END_BYTES))
        return f"{size} {times} {hashlib.sha256(head + file.read()).hexdigest()}"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
