"""The average that a voice makes of a scene. The network draws only what departs from it.

A voice's outline is `(KNOTS + 1, BANDS)`, compressed: its events' mean spectrum at growing ages,
and last what lies between events, which is silence or an ambience's mean spectrum.
"""

import torch
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.events import WEAKEST_DB, read_curves
from mmsep_daemon.engines.builtin.foley.mel import BANDS, DB, KNEE_HZ, SILENCE, TOP_HZ, edges_hz

KNOTS = 8
SPREAD = 0.4  # of a sound around its sketch
FADE_DB = -40  # by an event's end
LEAD_DB = -14  # for each frame before its start


def knot_weights(age: Tensor) -> Tensor:
    """`(..., KNOTS)`, for ages in frames. Knots lie from 0 to 2.5 s, ever further apart."""
    place = ((age / 2).log1p() / 0.72).clamp(max=KNOTS - 1)
    return (1 - (place[..., None] - torch.arange(KNOTS, device=age.device)).abs()).clamp(min=0)


def transpose(outline: Tensor, speed: float) -> Tensor:
    """The outline of the voice played at `speed`."""
    height = (edges_hz()[1:-1] / speed / KNEE_HZ).log1p() / torch.tensor(TOP_HZ / KNEE_HZ).log1p()
    place = (height * (BANDS + 1) - 1).clamp(0, BANDS - 1)
    return outline @ (1 - (place - torch.arange(BANDS)[:, None]).abs()).clamp(min=0)


def sketch(outlines: Tensor, curves: Tensor) -> Tensor:
    """`(batch, frames, BANDS)`."""
    heard, lead, age, phase, strength = read_curves(curves)
    gain_db = WEAKEST_DB * (1 - strength) + FADE_DB * phase**6 + LEAD_DB * lead
    events = knot_weights(age) @ outlines[:, :KNOTS] + DB * gain_db[..., None]
    return torch.where(heard[..., None], events, outlines[:, KNOTS:]).clamp(min=SILENCE)
