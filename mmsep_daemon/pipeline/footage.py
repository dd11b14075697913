"""A job's picture files: few are open at once, and each is read in order, once for all shapes."""

import hashlib
from collections.abc import Collection
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.media.files import stamp
from mmsep_daemon.media.picture.bars import inside_bars
from mmsep_daemon.media.picture.files import Identity, identify, open_picture
from mmsep_daemon.media.picture.pixels import Crop, Pixels, Shape, Shaper
from mmsep_daemon.media.picture.reader import Facts, Reader, unreadable
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_protocol.errors import Code, MmsepError

MAX_OPEN = 2  # A threaded 4K decoder holds hundreds of megabytes.


class Want(NamedTuple):
    """One frame in one shape."""

    file: Identity
    time: Fraction
    shape: Shape


class Prepared(NamedTuple):
    digest: bytes
    pixels: Pixels


class Footage:
    def __init__(self, crop: Crop | None, cache: FeatureCache) -> None:
        self._crop, self._cache = crop, cache
        self._files: dict[Path, Identity] = {}
        self.facts: dict[Identity, Facts] = {}
        self._open: dict[Identity, tuple[Reader, dict[Shape, Shaper]]] = {}

    def add(self, path: Path) -> Identity:
        if path not in self._files:
            file = self._files[path] = identify(path)
            facts = self._cache.facts.get(file) or self._reader(file)[0].facts
            self.facts[file] = self._cache.facts.put(file, facts)
        return self._files[path]

    def digest(self, want: Want) -> bytes | None:
        """Of a frame that was prepared before, by any job."""
        return self._cache.digests.get((want.file, self._crop, want.shape, float(want.time)))

    def prepare(self, wants: Collection[Want], check: Check) -> dict[Want, Prepared]:
        prepared: dict[Want, Prepared] = {}
        in_order = sorted(wants, key=lambda want: (want.file not in self._open, want))
        for file, of_file in groupby(in_order, lambda want: want.file):
            try:
                prepared |= self._prepare(file, list(of_file), check)
            except av.FFmpegError as error:
                cause = f"its frames cannot be converted ({error.strerror})"
                raise unreadable(file.path, cause) from None
            finally:
                if stamp(file.path) != file.stamp:
                    raise MmsepError(
                        Code.UNREADABLE_PICTURE,
                        f"{file.path} changed while it was being read. Run the job again.",
                    )
        for want, (digest, _) in prepared.items():
            self._cache.digests.put((want.file, self._crop, want.shape, float(want.time)), digest)
        return prepared

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()

    def _prepare(self, file: Identity, wants: list[Want], check: Check) -> dict[Want, Prepared]:
        reader, shapers = self._reader(file)
        bars = self._cache.bars
        crop = self._crop or bars.get(file) or bars.put(file, inside_bars(reader, check))
        prepared, last = {}, None
        of_frame: dict[Shape, Prepared] = {}
        for want in wants:
            check()
            if (frame := reader.frame(want.time, check)) is not last:
                last, of_frame = frame, {}
            if want.shape not in shapers:
                shapers[want.shape] = Shaper(reader.facts.display, crop, want.shape)
            if want.shape not in of_frame:
                pixels = shapers[want.shape](frame)
                of_frame[want.shape] = Prepared(hashlib.sha256(pixels.data).digest(), pixels)
            prepared[want] = of_frame[want.shape]
        return prepared

    def _reader(self, file: Identity) -> tuple[Reader, dict[Shape, Shaper]]:
        if file not in self._open and len(self._open) == MAX_OPEN:
            self._open.pop(next(iter(self._open)))[0].close()
        entry = self._open.pop(file, None) or (open_picture(file.path, self.facts.get(file)), {})
        self._open[file] = entry
        return entry
