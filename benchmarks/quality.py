"""Separation quality through `mmsep batch`.

    python benchmarks/quality.py MIXTURES [--all] [--picture [FILMS]]

MIXTURES holds `queries.tsv` (id, task, query, other) and, for each id, `<id>.mix.wav` and
`<id>.target.wav` in mono. Each target stem is left there as `<id>.estimate.wav`. FILMS is a
folder of any real videos, to stand as further unrelated pictures.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

from mmsep_clients.cli.demo import si_sdr
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from puppets import PUPPETS
from test_lexicon import HELD_OUT
from videos import write_video

MMSEP = Path(sys.executable).with_name("mmsep")
RATE = 48_000
MOST_TWINS = 10  # of one label
# From a mixture and an unrelated one: the file's channels, and which of them to score.
LAYOUTS = {
    "anti-phase stereo": lambda mix, other: ([mix, -mix], 0),
    "40 dB quieter": lambda mix, other: ([mix / 100], 0),
    "centre of 5.1": lambda mix, other: ([other, other, mix, 0 * mix, other / 2, other / 2], 2),
}


def load(folder, row, role):
    return soundfile.read(folder / f"{row['id']}.{role}.wav")[0]


def targets(cues):
    """The target stem `(channels, frames)` of each (audio, query, negative, video).

    It is None where the query is refused.
    """
    with tempfile.TemporaryDirectory() as scratch:
        with (sheet := Path(scratch, "cues.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([("audio", "query", "negative", "video"), *cues])
        done = subprocess.run([MMSEP, "batch", sheet, "-o", scratch, "--json"], capture_output=True)
        for answer in map(json.loads, done.stdout.splitlines()):
            if "error" not in answer:
                yield soundfile.read(answer["stems"][0]["path"], always_2d=True)[0].T
            elif answer["error"]["code"] == "unknown_query":
                yield None
            else:
                sys.exit(answer["error"]["message"])


def run(audio, queries, negatives=("",), videos=("",), channel=0):
    """The shorter columns repeat."""
    cues = zip(audio, cycle(queries), cycle(negatives), cycle(videos))
    return (stem if stem is None else stem[channel] for stem in targets(cues))


def report(title, folder, rows, estimates):
    gains = {}
    for row, estimate in zip(rows, estimates, strict=True):
        truth = load(folder, row, "target")
        mix = load(folder, row, "mix")
        gain = 0 if estimate is None else si_sdr(estimate, truth) - si_sdr(mix, truth)
        gains.setdefault(row["task"], []).append(gain)
    scores = (
        f"{len(g)} {task} {np.mean(g):.2f} (median {np.median(g):.2f})" for task, g in gains.items()
    )
    print(f"{title}, SI-SDRi in dB: {', '.join(scores)}", flush=True)


def levels(title, folder, rows, estimates, role):
    decibels = [
        20 * np.log10(estimate.std() / load(folder, row, role).std())
        for row, estimate in zip(rows, estimates, strict=True)
    ]
    low, middle, high = np.percentile(decibels, [10, 50, 90])
    print(f"{title}: median {middle:.1f} dB, 10% under {low:.1f}, 10% over {high:.1f}", flush=True)


def mixes(folder, rows):
    return [folder / f"{row['id']}.mix.wav" for row in rows]


def wordings(folder, rows, plain):
    """Each mixture is asked for in words that nothing was trained or tuned on."""
    ways = {}
    for line in HELD_OUT.replace("\n    ", " ").strip().splitlines():
        names, texts = line.split(": ")
        for name in names.split("|"):
            ways.setdefault(name, []).extend(texts.split("; "))
    rng = np.random.default_rng(0)
    found = list(run(mixes(folder, rows), [rng.choice(ways[row["query"]]) for row in rows]))
    report("In untrained words, with a refusal as 0 dB", folder, rows, found)
    taken = [index for index, stem in enumerate(found) if stem is not None]
    for title, stems in (("untrained words", found), ("the plain label", plain)):
        some, chosen = zip(*((rows[index], stems[index]) for index in taken), strict=True)
        report(f"The {len(taken)} not refused, by {title}", folder, some, chosen)


def layouts(folder, rows, plain):
    report("Every fifth, in mono", folder, rows, plain)
    for title, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{row['id']}.wav") for row in rows]
            for row, other, path in zip(rows, rows[1:] + rows[:1], files, strict=True):
                channels, scored = layout(load(folder, row, "mix"), load(folder, other, "mix"))
                soundfile.write(path, np.stack(channels, 1), RATE, "FLOAT", format="WAVEX")
            found = run(files, [row["query"] for row in rows], channel=scored)
            report(f"Every fifth, {title}", folder, rows, found)


def kind(query):
    if query == "speech":
        return query
    return "steady effects" if query in SOUNDS and SOUNDS[query].kind == "bed" else "other effects"


def make_twins(folder, rows, scratch):
    """Mixtures of two targets with one label, each with a film of the first in every style."""
    kinds, twins = {}, []
    for row in rows:
        kinds.setdefault(row["query"], []).append(row)
    for query, alike in kinds.items():
        for row, other in list(zip(alike[::2], alike[1::2], strict=False))[:MOST_TWINS]:
            # Two excerpts of one short recording may be the same, so the second starts elsewhere.
            target, twin = load(folder, row, "target"), load(folder, other, "target")
            for role, signal in (("target", target), ("mix", target + np.roll(twin, 125_000))):
                soundfile.write(scratch / f"{row['id']}.{role}.wav", signal, RATE, "FLOAT")
            for style, puppet in PUPPETS.items():
                write_video(scratch / f"{row['id']}.{style}.mp4", puppet(target), 8, fps=24)
            twins.append(row | {"task": kind(query)})
    return twins


def picture(folder, rows, films):
    with tempfile.TemporaryDirectory() as name:
        twins = make_twins(folder, rows, scratch := Path(name))
        audio, queries = mixes(scratch, twins), [row["query"] for row in twins]
        report(f"{len(twins)} pairs of one kind, by text", scratch, twins, run(audio, queries))
        for style in PUPPETS:
            videos = [scratch / f"{row['id']}.{style}.mp4" for row in twins]
            for title, texts in (("text and", queries), ("only", [""])):
                found = run(audio, texts, videos=videos)
                report(f"The same, by {title} a picture that {style}", scratch, twins, found)
        drawn = sorted(scratch.glob("*.mp4"))
        audio, queries = mixes(folder, rows), [row["query"] for row in rows]
        strangers = [
            next(path for path in drawn[index % len(drawn) :] + drawn if row["id"] not in path.name)
            for index, row in enumerate(rows)
        ]
        for origin, videos in (("drawn", strangers), ("real", films)):
            if videos:
                found = run(audio, queries, videos=videos)
                report(f"With an unrelated {origin} picture", folder, rows, found)


def main():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixtures", type=absolute)
    parser.add_argument("--all", action="store_true", help="negatives, absence, words and layouts")
    parser.add_argument("--picture", metavar="FILMS", nargs="?", type=absolute, const=True)
    args = parser.parse_args()
    folder = args.mixtures
    with (folder / "queries.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    paths, queries = mixes(folder, rows), [row["query"] for row in rows]
    plain = list(run(paths, queries))
    for row, stem in zip(rows, plain, strict=True):
        soundfile.write(folder / f"{row['id']}.estimate.wav", stem, RATE, "FLOAT")
    report("By the query alone", folder, rows, plain)
    levels("The stem against the true target", folder, rows, plain, "target")
    if args.all:
        others = [row["other"] for row in rows]
        report("With a negative", folder, rows, run(paths, queries, others))
        rng = np.random.default_rng(0)
        absent = [rng.choice(sorted(set(queries) - {row["query"], row["other"]})) for row in rows]
        levels("An absent sound against the mixture", folder, rows, run(paths, absent), "mix")
        wordings(folder, rows, plain)
        layouts(folder, rows[::5], plain[::5])
    if args.picture:
        picture(folder, rows, [] if args.picture is True else sorted(args.picture.glob("*.mp4")))


if __name__ == "__main__":
    main()
