"""Speed and memory of MMAudioSep large and AudioSep through the daemon, beside the authors' code.

    python benchmarks/paper.py FOLDER VIDEO... [--mmaudiosep CHECKOUT] [--audiosep CHECKOUT]

The videos have sound, and are laid end to end: 20 s in all, and over 8 s in the first. FOLDER keeps
the seeded weights and a daemon's home, 22 GB, and gets a plot. The machine must be otherwise idle.
Our jobs and the authors' take turns, so that a change in the machine's pace falls on both. Holding
both takes 20 GB of memory.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE

import av
import numpy as np
import psutil
import seeded_model
import soundfile
from machine import print_pace
from PIL import Image, ImageDraw, ImageFont

import audiosep_files
from mmsep_clients import Client, Segment
from mmsep_daemon.engines.mmaudio.sampler import DRAFT_STEPS

RATE = 48_000
TITLES = {
    "text": "Text only",
    "first": "First prompt on a picture",
    "second": "A further prompt",
    "resynth": "A further prompt, resynth",
    "three prompts": "Three prompts on a picture",
    "draft text": "Draft, text only",
    "draft first": "Draft, first on a picture",
    "audiosep": "AudioSep, 60 s",
}
PARTS = ("prompts", "draft", "audiosep", "long")


def install(folder):
    def add(*arguments):
        command = [sys.executable, "-m", "mmsep_daemon.store", "add", *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    if not (folder / "home" / "installed").exists():
        seeded_model.files(folder / "large", threads=os.cpu_count() // 4 + 1)
        add(folder / "large", "--name", "large", "--mixture", "normalised")
        vocab = audiosep_files.write(folder / "audiosep", audiosep_files.full_size())["vocab"]
        vocab.write_text(json.dumps(json.loads(vocab.read_text()) | {"<mask>": 50_264}))
        add(folder / "audiosep", "--name", "any-text")
        (folder / "home" / "installed").touch()


def lay_out(videos, path):
    """Writes their sound as one mono file, and returns their picture as segments."""
    segments, sound = [], np.zeros(0, np.float32)
    for video in videos:
        segments.append(Segment(str(video.absolute()), 0.0, len(sound) / RATE))
        resampler = av.AudioResampler("flt", "mono", RATE)
        with av.open(video) as container:
            pieces = [p for frame in container.decode(audio=0) for p in resampler.resample(frame)]
        sound = np.concatenate([sound, *(piece.to_ndarray()[0] for piece in pieces)])
    soundfile.write(path, np.resize(sound, 60 * RATE), RATE, "FLOAT")
    return segments


class Authors(ExitStack):
    """Their models, each waiting in a process of its own."""

    def __init__(self, python):
        super().__init__()
        self.python, self.processes, self.seconds = python, {}, defaultdict(list)

    def load(self, model, *arguments):
        command = [self.python, Path(__file__).with_name("authors.py"), model, *arguments]
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        self.processes[model] = self.enter_context(process)
        if not process.stdout.readline():
            sys.exit(f"The authors' {model} did not start.")

    def time(self, model, job):
        if process := self.processes.get(model):
            print(job, file=process.stdin, flush=True)
            self.seconds[job].append(float(process.stdout.readline()))
            print(f"The authors' {job}: {self.seconds[job][-1]:.3f} s")


class Bench:
    def __init__(self, client, authors, audio, picture):
        self.client, self.authors, self.audio, self.picture = client, authors, audio, picture
        self.seconds, self.targets = defaultdict(list), {}

    def run(self, name, submit):
        processes = [psutil.Process(self.client.status().pid)]
        began, peak = time.perf_counter(), 0
        job = submit()
        processes += processes[0].children()
        while self.client.jobs()[-1].state in ("queued", "running"):
            peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.005 + min(0.2, (time.perf_counter() - began) / 200))
        result = job.wait()
        self.seconds[name].append(seconds := time.perf_counter() - began)
        self.targets[name] = soundfile.read(result.stems[0].path)[0]
        print(f"{name}: {seconds:.3f} s on {result.device}, {peak / 2**30:.1f} GiB")

    def separate(self, name, query, **options):
        options = {"model": "large", "end": 8} | options
        self.run(name, lambda: self.client.separate(self.audio, query, **options))

    def forget_picture(self):
        self.client.home.feature_cache.unlink(missing_ok=True)

    def warm(self):
        """Loads every network. A GPU also records its graphs, and gets its batches' memory."""
        self.forget_picture()
        self.separate("cold, text, one step", "warm", steps=1)
        on_gpu = self.client.status().device == "cuda"
        picture = self.picture if on_gpu else [Segment(self.picture[0].path, 0.0, 0, 0.1)]
        self.separate("warming", "warm", video=picture, steps=1, render="resynth")

    def prompts(self):
        self.forget_picture()
        for query in ("rain", "a crowd", "footsteps"):
            self.separate("draft text", query, draft=True)
            self.separate("text", query)
            self.authors.time("mmaudiosep", "text")
        self.separate("first", "a door", video=self.picture)
        self.authors.time("mmaudiosep", "picture")
        self.separate("second", "a voice", video=self.picture)
        self.separate("third", "traffic", video=self.picture)
        self.separate("resynth", "birds", video=self.picture, render="resynth")

    def draft(self):
        self.separate("Euler text", "footsteps", steps=DRAFT_STEPS)
        self.separate("Euler first", "a door", video=self.picture, steps=DRAFT_STEPS)
        self.forget_picture()
        self.separate("draft first", "a door", video=self.picture, draft=True)
        for name in ("draft text", "Euler text", "draft first", "Euler first"):
            full = self.targets[name.split()[1]]
            distance = np.linalg.norm(self.targets[name] - full) / np.linalg.norm(full)
            print(f"{name}: relative distance from the full result's stem {distance:.3f}")

    def audiosep(self):
        self.separate("warming", "dog", model="any-text")
        self.separate("audiosep", "dog bark", model="any-text", end=60)
        self.authors.time("audiosep", "audiosep")

    def long(self):
        self.forget_picture()
        self.separate("20 s by text", "footsteps", end=20)
        self.separate("20 s by picture", (), video=self.picture, end=20)
        self.separate("20 s by both, the picture seen", "a door", video=self.picture, end=20)
        self.run(
            "20 s generated, the picture seen",
            lambda: self.client.generate(self.picture, "a door", duration=20, model="large"),
        )


def compare(ours, theirs):
    """Their code keeps nothing between prompts, so each with picture costs the same."""
    ours, theirs = ({name: median(runs) for name, runs in side.items()} for side in (ours, theirs))
    if "third" in ours:
        ours["three prompts"] = ours["first"] + ours["second"] + ours["third"]
    if "picture" in theirs:
        theirs |= dict.fromkeys(("first", "second", "resynth", "draft first"), theirs["picture"])
        theirs |= {"three prompts": 3 * theirs["picture"], "draft text": theirs["text"]}
    pairs = {name: (ours[name], theirs[name]) for name in TITLES if name in ours and name in theirs}
    for name, (own, other) in pairs.items():
        print(f"{name}: {own:.2f} s against {other:.2f} s, {other / own:.1f}x")
    return pairs


def plot(pairs, path):
    """A pair of bars for each job."""
    image = Image.new("RGB", (760, 40 * len(pairs) + 10), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    scale = 430 / max(map(max, pairs.values()))
    for row, (name, pair) in enumerate(pairs.items()):
        pen.text((10, 40 * row + 16), TITLES[name], "black", font)
        for index, (who, colour) in enumerate([("mmsep", "#1668b3"), ("authors", "#b5b5b5")]):
            top, right = 40 * row + 8 + 16 * index, 210 + scale * pair[index]
            pen.rectangle((210, top, right, top + 13), colour)
            pen.text((right + 6, top), f"{who} {float(f'{pair[index]:.3g}'):g} s", "black", font)
    image.quantize(32).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--mmaudiosep", type=Path, help="a checkout of sony/mmaudiosep")
    parser.add_argument("--audiosep", type=Path, help="a checkout of Audio-AGI/AudioSep")
    parser.add_argument("--python", default=sys.executable, help="with their requirements")
    parser.add_argument(
        "--only", nargs="*", choices=PARTS, default=PARTS, help="draft needs prompts"
    )
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    folder = args.folder.absolute()
    os.environ.update(MMSEP_HOME=str(folder / "home"), MMSEP_IDLE_S="86400")
    install(folder)
    audio = folder / "sound.wav"
    with Client() as client, Authors(args.python) as authors:
        bench = Bench(client, authors, audio, lay_out(args.videos, audio))
        if args.mmaudiosep:
            authors.load("mmaudiosep", args.mmaudiosep, folder / "large", audio, args.videos[0])
        if args.audiosep:
            authors.load("audiosep", args.audiosep, folder, audio)
        try:
            bench.warm()
            for part in args.only:
                print_pace()
                getattr(bench, part)()
        finally:
            client.stop()
    if pairs := compare(bench.seconds, authors.seconds):
        plot(pairs, folder / "speed.png")


if __name__ == "__main__":
    main()
