"""Compressed sound and sound tracks, made and read back with PyAV alone."""

import os
from contextlib import closing

import av
import numpy as np

from helpers import noise
from mmsep_daemon.media.audio import open_audio

RATE = 48000
ROUNDS = int(os.environ.get("MMSEP_FUZZ", "1"))


def sweep(channels, seconds):
    """Something that a lossy codec keeps, and that no shift of it resembles."""
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = 1 + 0.1 * np.arange(channels)[:, None]
    return (0.3 * np.sin(2 * np.pi * pitch * (200 * time + 20 * time**2))).astype(np.float32)


def hiss(channels, seconds):
    """A sweep with bursts of noise, which make a codec change its blocks and draw on reserves."""
    bursts = np.arange(seconds * RATE) % 30_000 < 9000
    return sweep(channels, seconds) + noise(channels, seconds * RATE, peak=0.2) * bursts


def encode(
    path, audio, codec, layout="stereo", fps=None, timecode=None, *,
    delay=0, hole=None, rate=RATE, options=None, muxer=None, languages=(), title="",
):  # fmt: skip
    """A list of layouts makes a track for each, from the next channels of `audio`."""
    layouts = [] if codec is None else [layout] if isinstance(layout, str) else layout
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        container.metadata["title"] = title
        mxf = path.suffix == ".mxf"  # Its picture lasts as long as its sound.
        if fps:
            kind = "mpeg2video" if mxf else "mpeg4"
            picture = container.add_stream(kind, rate=fps, width=32, height=32)
            if timecode:
                picture.metadata["timecode"] = timecode
        tracks = [container.add_stream(codec, rate, options, layout=one) for one in layouts]
        for track, language in zip(tracks, languages, strict=False):
            track.metadata["language"] = language
        if fps:
            for _ in range(int(audio.shape[1] * fps / rate) + 1 if mxf else 10):
                black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                container.mux(picture.encode(black))
            container.mux(picture.encode())
        for start in range(0, audio.shape[1] if tracks else 0, rate):
            rows = iter(audio[:, start : start + rate])
            for track in tracks * (start != hole):
                piece = np.stack([next(rows) for _ in track.codec_context.layout.channels])
                frame = av.AudioFrame.from_ndarray(piece, "fltp", track.codec_context.layout)
                frame.sample_rate, frame.pts = rate, start + delay
                container.mux(track.encode(frame))
        for track in tracks:
            container.mux(track.encode())
    return path


def remux(path, copy, without=()):
    """The same packets of sound in another container, but for those numbered in `without`."""
    with av.open(str(path)) as source, av.open(str(copy), "w") as container:
        track = container.add_stream_from_template(source.streams.audio[0])
        for number, packet in enumerate(source.demux(audio=0)):
            if packet.size and number not in without:
                packet.stream = track
                container.mux(packet)
    return copy


def played(path):
    """`(channels, frames)` of the first track, decoded from its start."""
    with av.open(str(path)) as container:
        convert = av.AudioResampler("fltp").resample
        frames = (out for frame in container.decode(audio=0) for out in convert(frame))
        return np.concatenate([frame.to_ndarray() for frame in frames], 1)


def heard(path, start=0, end=None):
    """The frames that mmsep reads, in overlapping windows as a job does, and its warnings."""
    with closing(open_audio(path)) as source:
        end = source.prepare(start, end, lambda: None)
        starts = range(start, end, RATE)
        windows = [source.read(at, min(RATE + 999, end - at))[:, :RATE] for at in starts]
        return np.concatenate(windows, 1), source.warnings


def region(path, start, end=None):
    return heard(path, start, end)[0]
