"""Test videos, written with PyAV, and ways to find what a timeline shows of them."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mmsep_daemon.engines.sight import View
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_protocol.messages import File, Generate, Segment, Separate

NTSC, FILM = Fraction(30000, 1001), Fraction(24000, 1001)
BITS = 16


def write_video(
    path,
    frame_at,
    seconds=2,
    fps=25,
    codec="libx264",
    timecode=None,
    *,
    times=None,
    start=0,
    pix_fmt="yuv420p",
    options=None,
    muxer=None,
    setup=lambda stream: None,
    convert=None,
    audio=None,
    rate=48000,
    audio_codec="pcm_s16le",
    audio_start=0,
):
    """`frame_at(time)` gives RGB `(height, width, 3)` for a `Fraction` of seconds from the start.

    `times` replaces the steady rate, and `start` is the first frame's timestamp. `options` are the
    encoder's and `muxer` the container's. `audio` is `(1 or 2, frames)`.
    """
    tick = 1 / Fraction(fps)
    if times is None:
        times = [index * tick for index in range(round(seconds / tick))]
    if options is None:
        options = {"preset": "veryfast", "crf": "12"} if codec == "libx264" else {}
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        height, width, _ = frame_at(times[0]).shape
        stream = container.add_stream(codec, Fraction(fps), options, width=width, height=height)
        stream.cctx.pix_fmt, stream.cctx.thread_count = pix_fmt, 1
        if timecode:
            stream.metadata["timecode"] = timecode
        setup(stream)
        if audio is not None:
            layout = "mono" if len(audio) == 1 else "stereo"
            track = container.add_stream(audio_codec, rate, layout=layout)
            sound = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio, "f4"), "fltp", layout)
            sound.sample_rate, sound.pts = rate, round(audio_start * rate)
            container.mux([*track.encode(sound), *track.encode()])
        reformatter = av.video.reformatter.VideoReformatter()
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame_at(time)), "rgb24")
            frame = reformatter.reformat(frame, format=pix_fmt, threads=1, **convert or {})
            frame.colorspace, frame.color_trc = stream.cctx.colorspace, stream.cctx.color_trc
            frame.pts, frame.time_base = round((time + start) / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def flat(colour, width=32, height=32):
    return np.full((height, width, 3), colour, np.uint8)


def flashing(*times, lasts=Fraction(1, 10), width=32, height=32):
    """Grey, and white for `lasts` from each of the times."""
    grey, white = flat(60, width, height), flat(255, width, height)
    return lambda time: white if any(at <= time < at + lasts for at in times) else grey


def numbered(fps=25, first=0, width=64, height=32):
    """Each frame shows its own number, as stripes that `number_of` reads."""

    def frame_at(time):
        bits = (first + round(time * fps)) >> (np.arange(width) * BITS // width) & 1
        return np.broadcast_to((60 + 140 * bits).astype(np.uint8)[:, None], (height, width, 3))

    return frame_at


def number_of(pixels):
    """Of frames `(..., height, width, 3)`."""
    pixels = np.asarray(pixels)
    middles = ((np.arange(BITS) + 0.5) * pixels.shape[-2] / BITS).astype(int)
    return ((pixels[..., 0, middles, 1] > 130) << np.arange(BITS)).sum(-1)


class PixelEye:
    """Its features are the pixels themselves, `(count, span, height, width, 3)`."""

    def __init__(self, rate=25, width=64, height=2, fit="squash", span=1, stride=1, key="pixels"):
        self.view, self.key = View(rate, width, height, fit, span, stride), key
        self.encoded = 0

    def encode(self, frames, units, check):
        self.encoded += len(units)
        return frames[units].float()


def timeline(*segments, audio=None, cache=None, **options):
    """Of paths or segments, as a generation has it or, with the path of `audio`, a separation."""
    picture = tuple(s if isinstance(s, Segment) else Segment(str(s)) for s in segments)
    folder = Path(picture[0].path).parent
    cache = cache or FeatureCache(folder / "features.db")
    if audio is None:
        return closing(Timeline(Generate(picture=picture, **options), cache, None))
    with closing(open_audio(audio)) as source:
        return closing(
            Timeline(Separate(File(str(audio)), picture=picture, **options), cache, source)
        )


def see(strip, eye, start, seconds):
    return strip.at(Fraction(start)).see([eye], seconds, lambda: None)[0]


def numbers(strip, start, seconds):
    """The numbered frames at every 25th of a second from `start`, with None in a gap."""
    seen = see(strip, PixelEye(span=2), start, seconds + 0.04)
    found = iter(number_of(seen.features[:, 0]).tolist() if seen.shown.any() else ())
    every = [next(found) if shown else None for shown in seen.shown]
    times = (start + Fraction(step, 25) for step in range(len(every)))
    tick = Fraction(1, 10**6)
    return [n if strip.shows(t, t + tick) else None for n, t in zip(every, times, strict=True)]


def pixels(path, eye, time=0, **options):
    with timeline(path, **options) as strip:
        return see(strip, eye, time, 1 / eye.view.rate).features[0, 0].numpy()
