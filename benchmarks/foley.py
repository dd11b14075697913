"""The built-in generator's Foley, measured on the stems that the daemon writes.

    python benchmarks/foley.py hits | ambience | speed
    python benchmarks/foley.py picture FOLDER    (where its drawn films are kept)
    python benchmarks/foley.py videos CORPUS
    python benchmarks/foley.py sounds CORPUS... --judge FILE [--split validation] [--sheet PNG]

`python -m mmsep_daemon.training.foley.judge` trains the judge. A sheet needs matplotlib.
"""

import argparse
import csv
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import av
import numpy as np
import soundfile
import torch
from safetensors.torch import load_file

from mmsep_clients import Client
from mmsep_daemon.engines.builtin.foley import mel
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS, offered
from mmsep_daemon.training.foley.judge import CROP, NAMES, Judge, hear
from mmsep_daemon.training.library import read_clips, validation_groups

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from films import ACTIONS, CAMERAS, Film, gap_depths, match, onsets
from videos import FILM, NTSC, write_video

RATES = (12, 16, FILM, 25, NTSC, 60)
IMPACTS = ("footsteps", "door knock", "wood impact", "punch", "metal impact")
STRUCK = ("drum", "hammering", "chopping", "gunshot", "fireworks")  # in the labels of videos
JOINS = 4.8 + 3.52 * np.arange(16)  # where one scene takes over from another
DIMENSIONS = 16  # of the Fréchet distance, since a sound has few real clips


def make(query, video=None, **options):
    """`(takes, frames)`."""
    with tempfile.TemporaryDirectory() as folder, Client() as client:
        result = client.generate(video, query, model="builtin", output=folder, **options).wait()
        return np.stack([soundfile.read(stem.path, dtype="float32")[0] for stem in result.stems])


class Timing:
    def __init__(self):
        self.hits = self.met = self.stray = self.doubled = 0
        self.depths = []

    def add(self, samples, hits):
        met, stray = match(onsets(samples), hits)
        self.hits, self.met, self.stray = (
            self.hits + len(hits),
            self.met + met,
            self.stray + len(stray),
        )
        self.doubled += sum(
            abs(JOINS - t).min() < 0.25 and any(abs(t - hit) < 0.25 for hit in hits) for t in stray
        )
        self.depths += gap_depths(samples, hits)

    def __str__(self):
        return (
            f"{self.met}/{self.hits} hits met ({self.met / max(1, self.hits):.0%}), "
            f"{self.stray} stray ({self.stray / max(1, self.met + self.stray):.1%}), "
            f"{self.doubled} doubled near a join"
        ) + (
            f"; gaps {np.median(self.depths):.0f} dB down, least {min(self.depths):.0f}, "
            f"{np.mean(np.array(self.depths) >= 40):.1%} at 40 or more"
            if self.depths
            else ""
        )


def picture(args):
    scores = defaultdict(Timing)
    (folder := args.folders[0]).mkdir(exist_ok=True)
    cases = product(enumerate(RATES), enumerate((*ACTIONS, None)))
    for seed, ((r, fps), (a, action)) in enumerate(cases, 1000):
        camera = CAMERAS[(r + a) % len(CAMERAS)]
        film = Film(action, camera, 8.6, seed, plain=camera in ("fixed", "cuts") and r % 2)
        if not (clip := folder / f"{seed}.mp4").exists():
            write_video(clip, film, 8.6, fps, options={"preset": "veryfast", "crf": "20"})
        (samples,) = make(IMPACTS[(r + 2 * a) % len(IMPACTS)], clip, seed=seed)
        for name in ("all", f"{float(fps):.4g} fps", action or "no subject", camera):
            scores[name].add(samples, film.hits)
    for name, score in sorted(scores.items()):
        print(f"{name}: {score}")


def hits(_):
    """A hit falls within 0.1 s of every join."""
    rng, totals = np.random.default_rng(0), defaultdict(Timing)
    for sound in offered():
        if (kind := SOUNDS[sound].kind) != "bed":
            times = 0.4 + 0.88 * np.arange(13) + rng.uniform(-0.1, 0.1, 13)
            score = Timing()
            for samples in make(sound, hits=times.tolist(), duration=12, takes=3):
                score.add(samples, times)
                totals[kind].add(samples, times)
            print(f"{sound}: {score}", flush=True)
    for kind, score in totals.items():
        print(f"Every {kind}: {score}")


def likeness(a, b):
    """The correlation of two sounds' fine detail at each lag, in mel frames."""
    details = []
    for samples in (a, b):
        x = mel.compress(1e-3 * mel.band_power(torch.from_numpy(samples)))
        x = x - torch.avg_pool1d(x.T, 25, 1, 12, count_include_pad=False).T
        details.append(torch.fft.rfft(x / x.norm(), 2 * len(x), 0))
    return torch.fft.irfft((details[0] * details[1].conj()).sum(1))[: len(x)] / torch.linspace(
        1, 1 / len(x), len(x)
    )


def ambience(_):
    print("sound | likeness to itself, 3 to 15 s on | to another take | dB at joins | elsewhere")
    for sound in offered():
        if SOUNDS[sound].kind == "bed":
            (first,), (second,) = (
                make(sound, duration=s, takes=n)[-1:] for s, n in ((30, 1), (5, 2))
            )
            loop = likeness(first, first)[3 * mel.FRAME_RATE : 15 * mel.FRAME_RATE].max()
            other = likeness(first[: len(second)], second)[: 2 * mel.FRAME_RATE].max()
            steps = np.abs(np.diff(20 * np.log10(first[: 93 * 15360].reshape(93, -1).std(1))))
            joins = np.round(JOINS[JOINS < 29] / 0.32).astype(int) - 1
            at, away = steps[joins].mean(), np.delete(steps, joins).mean()
            print(f"{sound} | {loop:.2f} | {other:.2f} | {at:.1f} | {away:.1f}", flush=True)


def speed(_):
    make("rain", duration=1)
    began = time.perf_counter()
    make("rain", duration=60)
    print(f"{60 / (time.perf_counter() - began):.1f} times real time")


def rows(folder, split):
    with (folder / "manifest.tsv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == split]


def videos(args):
    """A real video's own onsets stand for its hits, though some are made off screen."""
    total, chance = Timing(), Timing()
    for row in rows(args.folders[0], "test"):
        if row["path"].endswith(".mp4") and any(word in row["label"] for word in STRUCK):
            with av.open(path := args.folders[0] / row["path"]) as file:
                mono = av.AudioResampler("flt", "mono", mel.RATE)
                pieces = [piece for frame in file.decode(audio=0) for piece in mono.resample(frame)]
            heard = onsets(np.concatenate([piece.to_ndarray()[0] for piece in pieces]))
            (samples,), score = make("wood impact", path), Timing()
            score.add(samples, heard)
            total.add(samples, heard)
            chance.add(np.roll(samples, len(samples) // 3), heard)
            print(f"{path.stem}: {str(score).split(';')[0]}", flush=True)
    print(f"All: {str(total).split(';')[0]}\nOut of sync: {str(chance).split(';')[0]}")


def embed(judge, samples):
    """Of each 3 s that holds sound. A shorter clip repeats after a pause, as in training."""
    power = hear(torch.from_numpy(samples))
    while len(power) < CROP:
        power = torch.cat([power, power.new_zeros(CROP // 6, power.shape[1]), power])[:CROP]
    crops = power.unfold(0, CROP, CROP // 4).mT
    peaks = crops.amax((1, 2))
    with torch.no_grad():
        return judge.embed(crops[peaks > 1e-3 * peaks.max()][:5])


def frechet(a, b):
    spreads = a.T.cov(), b.T.cov()
    shared = torch.linalg.eigvals(spreads[0] @ spreads[1]).real.clamp(min=0).sqrt().sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + sum(spreads).trace() - 2 * shared)


def sounds(args):
    judge = Judge().eval()
    judge.load_state_dict(load_file(args.judge))
    clips = read_clips(args.folders)
    held_out = validation_groups(clips)
    seen = [(c.label, c.path) for c in clips if c.group not in held_out]
    unseen = [(c.label, c.path) for c in clips if c.group in held_out]
    if args.split == "test":
        unseen = [(r["label"], f / r["path"]) for f in args.folders for r in rows(f, "test")]

    def recordings(listed, sound, most):
        paths = [path for label, path in listed if label == sound and path.suffix != ".mp4"]
        chosen = np.random.default_rng(0).permutation(len(paths))[:most]
        return [soundfile.read(paths[index], dtype="float32")[0] for index in chosen]

    embedded, shown = {}, {}
    for sound in offered():
        made = [take for seed in (1, 2) for take in make(sound, duration=5, takes=6, seed=seed)]
        sets = made, recordings(unseen, sound, 99), recordings(seen, sound, len(made))
        embedded[sound] = [[embed(judge, samples) for samples in each] for each in sets]
        shown[sound] = [*sets[2][:2], *made[:3]]
    trained = torch.cat([crops for sets in embedded.values() for crops in sets[2]])
    _, spread, axes = torch.linalg.svd(trained - trained.mean(0), full_matrices=False)
    scale = (spread[:DIMENSIONS].square().sum() / len(trained)).sqrt()
    project = axes[:DIMENSIONS].T / scale  # so that all sounds together have a variance of 1

    print("sound | generated named | real named | distance to real: generated | training clips")
    totals = []
    for sound, (made, real, training) in embedded.items():
        named = [
            [NAMES[judge.name(crops).mean(0).argmax()] == sound for crops in each]
            for each in (made, real)
        ]
        distances = "- | -"
        if sum(map(len, real)) > 2:
            a, b, c = (torch.cat(each) @ project for each in (made, training, real))
            totals.append([*map(np.mean, named), frechet(a, c), frechet(b, c)])
            distances = f"{totals[-1][2]:.2f} | {totals[-1][3]:.2f}"
        print(f"{sound} | {' | '.join(f'{sum(n)}/{len(n)}' for n in named)} | {distances}")
    print(f"Mean of {len(totals)} |", " | ".join(f"{mean:.2f}" for mean in np.mean(totals, 0)))
    if args.sheet:
        draw(shown, args.sheet)


def draw(shown, path):
    """For each sound, two real clips and three takes."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(len(shown), 5, figsize=(20, 1.6 * len(shown)))
    for row, (sound, examples) in zip(axes, shown.items(), strict=True):
        for index, (axis, samples) in enumerate(zip(row, examples, strict=True)):
            power = mel.band_power(torch.from_numpy(samples[: 5 * mel.RATE]))
            axis.imshow(
                mel.compress(power / power.max()).T, origin="lower", aspect="auto", vmin=-1.5
            )
            axis.set(title=f"{sound}, {'real' if index < 2 else 'generated'}", xlim=(0, 625))
            axis.axis("off")
    figure.tight_layout()
    figure.savefig(path)


if __name__ == "__main__":
    measures = {f.__name__: f for f in (picture, hits, ambience, speed, videos, sounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--judge", type=Path)
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--sheet", type=Path)
    arguments = parser.parse_args()
    measures[arguments.measure](arguments)
