"""Which stems a request gets, and how the rest follow from its targets and the source."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from mmsep_daemon.engines.interface import Query
from mmsep_daemon.media.pcm import Audio, quantise
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Separate, Stem


def queries(request: Separate) -> list[Query]:
    """One for each of the first stems. The next stem is whatever they leave."""
    if request.split:
        return [Query("speech"), Query("music")]
    return [Query(text, request.negative) for text in request.queries or [""]]


def stems(request: Separate) -> tuple[Stem, ...]:
    if request.split:
        return Stem("dialogue"), Stem("music"), Stem("effects")
    mix = [Stem("mix")] if _mix_gains(request) else []
    targets = (Stem("target", query.text or None) for query in queries(request))
    return *targets, Stem("residual"), *mix


def complete(request: Separate, source: Audio, masked: Audio, voiced: Audio | None) -> list[Audio]:
    """Every stem, as its file will hold it. The residual takes up the targets' rounding.

    It comes from the masked targets even where `voiced` ones replace them, since subtracting
    vocoded sound removes nothing.
    """
    targets = quantise(masked, request.bits)
    wanted = targets[0] if len(targets) == 1 else targets.sum(0, np.float64)
    derived = [source - wanted]
    if voiced is not None:
        targets = quantise(voiced, request.bits)
        wanted = targets.sum(0)
    if gains := _mix_gains(request):
        derived.append(gains[0] * wanted + gains[1] * derived[0])
    return [
        *targets,
        *(quantise(stem.astype(np.float32, copy=False), request.bits) for stem in derived),
    ]


def picture_warnings(
    timeline: Timeline, start_s: Fraction, end_s: Fraction, asked: Sequence[Query]
) -> list[str]:
    """A region that the picture misses can still be done by its text."""
    if timeline.shows(start_s, end_s):
        return list(timeline.warnings)
    fault = f"There is no picture from {float(start_s):.3f} s to {float(end_s):.3f} s"
    if not all(query.text for query in asked):
        raise MmsepError(
            Code.BAD_REGION, f"{fault}. Check the picture's offset, or name the sound."
        )
    return [*timeline.warnings, f"{fault}, so only the text was used."]


def _mix_gains(request: Separate) -> tuple[float, float] | None:
    """The gains of the targets and of the residual in the `mix` stem, if there is one."""
    if request.keep_db is not None:
        return 1.0, 10 ** (-request.keep_db / 20)
    if request.remove_db is not None:
        return 10 ** (-request.remove_db / 20), 1.0
    return None
