"""Makes a prepared set. Each recording and caption has a file, so none is worked on twice."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open

from mmsep_daemon.engines.device import release
from mmsep_daemon.engines.flow.transformer import Config
from mmsep_daemon.engines.mmaudio.parts import Parts
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.media.files import stamp
from mmsep_daemon.training.paper import disk
from mmsep_daemon.training.paper.clips import Cutter
from mmsep_daemon.training.paper.journal import Pace
from mmsep_daemon.training.paper.library import find_recordings
from mmsep_daemon.training.paper.manifest import Recording, Warn
from mmsep_daemon.training.paper.prepared import Clip, Index, Prepared, Shelves, digest
from mmsep_daemon.training.paper.team import Team
from mmsep_protocol.errors import Code, MmsepError

FAULTS_OF_A_FILE = (
    Code.FILE_NOT_FOUND,
    Code.UNREADABLE_AUDIO,
    Code.UNREADABLE_PICTURE,
    Code.BAD_REGION,
    Code.OVER_LIMIT,
)

Item = TypeVar("Item")
Made = TypeVar("Made")


def prepare(
    sources: Sequence[Path],
    shelves: Shelves,
    files: Mapping[str, Path],
    config: Config,
    seconds: float,
    team: Team,
) -> tuple[Prepared, list[str]]:
    """The set, whose index is not yet written, and a warning for each file that is amiss."""
    warnings: list[str] = []

    def warn(text: str) -> None:
        warnings.append(text)
        team.say(f"warning: {text}")

    recordings = find_recordings(sources, warn)
    parts = Parts("training", files, Pool(team.device))
    with tempfile.TemporaryDirectory(prefix=disk.DRAFTS, dir=shelves.folder.parent) as scratch:
        maker = _Maker(shelves, parts, Cutter(parts, config, seconds, Path(scratch)), seconds)
        found = _each(recordings, "Recording", team, maker.clips, warn)
        clips = [clip for some in found for clip in some]
    if not clips:
        raise MmsepError(
            Code.BAD_REQUEST,
            f"No recording can be trained on. {warnings[0].partition(': ')[2]}",
        )
    captions = sorted({"", *(caption for clip in clips for caption in clip.captions)})
    list(_each(captions, "Caption", team, lambda caption, _: maker.caption(caption), warn))
    parts.pool.forget("training")
    release(team.device)
    index = Index(seconds=seconds, towers=shelves.towers, clips=clips)
    return Prepared(shelves.folder, index), warnings


def _each(
    items: Sequence[Item], noun: str, team: Team, make: Callable[[Item, Warn], Made], warn: Warn
) -> Iterator[Made]:
    """Each process of a team makes its share, and then finds the others' made."""

    def counted(some: Sequence[Item]) -> Iterator[Item]:
        pace = Pace(len(some))
        for done, item in enumerate(some, 1):
            yield item
            if pace.due(done):
                team.say(f"{noun} {pace.tell(done)}")

    if team.size > 1:
        for item in counted(team.share(items)):
            make(item, lambda _: None)
        team.wait()
    return (make(item, warn) for item in (items if team.size > 1 else counted(items)))


class _Maker:
    def __init__(self, shelves: Shelves, parts: Parts, cutter: Cutter, seconds: float) -> None:
        self._shelves, self._parts, self._cutter, self._seconds = shelves, parts, cutter, seconds

    def clips(self, recording: Recording, warn: Warn) -> list[Clip]:
        path = recording.path
        if not recording.captions:
            warn(
                f"Skipped: {path} has no caption. Give it one in a manifest, in {path.stem}.txt, "
                "or as the name of a sub-folder."
            )
            return []
        stamps = [(str(p.absolute()), stamp(p)) for p in (path, recording.video) if p]
        key = digest(stamps, self._seconds, self._shelves.towers)
        file = self._shelves.clips_file(key)
        try:
            facts = _metadata(file) or self._cut(recording, file)
        except MmsepError as error:
            if error.code not in FAULTS_OF_A_FILE:
                raise
            warn(f"Skipped: {'' if str(path) in error.message else f'{path}. '}{error}")
            return []
        for warning in json.loads(facts["warnings"]):
            warn(f"Kept {path}: {warning}")
        group = recording.group or facts["digest"]  # so that copies are held out together
        rows = range(int(facts["rows"]))
        return [Clip(key, row, recording.captions, group, facts["digest"]) for row in rows]

    def caption(self, caption: str) -> None:
        if not _metadata(file := self._shelves.caption_file(caption)):
            disk.save(file, {"text": self._parts.text(caption).half()}, caption=ascii(caption))

    def _cut(self, recording: Recording, file: Path) -> dict[str, str]:
        tensors, warnings = self._cutter.cut(recording.path, recording.video)
        facts = {
            "rows": str(len(tensors["samples"])),
            "digest": hashlib.sha256(tensors["samples"].numpy().data).hexdigest()[:32],
            "warnings": json.dumps(warnings),
        }
        disk.save(file, tensors, **facts)
        return facts


def _metadata(path: Path) -> dict[str, str] | None:
    """None unless the file is there, and whole."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return dict(file.metadata() or {})
    return None
