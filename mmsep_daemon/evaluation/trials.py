"""Runs each trial as the daemon's worker would, in this process, and scores its stem."""

import tempfile
from argparse import Namespace
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from mmsep_daemon.evaluation import measures
from mmsep_daemon.evaluation.cases import Case
from mmsep_daemon.evaluation.results import Timing, Trial
from mmsep_daemon.evaluation.sounds import Sound, load
from mmsep_daemon.link import Begin
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.worker import task
from mmsep_daemon.worker.models import Models
from mmsep_protocol import framing
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Done, File, Generate, Segment, Separate
from mmsep_protocol.sdr import si_sdr
from mmsep_protocol.settings import Settings


def request_for(case: Case, kind: str, args: Namespace) -> Separate | Generate:
    parts = kind.split("+")
    query = case.query if "text" in parts else None
    shared: dict[str, Any] = {
        name: getattr(args, name) for name in ("model", "seed", "steps", "guidance")
    }
    shared["negative"] = case.negative if "negative" in parts else None
    shared["picture"] = (Segment(str(case.video), 0.0),) if "picture" in parts else ()
    request: Separate | Generate
    if case.mix:
        request = Separate(
            File(str(case.mix)), (query,) if query else (), render=args.render, **shared
        )
    else:
        request = Generate(query, case.onsets if "hits" in parts else None, **shared)
    framing.decode_request(framing.encode(request))  # holds it to the protocol's limits
    return request


class Bench:
    def __init__(self, home: Home, output: Path) -> None:
        home.create()
        named = (Settings.read().devices or "").partition(",")[0].strip()
        self._models, self._cache = Models(home, named), FeatureCache(home.feature_cache)
        self._output = output
        self.device = self._models.summary().device

    def run(self, trial: Trial, case: Case, request: Separate | Generate) -> None:
        """Fills the trial in."""
        mix, target = (load(path) if path else None for path in (case.mix, case.target))
        _check(case, mix, target)
        if isinstance(request, Generate) and target:
            request = replace(request, duration=target.seconds)
        name = f"estimates/{case.row:06}.{trial.kind}.wav"
        warnings = self._make(request, self._output / name)
        estimate = load(self._output / name)
        if case.onsets and case.onsets[-1] >= estimate.seconds:
            raise MmsepError(
                Code.BAD_REGION,
                f"An onset is at {case.onsets[-1]:g} s, and the clip ends at "
                f"{estimate.seconds:g} s. Give seconds from its start.",
            )
        trial.estimate, trial.warnings = name, warnings
        trial.scores = _scores(estimate, mix, target)
        if case.onsets:
            found = measures.onsets(estimate)
            errors = measures.timing_errors(found, case.onsets)
            error_ms = 1000 * fmean(map(abs, errors)) if errors else None
            trial.timing = Timing(len(case.onsets), len(errors), len(found) - len(errors), error_ms)

    def _make(self, request: Separate | Generate, path: Path) -> tuple[str, ...]:
        """Keeps the first stem, and returns the job's warnings."""
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._output) as scratch:
            order = Begin("eval", request, scratch, scratch, "")
            *_, done = task.run(order, self._models.get(request), self._cache, lambda: None)
            assert isinstance(done, Done)
            Path(str(done.result.stems[0].path)).rename(path)
        return done.result.warnings


def _check(case: Case, mix: Sound | None, target: Sound | None) -> None:
    if mix and not mix.samples.any():
        fault = f"{case.mix} is silent. Give a mixture with sound in it."
    elif target and not target.samples.any():
        fault = f'{case.target} is silent. If the sound is not there, make the mode "absent".'
    elif mix and target and (mix.samples.shape, mix.rate) != (target.samples.shape, target.rate):
        fault = f"The mixture has {mix}, and the target has {target}. Export them alike."
    else:
        return
    raise MmsepError(Code.BAD_REQUEST, fault)


def _scores(estimate: Sound, mix: Sound | None, target: Sound | None) -> dict[str, float]:
    if mix and target:
        after = si_sdr(estimate.samples, target.samples)
        return {
            "si_sdri_db": after - si_sdr(mix.samples, target.samples),
            "si_sdr_db": after,
            "mel_db": measures.mel_distance(estimate, target),
            "mix_mel_db": measures.mel_distance(mix, target),
        }
    if mix:
        return {"leakage_db": measures.leakage(estimate, mix)}
    return {"mel_db": measures.mel_distance(estimate, target, match_level=True)} if target else {}
