"""What `results.json` holds, and how trials add up to groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from msgspec import Struct

MEASURES = {
    "si_sdri_db": "SI-SDRi, dB",
    "si_sdr_db": "SI-SDR, dB",
    "mel_db": "Log-mel distance, dB",
    "mix_mel_db": "That of the mixture, dB",
    "leakage_db": "Leakage, dB",
}


class Fault(Struct):
    code: str
    message: str


class Timing(Struct):
    hits: int
    met: int
    stray: int
    error_ms: float | None  # the mean distance of an onset from the hit that it meets


class Trial(Struct, omit_defaults=True):
    """One row, asked in one way. A row that cannot be read has the mode "unreadable"."""

    row: int
    id: str
    task: str
    mode: str
    query: str
    kind: str = ""
    model: str = ""
    estimate: str | None = None  # relative to the results
    scores: dict[str, float] = {}
    timing: Timing | None = None
    warnings: tuple[str, ...] = ()
    error: Fault | None = None


class Spread(Struct):
    mean: float
    median: float


class Group(Struct):
    task: str
    mode: str
    kind: str
    model: str
    scored: int
    failed: int
    scores: dict[str, Spread]
    timing: Timing | None

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.task, self.mode, self.kind, self.model)))


class Results(Struct, kw_only=True):
    format: int = 1
    mmsep: str
    folder: str
    device: str
    settings: dict[str, object]
    complete: bool  # false after Ctrl-C
    skipped: dict[str, str]  # the kinds of query that the model does not take, and why
    groups: list[Group]
    trials: list[Trial]


def grouped(trials: Sequence[Trial]) -> dict[tuple[str, str, str, str], list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.task, trial.mode, trial.kind, trial.model].append(trial)
    return groups


def summarise(trials: Sequence[Trial]) -> list[Group]:
    groups = []
    for key, members in grouped(trials).items():
        found = {name: [t.scores[name] for t in members if name in t.scores] for name in MEASURES}
        scores = {name: Spread(fmean(of), median(of)) for name, of in found.items() if of}
        failed = sum(trial.error is not None for trial in members)
        timing = _pooled([trial.timing for trial in members if trial.timing])
        groups.append(Group(*key, len(members) - failed, failed, scores, timing))
    return groups


def _pooled(timings: Sequence[Timing]) -> Timing | None:
    if not timings:
        return None
    met = sum(t.met for t in timings)
    error_ms = sum(t.met * (t.error_ms or 0) for t in timings) / met if met else None
    return Timing(sum(t.hits for t in timings), met, sum(t.stray for t in timings), error_ms)


def in_words(scores: Mapping[str, float | Spread], timing: Timing | None) -> dict[str, str]:
    """By the measure's title."""
    words = {
        MEASURES[name]: f"{s.mean:.2f} (median {s.median:.2f})"
        if isinstance(s, Spread)
        else f"{s:.2f}"
        for name, s in scores.items()
    }
    if timing:
        off = "" if timing.error_ms is None else f", {timing.error_ms:.0f} ms off"
        words["Hits met"] = f"{timing.met} of {timing.hits}{off}, {timing.stray} stray onsets"
    return words
