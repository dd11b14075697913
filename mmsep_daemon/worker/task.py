"""One job from its source to its stems, as a series of steps that the worker can interleave."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.link import Begin, Writing
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.files import home_unwritable, stamp
from mmsep_daemon.media.lossless import Uploaded
from mmsep_daemon.media.naming import Receipt
from mmsep_daemon.media.source import Source
from mmsep_daemon.media.stems import StemWriter
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.generation import Generation
from mmsep_daemon.pipeline.separation import Separation
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import write_private
from mmsep_protocol.messages import Done, File, Generate, Progress, Result


@dataclass(frozen=True)
class Model:
    name: str
    device: str
    engine: Any  # a `Separator` or a `Generator`, as the request needs


def run(
    order: Begin, model: Model, cache: FeatureCache, check: Check
) -> Iterator[Writing | Progress | Done]:
    """Yields once when the request has passed its checks, once for each window, and then `Done`."""
    request = order.request
    inputs = {Path(segment.path): Code.UNREADABLE_PICTURE for segment in request.picture}
    if not isinstance(request, Generate) and isinstance(request.audio, File):
        inputs[Path(request.audio.path)] = Code.UNREADABLE_AUDIO
    kept = order.kept
    as_found = kept.writing.sources if kept else tuple(map(stamp, inputs))
    with ExitStack() as stack:
        work, name = _prepare(order, model.engine, cache, check, stack)
        result = Result(
            job=order.job,
            model=model.name,
            device=model.device,
            rate=work.rate,
            channels=work.channels,
            frames=work.region.end - work.region.start,
            start_frame=work.region.start,
            time_reference=((work.tags.time_reference or 0) + work.region.start) % (1 << 64),
            stems=work.stems,
        )
        writer = StemWriter(Path(order.folder), result, request, work.tags)
        writing = Writing(result, tuple(map(len, writer.headers)), as_found)
        if kept and writing != kept.writing:
            raise MmsepError(
                Code.WORKER_DIED,
                "The job's worker was lost, and its model, device or source is no longer the same. "
                "Run it again.",
            )
        stack.enter_context(closing(writer)).begin(kept.frames if kept else 0)
        yield writing

        began, done = time.monotonic(), 0
        for stems in work.blocks():
            writer.write(stems)
            done += stems[0].shape[-1]
            seconds_left = (time.monotonic() - began) * (result.frames - done) / done
            yield Progress(order.job, done, result.frames, seconds_left)
            check()
        _check_unchanged(inputs, as_found)
        result = replace(result, warnings=work.warnings())

        def announce(paths: list[Path]) -> None:
            if order.receipt:
                _note(Path(order.receipt), Receipt(_named(result, paths), writing.header_bytes))

        paths = writer.finish(name, Path(order.scratch), announce)
    yield Done(_named(result, paths))


def _check_unchanged(inputs: Mapping[Path, Code], stamps: Sequence[object]) -> None:
    for (path, code), as_found in zip(inputs.items(), stamps, strict=True):
        if stamp(path) != as_found:
            raise MmsepError(
                code, f"{path} changed while it was being read. Try again when it is finished."
            )


def _named(result: Result, paths: list[Path]) -> Result:
    pairs = zip(result.stems, paths, strict=True)
    return replace(result, stems=tuple(replace(stem, path=str(path)) for stem, path in pairs))


def _note(path: Path, receipt: Receipt) -> None:
    try:
        write_private(path, msgspec.json.encode(receipt))
    except OSError as error:
        raise home_unwritable(error) from None


def _prepare(
    order: Begin, engine: Any, cache: FeatureCache, check: Check, stack: ExitStack
) -> tuple[Separation | Generation, str]:
    """The work, and what its stems are named after. `stack` closes what it reads."""
    request = order.request

    def timeline(audio: Source | None) -> Timeline | None:
        if not request.picture:
            return None
        return stack.enter_context(closing(Timeline(request, cache, audio)))

    if isinstance(request, Generate):
        name = Path(request.picture[0].path).stem if request.picture else ""
        return Generation(request, timeline(None), engine, check), name
    source: Source
    if isinstance(request.audio, File):
        path = Path(request.audio.path)
        source, name = open_audio(path), path.stem
    else:
        source, name = Uploaded(Path(order.upload), request.audio), request.audio.name
    stack.enter_context(closing(source))
    return Separation(request, source, timeline(source), engine, check), name
