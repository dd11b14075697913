"""`mmsep demo`: separates a scene whose true parts are known, and measures the result."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from mmsep_clients.cli.output import print_result
from mmsep_clients.cli.work import run
from mmsep_clients.client import Client
from mmsep_protocol.sdr import si_sdr
from mmsep_protocol.spectrogram import draw

RATE = 48_000
SECONDS = 12
QUERY = "siren"

Signal = NDArray[np.float64]


def demo(args: Namespace) -> None:
    rng = np.random.default_rng(0)
    truth = siren()
    scene = truth + rain(rng)
    with tempfile.TemporaryDirectory() as folder, Client() as client:
        path = Path(folder, "street.wav")
        soundfile.write(path, scene, RATE, "FLOAT")
        submit = partial(client.separate, path, QUERY, output=args.output)
        result = run(client, submit, "a siren in the rain")
        # These are named after the target, whose name was free, so no earlier take is replaced.
        target_path, residual_path = (Path(str(stem.path)) for stem in result.stems)
        scene_path = target_path.with_name(target_path.name.replace(".target", ".scene"))
        picture_path = scene_path.with_suffix(".png")
        scene_path.write_bytes(path.read_bytes())
    target, residual = soundfile.read(target_path)[0], soundfile.read(residual_path)[0]
    before, after = si_sdr(scene, truth), si_sdr(target, truth)
    null = float(np.abs(target + residual - scene).max())
    panels = {
        "Before: a siren in the rain": scene,
        f'After: "{QUERY}"': target,
        "The residual": residual,
    }
    draw(panels, RATE).save(picture_path)
    print_result(
        result, args.json, gain_db=after - before, scene=str(scene_path), picture=str(picture_path)
    )
    if not args.json:
        print(f"  {'scene':<9}{scene_path}\n  {'picture':<9}{picture_path}")
        print(f"Gain against the true siren: {after - before:.1f} dB of SI-SDR.")
        print(f"The target plus the residual differs from the scene by at most {null:.0e}.")


def siren() -> Signal:
    """`(frames, 2)`: a wail that passes from left to right."""
    time = np.arange(SECONDS * RATE) / RATE
    hertz = 1000 - 350 * np.cos(2 * np.pi * time / 4) + 60 * np.sin(4 * np.pi * time / 4)
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    wail = sum(np.sin(n * phase) / n**1.5 for n in range(1, 7))
    passing = 0.5 + 0.5 * np.sin(np.pi * time / SECONDS)
    pan = np.pi / 2 * (0.25 + 0.5 * time / SECONDS)
    return _at_level((wail * passing)[:, None] * np.stack([np.cos(pan), np.sin(pan)], 1))


def rain(rng: np.random.Generator) -> Signal:
    """`(frames, 2)`: countless drops, a few of them near, over a low wash."""
    shape = SECONDS * RATE, 2
    drops = rng.standard_normal(shape) * rng.lognormal(0, 0.8, shape) * (rng.random(shape) < 0.03)
    hertz = np.fft.rfftfreq(shape[0], 1 / RATE)[:, None]
    colour = hertz / (hertz + 150) / (1 + hertz / 2500)
    return _at_level(np.fft.irfft(np.fft.rfft(drops, axis=0) * colour, axis=0))


def _at_level(signal: Signal) -> Signal:
    return 0.05 * signal / float(signal.std())
