"""A run from its first step, or from the last one saved, to a model."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from mmsep_daemon.engines.device import is_out_of_memory
from mmsep_daemon.engines.flow.transformer import Config
from mmsep_daemon.engines.weights import Weights
from mmsep_daemon.training.paper import disk, start
from mmsep_daemon.training.paper.examples import split
from mmsep_daemon.training.paper.journal import Journal, Pace
from mmsep_daemon.training.paper.learner import Learner
from mmsep_daemon.training.paper.prepared import Prepared
from mmsep_daemon.training.paper.recipe import Means, Recipe
from mmsep_daemon.training.paper.team import Team
from mmsep_protocol.errors import Code, MmsepError

FORMAT = "1"
MODEL, STATE = "mmaudiosep.safetensors", "state.safetensors"
MOST_UNSAVED_S = 30 * 60


@dataclass(frozen=True)
class Origin:
    config: Config
    transformer: Path | None  # None from scratch
    vae: Path
    digests: Mapping[str, str]  # of those files, by part


def settings_of(origin: Origin, recipe: Recipe) -> dict[str, object]:
    """With `data` and `seconds`, all that decides the result."""
    config = origin.config
    return asdict(recipe) | {
        "from": origin.digests.get("transformer"),
        "size": [config.width, config.joint_blocks, config.fused_blocks],
        "vae": origin.digests["vae"],
    }


def saved_state(folder: Path, settings: Mapping[str, object]) -> Weights | None:
    """The state to resume from, if any. It must have been made with these settings."""
    if not (folder / STATE).exists():
        if (folder / MODEL).exists():
            raise _bad(
                f"{folder} holds a trained model, and no state to resume from. "
                "Choose another output folder, so that the model is not lost."
            )
        return None
    try:
        state = Weights.read(folder / STATE)
    except MmsepError:
        state = None
    if state is None or state.metadata.get("format_version") != FORMAT:
        raise _bad(
            f"{folder / STATE} is damaged, or is from another mmsep. Restore it, or start a new "
            f"run in another folder --from {folder / MODEL}."
        )
    before = json.loads(state.metadata["settings"])
    changed = [name for name, value in settings.items() if before.get(name) != value]
    if changed == ["data"]:
        raise _bad(
            f"The recordings or captions have changed since the run in {folder} began. To resume "
            f"it, give its prepared set as the data (by default {folder / 'prepared'}). To train "
            "on the new ones, choose another output folder."
        )
    if changed:
        changes = (
            f"{name.replace('_', '-')} was {before.get(name)} and is now {settings[name]}"
            for name in changed
            if name != "data"
        )
        raise _bad(
            f"The run in {folder} began with other settings: {'; '.join(changes)}. Give the "
            "earlier ones to resume it, or choose another output folder."
        )
    return state


class Run:
    """Making one checks everything that can be checked quickly, and writes nothing."""

    def __init__(
        self, folder: Path, data: Prepared, origin: Origin, recipe: Recipe, means: Means, team: Team
    ) -> None:
        self._folder, self._data, self._origin = folder, data, origin
        self._recipe, self._means, self._team = recipe, means, team
        self._settings = settings_of(origin, recipe)
        self._settings |= {"seconds": data.index.seconds, "data": data.fingerprint}
        self._state = saved_state(folder, self._settings)
        self._done = int(self._state.metadata["step"]) if self._state else 0
        self._training, self._validation = split(data, origin.config, recipe)
        steps = team.total(torch.eye(team.size, dtype=torch.long)[team.rank] * self._done)
        if (steps != self._done).any():
            raise _bad(f"The machines see different runs in {folder}. Put it on a shared disk.")

    def finish(self) -> Path:
        try:
            self._train()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise self._exhausted() from None
        return self._folder / MODEL

    def _train(self) -> None:
        recipe, means, team = self._recipe, self._means, self._team
        learner = self._learner()
        journal = Journal(self._folder, self._done) if team.leads else None
        held = len(self._validation.targets)
        team.say(
            f"Training from step {self._done} on {len(self._training.targets)} clips, with "
            f"{held or 'none'} held out, in {team.size} x {team.device.type}."
        )

        def record(figures: dict[str, float]) -> dict[str, float]:
            if held and (learner.step % means.validate_every == 0 or learner.step == recipe.steps):
                figures["validation"] = learner.validate(self._validation)
            if journal:
                journal.add({"step": learner.step} | figures)
                if "validation" in figures:
                    journal.draw()
            return figures

        if not self._done:
            record({})
        pace, saved_at = Pace(recipe.steps, self._done), time.monotonic()
        for figures in map(record, learner.learn(self._training)):
            if pace.due(learner.step) or "validation" in figures:
                losses = (f"{n} {figures[n]:.4f}" for n in ("loss", "validation") if n in figures)
                team.say(f"Step {pace.tell(learner.step)}: {', '.join(losses)}")
            overdue = time.monotonic() - saved_at > MOST_UNSAVED_S
            if learner.step < recipe.steps and (learner.step % means.save_every == 0 or overdue):
                self._save(learner, journal)
                saved_at = time.monotonic()
        self._save(learner, journal)

    def _learner(self) -> Learner:
        origin, recipe, team = self._origin, self._recipe, self._team
        encoder = start.load_encoder(Weights.read(origin.vae), recipe, team.device)
        if origin.transformer:
            network = start.from_checkpoint(Weights.read(origin.transformer), recipe, team.device)
        else:
            network = start.from_scratch(origin.config, self._data.text(""), recipe, team.device)
            if not self._state:
                team.say("Measuring the latents' mean and deviation.")
                start.measure_latents(network, encoder, self._training, team)
        learner = Learner(network, encoder, recipe, self._means, team)
        if self._state:
            learner.restore(self._state.tensors, self._done)
            self._state = None  # Its file is about to be replaced.
        return learner

    def _save(self, learner: Learner, journal: Journal | None) -> None:
        """The state goes first, so that there is never a model without one."""
        if journal:
            companions = {**self._data.towers.files, "vae": self._origin.digests["vae"]}
            metadata = {
                "format_version": FORMAT,
                "step": str(learner.step),
                "settings": json.dumps(self._settings),
                "companions": json.dumps(companions),
            }
            disk.save(self._folder / STATE, learner.state(), **metadata)
            disk.save(self._folder / MODEL, learner.result(), mixture="normalised", **metadata)
            journal.draw()

    def _exhausted(self) -> MmsepError:
        at_once = min(self._means.micro_batch, -(-self._recipe.batch // self._team.size))
        ways = [f"--micro-batch {at_once // 2}"] * (at_once > 1)
        ways += ["--checkpointing"] * (not self._means.checkpointing)
        advice = "Close other programs that use it, or train a smaller model."
        if ways:
            advice = f"Run again with {' or '.join(ways)}: it resumes from the last save."
        return MmsepError(
            Code.OUT_OF_MEMORY,
            f"The {self._team.device.type} device's memory ran out with a micro-batch of "
            f"{at_once}. {advice}",
        )


def _bad(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
