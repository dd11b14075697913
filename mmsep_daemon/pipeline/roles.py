"""Which stems a request gets, and how the rest follow from its targets and the source."""

import numpy as np

from mmsep_daemon.engines.interface import Query
from mmsep_daemon.media.pcm import Audio, quantise
from mmsep_protocol.messages import Separate, Stem


def queries(request: Separate) -> list[Query]:
    """One for each of the first stems. The next stem is whatever they leave."""
    if request.split:
        return [Query("speech"), Query("music")]
    return [Query(text, request.negative) for text in request.queries]


def stems(request: Separate) -> tuple[Stem, ...]:
    if request.split:
        return Stem("dialogue"), Stem("music"), Stem("effects")
    mix = [Stem("mix")] if _mix_gains(request) else []
    return *(Stem("target", text) for text in request.queries), Stem("residual"), *mix


def complete(request: Separate, source: Audio, targets: Audio) -> list[Audio]:
    """Every stem, as its file will hold it. The residual takes up the targets' rounding."""
    targets = quantise(targets, request.bits)
    wanted = targets[0] if len(targets) == 1 else targets.sum(0, np.float64)
    derived = [source - wanted]
    if gains := _mix_gains(request):
        derived.append(gains[0] * wanted + gains[1] * derived[0])
    return [
        *targets,
        *(quantise(stem.astype(np.float32, copy=False), request.bits) for stem in derived),
    ]


def _mix_gains(request: Separate) -> tuple[float, float] | None:
    """The gains of the targets and of the residual in the `mix` stem, if there is one."""
    if request.keep_db is not None:
        return 1.0, 10 ** (-request.keep_db / 20)
    if request.remove_db is not None:
        return 10 ** (-request.remove_db / 20), 1.0
    return None
