"""A job's picture as one strip across cuts and gaps, from which each window takes its part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.sight import Eye, Picture, Seen, View
from mmsep_daemon.media.picture.pixels import Shape
from mmsep_daemon.media.source import Source, Tags
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.footage import Footage, Want
from mmsep_daemon.pipeline.placement import Piece, exact, place
from mmsep_daemon.pipeline.viewer import Frames, Viewer
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Generate, Separate
from mmsep_protocol.times import day_seconds


class Timeline:
    """In a separation its time is that of the audio file. The request has at least one segment."""

    def __init__(
        self, request: Separate | Generate, cache: FeatureCache, audio: Source | None
    ) -> None:
        self._footage = Footage(request.crop, cache)
        self._viewer = Viewer(self._footage, cache)
        self.warnings: list[str] = []
        try:
            self._place(request, audio)
        except BaseException:
            self.close()
            raise
        ends = [piece.end for piece in self._pieces if piece.end is not None]
        self.start_s = min(piece.start for piece in self._pieces)
        self.end_s = max(ends) if len(ends) == len(self._pieces) else None
        self.grid_s = next((p.zero for p in self._pieces if not p.still), self._pieces[0].zero)
        """Windows that start a multiple of `GRID_S` from here share their features."""

    def _place(self, request: Separate | Generate, audio: Source | None) -> None:
        self._pieces: list[Piece] = []
        faults = []
        for segment in request.picture:
            file = self._footage.add(Path(segment.path))
            piece = place(segment, file, self._footage.facts[file], request, audio)
            if piece.end is None or piece.start < piece.end:
                self._pieces.append(piece)
                continue
            offset = (exact(segment.start) - piece.zero) * piece.rate
            faults.append(
                f"{file.path.name} is {float(piece.facts.seconds or 0):.3f} s long, and an offset "
                f"of {float(offset):.3f} s leaves none of it in its segment."
            )
        if not self._pieces:
            raise MmsepError(Code.BAD_REGION, f"{faults[0]} Check --video-offset.")
        warnings = [warning for piece in self._pieces for warning in piece.facts.warnings]
        self.warnings += dict.fromkeys(warnings + faults)

    def tags(self, rate: int) -> Tags:
        """Those of a recording at `rate` that starts at time 0, by the first segment's timecode."""
        first = self._pieces[0]
        clock = first.facts.clock
        if clock.fps is None or clock.first_s is None:
            return Tags(fps=clock.fps)
        seconds = clock.first_s + (first.start - first.zero) * first.rate - first.start
        seconds %= day_seconds(clock.fps, clock.drop_frame)
        return Tags(0, round(seconds * rate), clock.fps, clock.drop_frame)

    def shows(self, start_s: Fraction, end_s: Fraction) -> bool:
        """Whether there is picture anywhere between the two."""
        return any(piece.overlaps(start_s, end_s) for piece in self._pieces)

    def at(self, start_s: Fraction, then_s: Fraction | None = None) -> Picture:
        """`then_s` is where the next window starts, whose frames are decoded ahead."""
        return _Window(self._pieces, self._viewer, start_s, then_s)

    def close(self) -> None:
        self._viewer.close()
        self._footage.close()


@dataclass(frozen=True)
class _Window:
    pieces: Sequence[Piece]
    viewer: Viewer
    start: Fraction
    then: Fraction | None

    def see(self, eyes: Sequence[Eye], seconds: float, check: Check) -> list[Seen]:
        then = [] if self.then is None else self._frames(self.then, eyes, seconds)
        return self.viewer.see(eyes, self._frames(self.start, eyes, seconds), then, check)

    def _frames(self, start: Fraction, eyes: Sequence[Eye], seconds: float) -> list[Frames]:
        end = start + exact(seconds) + 1
        top_first = [piece for piece in self.pieces[::-1] if piece.overlaps(start, end)]
        return [
            [
                _want(top_first, start + Fraction(index, view.rate), view)
                for index in range(view.units(seconds) * view.stride + view.span)
            ]
            for view in (eye.view for eye in eyes)
        ]


def _want(top_first: Sequence[Piece], time: Fraction, view: View) -> Want | None:
    piece = next((piece for piece in top_first if piece.covers(time)), None)
    if piece is None or (piece.still and view.span > 1):
        return None
    if view.span == 1:  # On the picture's own grid, every window finds the same frames.
        steps = math.floor((time - piece.zero) * view.rate + Fraction(1, 2))
        time = piece.zero + Fraction(steps, view.rate)
    return Want(piece.file, piece.file_time(time), Shape(view.width, view.height, view.fit))
