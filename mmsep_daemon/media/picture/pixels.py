"""From a decoded frame to upright 8-bit RGB of the size that a model takes.

One pass of FFmpeg's scaler goes from the cropped planes to the small picture, and only that is
turned. A 4K frame is never copied or converted at its own size.
"""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import av
import numpy as np
from av.filter import Graph
from numpy.typing import NDArray

from mmsep_daemon.media.picture import hdr

Pixels = NDArray[np.uint8]
Crop = tuple[float, float, float, float]
"""Left, top, width and height, in fractions of the displayed frame."""
WHOLE: Crop = (0, 0, 1, 1)

# Catmull-Rom, widened when it shrinks: the antialiased bicubic that the models were trained with.
_BICUBIC = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp:param0=0:param1=0.5"
_UNSTATED_MATRIX = 2
SLIVER = 4  # times as long as it is wide


class Shape(NamedTuple):
    width: int
    height: int
    fit: Literal["squash", "centre"] = "squash"


@dataclass(frozen=True)
class Display:
    """How stored pixels are shown: transposed first, then flipped."""

    width: Fraction | int  # as displayed, in square pixels
    height: Fraction | int
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction) -> "Display":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # A stored point (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        width, height = frame.width * pixel_aspect, frame.height
        if abs(b) > abs(a):
            return cls(height, width, True, c < 0, b < 0)
        return cls(width, height, False, a < 0, d < 0)

    def upright(self, pixels: Pixels) -> Pixels:
        turned = pixels.swapaxes(0, 1) if self.transpose else pixels
        return turned[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]

    def stored(self, crop: Crop) -> Crop:
        x, y, width, height = crop
        x, y = 1 - x - width if self.flip_x else x, 1 - y - height if self.flip_y else y
        return (y, x, height, width) if self.transpose else (x, y, width, height)


class Shaper:
    """Prepares the frames of one file in one shape."""

    def __init__(self, display: Display, crop: Crop, shape: Shape) -> None:
        width, height = shape.width, shape.height
        if shape.fit == "centre":
            crop = _middle(crop, display.width * height / (display.height * width))
            across = max(1, round(display.width * crop[2]))
            down = max(1, round(display.height * crop[3]))
            scale = max(Fraction(width, across), Fraction(height, down))
            width, height = int(across * scale), int(down * scale)
        self._display, self._crop = display, display.stored(crop)
        left, top = round((width - shape.width) / 2), round((height - shape.height) / 2)
        self._kept = np.s_[top : top + shape.height, left : left + shape.width]
        self._size = (height, width) if display.transpose else (width, height)
        self._graphs: dict[tuple[object, ...], Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        """`(height, width, 3)`."""
        steps = self._steps(frame)
        key = (frame.width, frame.height, frame.format.name, *steps)
        if key not in self._graphs:  # A stream may change its size, or mix fields and frames.
            self._graphs = {key: _graph(frame, steps)}
        self._graphs[key].vpush(frame)
        small = self._graphs[key].vpull().to_ndarray()
        if frame.color_trc in hdr.TRANSFERS:
            small = hdr.to_standard(np.asarray(small, np.uint16), frame.color_trc)
        return self._display.upright(np.asarray(small, np.uint8))[self._kept].copy()

    def _steps(self, frame: av.VideoFrame) -> list[tuple[str, str]]:
        steps, rows = [], frame.height
        if frame.interlaced_frame:  # One field is one moment, so it has no combs.
            steps, rows = [("field", "top")], (rows + 1) // 2
        x, y, width, height = self._crop
        # The crop filter garbles deep colour unless it starts on a chroma sample.
        left, across = _run(x, width, frame.width, 4 // frame.format.chroma_width(4))
        top, down = _run(y, height, rows)
        scale = f"{self._size[0]}:{self._size[1]}:{_BICUBIC}"
        if frame.colorspace == _UNSTATED_MATRIX and (frame.width >= 1280 or frame.height > 576):
            scale += ":in_color_matrix=bt709"  # as players assume of HD
        depth = "rgb48le" if frame.color_trc in hdr.TRANSFERS else "rgb24"
        crop = f"{across}:{down}:{left}:{top}:exact=1"
        return [*steps, ("crop", crop), ("scale", scale), ("format", depth)]


def _middle(crop: Crop, aspect: float | Fraction) -> Crop:
    """Shortens a sliver, which would be enlarged to gigabytes before its centre was cut out."""
    x, y, width, height = crop
    across, down = min(width, SLIVER * height / aspect), min(height, SLIVER * width * aspect)
    return x + (width - across) / 2, y + (height - down) / 2, across, down


def _run(start: float, share: float, size: int, step: int = 1) -> tuple[int, int]:
    """The first pixel and the count, which is at least one."""
    first = min(round(start * size) + step - 1, size - 1) // step * step
    return first, max(1, min(round((start + share) * size), size) - first)


def _graph(frame: av.VideoFrame, steps: list[tuple[str, str]]) -> Graph:
    graph = Graph()
    source = graph.add_buffer(frame, time_base=Fraction(1))
    filters = [graph.add(*step) for step in steps]
    graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
    return graph
