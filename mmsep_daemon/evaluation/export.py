"""Estimates beside their truth, in the layout that av-benchmark reads."""

import csv
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import soundfile

from mmsep_daemon.evaluation.cases import Case
from mmsep_daemon.evaluation.results import Trial
from mmsep_daemon.evaluation.sounds import load


def export(trials: Sequence[Trial], cases: Mapping[int, Case], output: Path) -> None:
    captions = defaultdict(list)
    for trial in trials:
        if not (trial.estimate and (case := cases[trial.row]).target):
            continue
        folder = output / "av-benchmark" / f"{trial.model}.{trial.mode}.{trial.kind}"
        # It cuts up names of 20, 21 and 30 characters, and reads one of digits as a number.
        name = f"row{trial.row:06}"
        for role, path in (("gt", case.target), ("pred", output / trial.estimate)):
            sound = load(path)
            soundfile.write(
                _made(folder / role) / f"{name}.wav", sound.samples.T, sound.rate, "FLOAT"
            )
        if case.video:
            shutil.copyfile(case.video, _made(folder / "video") / f"{name}.mp4")
        if case.query:
            captions[folder].append((name, case.query))
    for folder, rows in captions.items():
        with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("name", "caption"), *rows])


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
