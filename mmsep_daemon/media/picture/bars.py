"""Finds letterbox and pillarbox bars, once for a whole file.

A dark scene or a lit object on black must not pass for them. So a pixel counts as picture if it is
lit in any of several frames, and bars must be alike on both sides, end in a straight edge, and
leave a shape in which picture is made.
"""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray

from mmsep_daemon.media.picture.pixels import WHOLE, Crop, Pixels, Shape, Shaper
from mmsep_daemon.media.picture.reader import Check, Reader
from mmsep_protocol.errors import MmsepError

LOOKS = 12
FEW_KEY_FRAMES, OPENING_S = 3, 8
MAX_SIDE = 2048
BLACK = 16  # of 255: above the noise that compression leaves in a bar
LIT = 0.5  # the share of a line that makes it picture; burnt-in text takes less
STRAY = 0.1  # the share of a bar that such text may light
BLUR = 0.004  # of the frame: how wide an edge may be
UNEVEN = 0.015  # of the frame: how far two bars may differ
ASPECTS = (0.45, 3.0)  # from a telephone's screen to the widest film


def inside_bars(reader: Reader, check: Check) -> Crop:
    display = reader.facts.display
    shrink = max(1.0, max(display.width, display.height) / MAX_SIDE)
    shape = Shape(max(1, round(display.width / shrink)), max(1, round(display.height / shrink)))
    shaper = Shaper(display, WHOLE, shape)
    peak = np.zeros((shape.height, shape.width), np.uint8)
    for frame in _looks(reader, check):
        peak = np.maximum.reduce([peak, *shaper(frame).transpose(2, 0, 1)])
        if min((peak[0] > BLACK).mean(), (peak[:, 0] > BLACK).mean()) > LIT:
            return WHOLE
    top, bottom = _between_bars(peak)
    left, right = _between_bars(peak[top:bottom].T)
    if (top, bottom) == (0, shape.height):  # Between wide pillars, no row was lit enough.
        top, bottom = _between_bars(peak[:, left:right])
    across, down = right - left, bottom - top
    # Bars on all four sides come of boxing a picture twice, which leaves most of the frame.
    boxed = across < shape.width and down < shape.height
    if not ASPECTS[0] <= across / down <= ASPECTS[1] or (boxed and across * down < peak.size / 2):
        return WHOLE
    return left / shape.width, top / shape.height, across / shape.width, down / shape.height


def _looks(reader: Reader, check: Check) -> Iterator[av.VideoFrame]:
    """Damage is passed over here: it fails the jobs that need those frames, and no others."""
    seconds, found = reader.facts.seconds or Fraction(0), set()
    for index in range(LOOKS if seconds else 1):
        frame = reader.key_frame(seconds * index / LOOKS, check)
        if frame and frame.pts not in found:
            found.add(frame.pts)
            yield frame
    if seconds and len(found) <= FEW_KEY_FRAMES:  # The only one may be the black of a fade-in.
        for index in range(1, LOOKS):
            with suppress(MmsepError):
                yield reader.frame(min(seconds, Fraction(OPENING_S)) * index / LOOKS, check)
            check()  # A cancellation is not damage.


def _between_bars(peak: Pixels) -> tuple[int, int]:
    """The first row of picture, and the row after the last."""
    shares, rows = (peak > BLACK).mean(1), len(peak)
    if not len(picture := np.flatnonzero(shares > LIT)):
        return 0, rows
    first, end, blur = int(picture[0]), int(picture[-1]) + 1, max(2, round(BLUR * rows))
    if min(first, rows - end) <= blur or abs(first - (rows - end)) > max(2, UNEVEN * rows):
        return 0, rows
    for bar in (shares[: first - blur], shares[end + blur :][::-1]):
        if bar.mean() > STRAY or bar[-1] > LIT / 2:
            return 0, rows
    if end - first <= 2 * blur:
        return 0, rows
    levels = peak[first:end].mean(1)
    return first + _bleed(levels[: blur + 1]), end - _bleed(levels[::-1][: blur + 1])


def _bleed(levels: NDArray[np.float64]) -> int:
    """How many of an edge's rows, from the outside in, are only colour that ran into the bar."""
    return int(np.argmax(levels >= levels[-1] * 2 / 3))
