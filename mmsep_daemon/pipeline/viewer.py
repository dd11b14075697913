"""From the frames that a window names to features, decoding and encoding only what is new."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.sight import Eye, Seen
from mmsep_daemon.media.picture.files import Identity
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.footage import Footage, Prepared, Want
from mmsep_protocol.errors import Code, MmsepError

Frames = Sequence[Want | None]
"""An eye's frames in a window, and those of one unit more. None is a gap."""
Unit = tuple[Want, ...]


@dataclass
class _Look:
    """One eye's share of a window."""

    eye: Eye
    units: list[Unit | None]
    tail: list[Want]  # the frames of the unit that the next window will begin with
    keys: dict[Unit, bytes] = field(default_factory=dict)
    features: dict[bytes, Tensor] = field(default_factory=dict)

    def unseen(self) -> list[Unit]:
        return [unit for unit in self.units if unit and self.keys.get(unit) not in self.features]


class Viewer:
    """While one window is computed, a thread decodes the next."""

    def __init__(self, footage: Footage, cache: FeatureCache) -> None:
        self._footage, self._cache = footage, cache
        self._kept: dict[Want, Prepared] = {}
        self._decoder = ThreadPoolExecutor(1)
        self._ahead: Future[dict[Want, Prepared]] | None = None
        self._closed = False

    def see(
        self, eyes: Sequence[Eye], frames: Sequence[Frames], then: Sequence[Frames], check: Check
    ) -> list[Seen]:
        """`then` is the next window's `frames`, or empty."""
        if self._ahead:
            with suppress(MmsepError):  # If it still matters, it is raised again below.
                self._kept = self._ahead.result()
            self._ahead = None
        looks = self._looks(eyes, frames, check)
        self._kept = self._prepare(looks, check)
        if then:
            later = self._looks(eyes, then, check)
            self._ahead = self._decoder.submit(self._prepare, later, partial(self._go_on, check))
        for look in looks:
            self._recall(look, self._kept)
            self._encode(look, self._kept, check)
        return [_seen(look) for look in looks]

    def close(self) -> None:
        self._closed = True
        self._decoder.shutdown()

    def _go_on(self, check: Check) -> None:
        if self._closed:
            raise MmsepError(Code.CANCELLED, "The job has ended.")
        check()

    def _looks(self, eyes: Sequence[Eye], frames: Sequence[Frames], check: Check) -> list[_Look]:
        looks = [_look(eye, of_eye) for eye, of_eye in zip(eyes, frames, strict=True)]
        for look in looks:
            check()
            self._recall(look, {})
        return looks

    def _recall(self, look: _Look, prepared: dict[Want, Prepared]) -> None:
        """Finds the stored features of the units whose pixels are known."""
        eye, keys = repr((look.eye.key, replace(look.eye.view, stride=1))).encode(), set()
        for unit in look.unseen():
            digests = [
                prepared[want].digest if want in prepared else self._footage.digest(want)
                for want in unit
            ]
            if all(digests):
                look.keys[unit] = hashlib.sha256(b"".join([eye, *filter(None, digests)])).digest()
                keys.add(look.keys[unit])
        if keys:
            look.features |= self._cache.load(keys)

    def _prepare(self, looks: list[_Look], check: Check) -> dict[Want, Prepared]:
        """With a few frames more, so that the next window need not send the decoder back."""
        needed = {want for look in looks for unit in look.unseen() for want in unit}
        missing = needed - self._kept.keys()
        spans: dict[Identity, tuple[Fraction, Fraction]] = {}
        for want in missing:
            first, last = spans.get(want.file, (want.time, want.time))
            spans[want.file] = min(first, want.time), max(last, want.time)
        tail = {want for look in looks for want in look.tail}
        passed = {
            want
            for want in tail - self._kept.keys()
            if want.file in spans and spans[want.file][0] <= want.time <= spans[want.file][1]
        }
        kept = {want: self._kept[want] for want in (needed | tail) & self._kept.keys()}
        return kept | self._footage.prepare(missing | passed, check)

    def _encode(self, look: _Look, prepared: dict[Want, Prepared], check: Check) -> None:
        units = {look.keys[unit]: unit for unit in look.unseen()}
        if not units:
            return
        pixels = dict(prepared[want] for unit in units.values() for want in unit)
        places = {digest: place for place, digest in enumerate(pixels)}
        indices = [[places[prepared[want].digest] for want in unit] for unit in units.values()]
        frames = torch.from_numpy(np.stack(list(pixels.values())))
        encoded = look.eye.encode(frames, torch.tensor(indices), check)
        features = dict(zip(units, encoded, strict=True))
        self._cache.save(features)
        look.features |= features


def _look(eye: Eye, frames: Frames) -> _Look:
    view = eye.view
    starts = range(0, len(frames) - view.span, view.stride)
    units = [_unit(frames[start : start + view.span]) for start in starts]
    return _Look(eye, units, [want for want in frames[len(starts) * view.stride :] if want])


def _unit(frames: Frames) -> Unit | None:
    """A frame in a gap holds the nearest one that has picture."""
    shown = {index: want for index, want in enumerate(frames) if want}
    if not shown:
        return None
    return tuple(
        want or shown[min((abs(other - index), other) for other in shown)[1]]
        for index, want in enumerate(frames)
    )


def _seen(look: _Look) -> Seen:
    features = [look.features[look.keys[unit]] for unit in look.units if unit]
    shown = torch.tensor([unit is not None for unit in look.units], dtype=torch.bool)
    return Seen(torch.stack(features) if features else torch.empty(0), shown)
