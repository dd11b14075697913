"""From the frames that a window names to features, decoding and encoding only what is new."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.sight import Eye, Seen
from mmsep_daemon.media.picture.files import Identity
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.footage import Footage, Prepared, Want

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
    def __init__(self, footage: Footage, cache: FeatureCache) -> None:
        self._footage, self._cache = footage, cache
        self._kept: dict[Want, Prepared] = {}

    def see(self, eyes: Sequence[Eye], frames: Sequence[Frames], check: Check) -> list[Seen]:
        looks = [_look(eye, of_eye) for eye, of_eye in zip(eyes, frames, strict=True)]
        for look in looks:
            check()
            self._recall(look, {})
        prepared = self._prepare(looks, check)
        for look in looks:
            self._recall(look, prepared)
            self._encode(look, prepared, check)
        return [_seen(look) for look in looks]

    def _recall(self, look: _Look, prepared: dict[Want, Prepared]) -> None:
        """Finds the stored features of the units whose pixels are known."""
        eye, keys = repr((look.eye.key, look.eye.view)).encode(), set()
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
        """Keeps the last few frames, so that the next window need not send the decoder back."""
        needed = {want for look in looks for unit in look.unseen() for want in unit}
        missing = needed - self._kept.keys()
        if not missing:
            return self._kept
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
        prepared = self._kept | self._footage.prepare(missing | passed, check)
        self._kept = {want: prepared[want] for want in tail & prepared.keys()}
        return prepared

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
