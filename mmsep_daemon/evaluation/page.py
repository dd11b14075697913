"""The report's page. It needs no script or network, and stays small for any number of rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
import soundfile

from mmsep_daemon.evaluation.cases import Case
from mmsep_daemon.evaluation.results import Results, Trial, grouped, in_words
from mmsep_daemon.evaluation.sounds import load
from mmsep_protocol.spectrogram import draw

MAX_LISTED = 100  # groups, and failures
MAX_EXAMPLES = 60
GROUP_EXAMPLES = 5
EXAMPLE_S = 20
MAX_TEXT = 600
RATE = 48_000
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>mmsep eval</title>
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } td, th { padding: .3em .6em; text-align: left }
tr { border-bottom: 1px solid #ccc } img { max-width: 100% }
figure { display: inline-block; margin: .5em 1em .5em 0 } h3 { margin: 2em 0 0 }
</style>"""


def write_page(results: Results, cases: Mapping[int, Case], output: Path) -> None:
    (output / "examples").mkdir()
    parts = [HEAD, *_summary(results), *_failures(results.trials)]
    groups = list(zip(results.groups, grouped(results.trials).values(), strict=True))[:MAX_EXAMPLES]
    for group, trials in groups:
        count = min(GROUP_EXAMPLES, MAX_EXAMPLES // len(groups))
        if examples := _spread([trial for trial in trials if trial.estimate], count):
            parts.append(_tag("h2", f"{group.title}: from worst to best"))
        for trial in examples:
            parts += _example(trial, cases[trial.row], output)
    (output / "index.html").write_text("\n".join(parts), "utf-8", "backslashreplace")


def _tag(name: str, text: str) -> str:
    """All text reaches the page through this."""
    return f"<{name}>{escape(text[:MAX_TEXT])}</{name}>"


def _table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> Iterator[str]:
    yield "<table><tr>" + "".join(_tag("th", title) for title in header)
    for row in rows[:MAX_LISTED]:
        yield "<tr>" + "".join(_tag("td", cell) for cell in row)
    yield "</table>"
    if len(rows) > MAX_LISTED:
        yield _tag("p", f"results.json has {len(rows) - MAX_LISTED} more.")


def _summary(results: Results) -> Iterator[str]:
    yield _tag("h1", results.folder)
    settings = ", ".join(f"{k} {v}" for k, v in results.settings.items() if v is not None)
    yield _tag("p", f"mmsep {results.mmsep} on {results.device}, with {settings}.")
    if not results.complete:
        yield _tag("p", "The run was interrupted, so these are not all of the rows.")
    words = [in_words(group.scores, group.timing) for group in results.groups]
    titles = list(dict.fromkeys(title for found in words for title in found))
    rows = [
        [group.title, str(group.scored), str(group.failed), *(found.get(t, "") for t in titles)]
        for group, found in zip(results.groups, words, strict=True)
    ]
    yield from _table(["Task, mode, query, model", "Scored", "Failed", *titles], rows)
    for kind, why in results.skipped.items():
        yield _tag("p", f"Skipped {kind}: {why}")
    yield '<p><a href="results.json">results.json</a> has every row.</p>'


def _failures(trials: Sequence[Trial]) -> Iterator[str]:
    if rows := [(str(t.row), t.id, t.kind, t.error.message) for t in trials if t.error]:
        yield "<h2>Failed, and left out of the scores</h2>"
        yield from _table(("Row", "Id", "Query", "Cause"), rows)


def _spread(trials: list[Trial], count: int) -> list[Trial]:
    """At even steps of rank, so that they flatter nothing. One alone is the median."""
    shares = np.linspace(0, 1, count) if count > 1 else [0.5]
    ranks = sorted({round(share * (len(trials) - 1)) for share in shares}) if trials else []
    trials.sort(key=_merit)
    return [trials[rank] for rank in ranks]


def _merit(trial: Trial) -> float:
    if trial.timing:
        return trial.timing.met / (trial.timing.hits + trial.timing.stray)
    scores = trial.scores
    return scores.get("si_sdri_db", -scores.get("leakage_db", scores.get("mel_db", 0)))


def _example(trial: Trial, case: Case, output: Path) -> Iterator[str]:
    """Its files are named by row and kind, so that no user's text is in an address."""
    paths = {"Mixture": case.mix, "Estimate": output / str(trial.estimate), "Truth": case.target}
    sounds = {
        title: load(path).at(RATE)[:, : EXAMPLE_S * RATE].T for title, path in paths.items() if path
    }
    name = f"examples/{trial.row:06}.{trial.kind}"
    picture = draw(sounds, RATE, case.onsets or ())
    picture.save(output / f"{name}.jpg", quality=80)
    yield _tag("h3", f"{trial.id}: {trial.query}" if "text" in trial.kind else trial.id)
    yield _tag("p", "; ".join(map(": ".join, in_words(trial.scores, trial.timing).items())))
    yield f'<img src="{name}.jpg" width="{picture.width}" loading="lazy" alt="Spectrograms"><br>'
    peak = max(1, *(np.abs(samples).max() for samples in sounds.values()))
    for title, samples in sounds.items():
        source = f"{name}.{title.lower()}.flac"
        heard = samples if samples.shape[1] <= 2 else samples.mean(1)
        soundfile.write(output / source, heard / peak, RATE, "PCM_16")
        yield f'<figure>{title}<br><audio controls preload="none" src="{source}"></audio></figure>'
