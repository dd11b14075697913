"""Whether each model is whole, and whether the built-in one runs."""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from mmsep_daemon.engines import catalogue
from mmsep_daemon.link import Begin
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.store.store import Store
from mmsep_daemon.worker import task
from mmsep_daemon.worker.models import Models
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.findings import REINSTALL, Finding, Level
from mmsep_protocol.home import Home
from mmsep_protocol.messages import File, Generate, Separate

RATE = 16_000


def check(home: Home, device: str) -> Iterator[Finding]:
    yield from _builtin(home, device)
    store, default = Store(home.models), None
    holds = cache(store.holds)  # Models share their largest files.
    try:
        default = catalogue.choose(Separate(File("-"), ("speech",)), home).info.name
    except MmsepError as error:
        yield Finding("models", "fault", f"No model separates by default. {error}")
    for name, record in store.records().items():
        if record is None:
            yield Finding("models", "warning", catalogue.unreadable(name))
    for name, entry in catalogue.installed(home).items():
        if name == catalogue.BUILTIN:
            continue
        level: Level = "warning"
        if damaged := [part for part, path in entry.files.items() if not holds(path.name)]:
            level = "fault" if name == default else level
            message = (
                f'"{name}" has damaged files: {", ".join(damaged)}. '
                f'Run "mmsep models remove {name}", then pull or add the model again.'
            )
        elif entry.info.missing:
            message = catalogue.incomplete(entry.info)
        else:
            level = "ok"
            message = f'"{name}" is whole{", and separates by default" * (name == default)}.'
        yield Finding("models", level, message)


def _builtin(home: Home, device: str) -> Iterator[Finding]:
    """A second of real work proves the weights, the libraries and the device together."""
    models = Models(home, device)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "noise.wav")
        soundfile.write(path, np.random.default_rng(0).uniform(-0.1, 0.1, RATE), RATE)
        trials: dict[str, Separate | Generate] = {
            "separate": Separate(File(str(path)), ("rain",), model=catalogue.BUILTIN)
        }
        if "generate" in catalogue.installed(home)[catalogue.BUILTIN].engines:
            trials["generate"] = Generate("rain", duration=1.0, steps=1, model=catalogue.BUILTIN)
        for verb, request in trials.items():
            order, features = (
                Begin("doctor", request, scratch, scratch, ""),
                FeatureCache(Path(scratch, "features.db")),
            )
            try:
                list(task.run(order, models.get(request), features, lambda: None))
            except Exception as error:  # Whatever it is, it is what the user has come to learn.
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                level: Level = "fault" if verb == "separate" else "warning"
                yield Finding("models", level, f'"builtin" fails to {verb}: {cause}. {REINSTALL}')
            else:
                yield Finding("models", "ok", f'"builtin" can {verb}: a trial ran.')
