"""One job from its source to its stems, as a series of steps that the worker can interleave."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.link import Begin, Writing
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.files import identity
from mmsep_daemon.media.lossless import Uploaded
from mmsep_daemon.media.source import Source
from mmsep_daemon.media.stems import StemWriter
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.generation import Generation
from mmsep_daemon.pipeline.separation import Separation
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.errors import Code, MmsepError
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
    as_found = {path: identity(path) for path in inputs}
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
        stack.enter_context(closing(writer)).begin()
        yield Writing(result, tuple(map(len, writer.headers)))

        began, done = time.monotonic(), 0
        for stems in work.blocks():
            writer.write(stems)
            done += stems[0].shape[-1]
            seconds_left = (time.monotonic() - began) * (result.frames - done) / done
            yield Progress(order.job, done, result.frames, seconds_left)
            check()
        for path, code in inputs.items():
            if identity(path) != as_found[path]:
                raise MmsepError(
                    code, f"{path} changed while it was being read. Try again when it is finished."
                )
        paths = writer.finish(name)
    named = tuple(replace(s, path=str(p)) for s, p in zip(result.stems, paths, strict=True))
    yield Done(replace(result, stems=named, warnings=work.warnings()))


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
        source, name = open_audio(path, Path(order.scratch)), path.stem
    else:
        source, name = Uploaded(Path(order.upload), request.audio), request.audio.name
    stack.enter_context(closing(source))
    return Separation(request, source, timeline(source), engine, check), name
