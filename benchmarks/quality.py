"""Separation quality through `mmsep batch`.

    python benchmarks/quality.py MIXTURES [--all]

MIXTURES holds `queries.tsv` (id, task, query, other) and, for each id, `<id>.mix.wav` and
`<id>.target.wav` in mono. Each target stem is left there as `<id>.estimate.wav`.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from mmsep_clients.cli.demo import si_sdr

MMSEP = Path(sys.executable).with_name("mmsep")
# From a mixture and an unrelated one: the file's channels, and which of them to score.
LAYOUTS = {
    "anti-phase stereo": lambda mix, other: ([mix, -mix], 0),
    "40 dB quieter": lambda mix, other: ([mix / 100], 0),
    "centre of 5.1": lambda mix, other: ([other, other, mix, 0 * mix, other / 2, other / 2], 2),
}


def load(folder, row, role):
    return soundfile.read(folder / f"{row['id']}.{role}.wav")[0]


def targets(cues):
    """The path of the target stem of each (audio, query, negative), valid until the next."""
    with tempfile.TemporaryDirectory() as scratch:
        with (sheet := Path(scratch, "cues.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([("audio", "query", "negative"), *cues])
        command = [MMSEP, "batch", sheet, "-o", scratch, "--json"]
        done = subprocess.run(command, capture_output=True, check=True)
        for line in done.stdout.splitlines():
            yield json.loads(line)["stems"][0]["path"]


def report(title, folder, rows, estimates):
    gains = {}
    for row, estimate in zip(rows, estimates, strict=True):
        truth = load(folder, row, "target")
        gain = si_sdr(estimate, truth) - si_sdr(load(folder, row, "mix"), truth)
        gains.setdefault(row["task"], []).append(gain)
    scores = (f"{task} {np.mean(g):.2f} (median {np.median(g):.2f})" for task, g in gains.items())
    print(f"{title}, SI-SDRi in dB: {', '.join(scores)}", flush=True)


def levels(title, folder, rows, estimates, role):
    decibels = [
        20 * np.log10(estimate.std() / load(folder, row, role).std())
        for row, estimate in zip(rows, estimates, strict=True)
    ]
    low, middle, high = np.percentile(decibels, [10, 50, 90])
    print(f"{title}: median {middle:.1f} dB, 10% under {low:.1f}, 10% over {high:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixtures", type=lambda text: Path(text).absolute())
    parser.add_argument("--all", action="store_true", help="also negatives, absence and layouts")
    args = parser.parse_args()
    folder = args.mixtures
    with (folder / "queries.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    paths = [folder / f"{row['id']}.mix.wav" for row in rows]

    def run(audio, queries, negatives):
        cues = zip(audio, queries, negatives, strict=False)
        return (soundfile.read(path, always_2d=True)[0].T for path in targets(cues))

    queries, none = [row["query"] for row in rows], [""] * len(rows)
    for row, path in zip(rows, targets(zip(paths, queries, none, strict=True)), strict=True):
        shutil.copy(path, folder / f"{row['id']}.estimate.wav")
    plain = [load(folder, row, "estimate") for row in rows]
    report("By the query alone", folder, rows, plain)
    levels("The stem against the true target", folder, rows, plain, "target")
    if not args.all:
        return

    others = [row["other"] for row in rows]
    report("With a negative", folder, rows, (s[0] for s in run(paths, queries, others)))
    rng = np.random.default_rng(0)
    absent = [rng.choice(sorted(set(queries) - {row["query"], row["other"]})) for row in rows]
    levels("An absent sound against the mixture", folder, rows, run(paths, absent, none), "mix")

    some = rows[::5]
    report("Every fifth, in mono", folder, some, plain[::5])
    for title, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{row['id']}.wav") for row in some]
            for row, other, path in zip(some, some[1:] + some[:1], files, strict=True):
                channels, scored = layout(load(folder, row, "mix"), load(folder, other, "mix"))
                soundfile.write(path, np.stack(channels, 1), 48000, "FLOAT", format="WAVEX")
            found = (stem[scored] for stem in run(files, queries[::5], none))
            report(f"Every fifth, {title}", folder, some, found)


if __name__ == "__main__":
    main()
