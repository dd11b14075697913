"""What the `faithful` rendering of a mel estimate costs, given the true target as the estimate.

    python benchmarks/rendering.py MIXTURES

MIXTURES is as for `quality.py`.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import torch

from mmsep_clients.cli.demo import si_sdr
from mmsep_daemon.engines.interface import Mel
from mmsep_daemon.engines.mmaudio import mel
from mmsep_daemon.engines.mmaudio.engine import MMAudioSeparator
from mmsep_daemon.pipeline import level
from mmsep_daemon.pipeline.mel_mask import mask_of
from mmsep_daemon.pipeline.render import faithful

ESTIMATES = {
    "true": lambda bands: bands,
    "6 dB too loud": lambda bands: bands * 2,
    "6 dB too quiet": lambda bands: bands / 2,
    "a frame late": lambda bands: torch.cat([bands[:1], bands[:-1]]),
}


def gains(mix, target, rate):
    heard = level.condition(mix[None], rate, len(mix), MMAudioSeparator.needs)
    truth = torch.from_numpy(level.resample(target[None], rate, mel.RATE)) * heard.gain
    mixture, bands = mel.log_mel(heard.samples).exp(), mel.log_mel(truth).exp()
    hop_s = mel.HOP / mel.RATE
    for name, spoil in ESTIMATES.items():
        estimate = Mel(spoil(bands)[None], mixture, mel.filters(), hop_s, hop_s / 2)
        stem = faithful(mix[None], rate, mask_of(estimate, mel.RATE), 0)[0, 0]
        yield name, si_sdr(stem, target) - si_sdr(mix, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixtures", type=Path)
    folder = parser.parse_args().mixtures
    scores = defaultdict(lambda: defaultdict(list))
    with (folder / "queries.tsv").open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            (mix, rate), (target, _) = (
                soundfile.read(folder / f"{row['id']}.{role}.wav", dtype="float32")
                for role in ("mix", "target")
            )
            for name, gain in gains(mix, target, rate):
                scores[name][row["task"]].append(gain)
    for name, tasks in scores.items():
        print(f"{name}: {', '.join(f'{task} {np.mean(g):.2f}' for task, g in tasks.items())}")
