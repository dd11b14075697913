"""One job from its source to its stems, as a series of steps that the worker can interleave."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from mmsep_daemon.engines.interface import Check, Separator
from mmsep_daemon.link import Begin, Writing
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.files import identity
from mmsep_daemon.media.lossless import Uploaded
from mmsep_daemon.media.source import Source
from mmsep_daemon.media.stems import StemWriter
from mmsep_daemon.pipeline.separation import Separation
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Done, File, Progress, Result


def separate(
    order: Begin, model: str, device: str, engine: Separator, check: Check
) -> Iterator[Writing | Progress | Done]:
    """Yields once when the request has passed its checks, once for each window, and then `Done`."""
    request = order.request
    path = Path(request.audio.path if isinstance(request.audio, File) else order.upload)
    as_found = identity(path)
    with ExitStack() as stack:
        source: Source
        if isinstance(request.audio, File):
            source, name = open_audio(path, Path(order.scratch)), path.stem
        else:
            source, name = Uploaded(path, request.audio), request.audio.name
        stack.enter_context(closing(source))
        separation = Separation(request, source, engine, check)
        region = separation.region
        result = Result(
            job=order.job,
            model=model,
            device=device,
            rate=source.rate,
            channels=source.channels,
            frames=region.end - region.start,
            start_frame=region.start,
            time_reference=((source.tags.time_reference or 0) + region.start) % (1 << 64),
            stems=separation.stems,
        )
        writer = StemWriter(Path(order.folder), result, request, source.tags)
        stack.enter_context(closing(writer)).begin()
        yield Writing(result, tuple(map(len, writer.headers)))

        began, done = time.monotonic(), 0
        for stems in separation.blocks():
            writer.write(stems)
            done += stems[0].shape[-1]
            seconds_left = (time.monotonic() - began) * (result.frames - done) / done
            yield Progress(order.job, done, result.frames, seconds_left)
            check()
        if identity(path) != as_found:
            raise MmsepError(
                Code.UNREADABLE_AUDIO,
                f"{path} changed while it was being read. Try again when it is finished.",
            )
        paths = writer.finish(name)
    named = tuple(replace(s, path=str(p)) for s, p in zip(result.stems, paths, strict=True))
    yield Done(replace(result, stems=named, warnings=separation.warnings()))
