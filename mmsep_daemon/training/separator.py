"""Trains the built-in separator for a given time, and keeps the weights that validate best.

    mmsep train separator CORPUS... -o runs/a --minutes 20

With --from it fine-tunes existing weights. The same command resumes a run that was cut off.
"""

import argparse
import copy
import json
import logging
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.network import FRAMES_PER_TOKEN, Config, Separator
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS
from mmsep_daemon.engines.device import choose_device, has_bfloat16
from mmsep_daemon.training.library import Clip, read_clips
from mmsep_daemon.training.mixer import Batch, Mixer
from mmsep_daemon.training.muon import Muon
from mmsep_daemon.training.objective import Exam, loss
from mmsep_daemon.training.stepping import capture, update_average
from mmsep_daemon.training.tapes import hold_out, record_tapes
from mmsep_protocol.console import Parser, run_command
from mmsep_protocol.errors import Code, MmsepError

WARMUP_STEPS = 200
HOLD = 0.3  # the share of the run after which the rate falls, straight to zero
FINE_TUNING_RATE = 3e-4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """The defaults suit a large GPU."""

    minutes: float = 20.0
    batch: int = 40
    frames: int = 640  # 6.8 s
    rate: float = 1.8e-3
    dropout: float = 0.1
    variety: float = 1.0  # how far pitch, tempo and tone are changed at the start
    compiled: bool = True  # On a CPU this needs a C++ compiler.
    graph: bool = True  # On CUDA, each step is replayed as one graph.
    rooms: int = 3  # reverberant copies of the training set, each as large as it
    validation_batches: int = 40
    validations: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        counts = (self.minutes, self.batch, self.rate, self.validation_batches, self.validations)
        if (
            min(counts) <= 0
            or self.rooms < 0
            or not (0 <= self.dropout < 1 and 0 <= self.variety <= 2)
        ):
            raise MmsepError(Code.BAD_REQUEST, f"A number is out of range in {self}.")
        if self.frames < 2 * FRAMES_PER_TOKEN or self.frames % FRAMES_PER_TOKEN:
            raise MmsepError(
                Code.BAD_REQUEST, "--frames must be 8, 12, 16 or a higher multiple of 4."
            )


WITHOUT_CUDA = Recipe(batch=6, frames=320, compiled=False, rooms=0, validation_batches=20)


class Trainer:
    """The network, its running average and its optimiser, and one step of all three."""

    def __init__(self, mixer: Mixer, network: Separator, recipe: Recipe) -> None:
        self.mixer, self.recipe = mixer, recipe
        device = mixer.device
        self.network = network.to(device).train()
        self.average = copy.deepcopy(self.network).eval()
        self.optimiser = Muon(self.network, device)
        self.steps = torch.zeros((), device=device)
        self.mean_loss = torch.zeros((), device=device)
        self.autocast = torch.autocast(
            device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False
        )
        self.loss: Callable[[Separator, Batch], Tensor] = loss
        if recipe.compiled:
            self.loss = torch.compile(loss, dynamic=False)
            for name in ("read_frames", "mix"):
                setattr(mixer, name, torch.compile(getattr(mixer, name), dynamic=False))
        if device.type == "cpu":  # There, fused attention trains more slowly.
            self.loss = sdpa_kernel(SDPBackend.MATH)(self.loss)
        self.step: Callable[[], None] = self._step
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        if device.type == "cuda" and recipe.graph:
            self.step = capture(self._step)
        else:
            self.step()  # at a rate of zero: it only makes the optimiser's state

    def state(self) -> list[Tensor]:
        weights = [*self.network.state_dict().values(), *self.average.state_dict().values()]
        return [self.steps, *weights, *self.optimiser.state()]

    def _step(self) -> None:
        self.network.zero_grad()
        with self.autocast:
            value = self.loss(self.network, self.mixer.draw(self.recipe.batch, self.recipe.frames))
        value.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5)
        self.optimiser.step()
        with torch.no_grad():
            self.steps += 1
            self.mean_loss.lerp_(value, 0.01)
            average, current = (
                [t for t in network.state_dict().values() if t.is_floating_point()]
                for network in (self.average, self.network)
            )
            update_average(average, current, self.steps, 1e-3)


def train(
    clips: Sequence[Clip],
    folder: Path,
    recipe: Recipe,
    device: torch.device,
    start: Checkpoint | None = None,
) -> None:
    """Writes `separator.safetensors`, `log.jsonl` and the state to resume from into `folder`.

    The weights of `start` stay there until others validate better.
    """
    state_file, weights_file = folder / "state.safetensors", folder / "separator.safetensors"
    earlier = Checkpoint.load(weights_file) if weights_file.exists() else start
    torch.manual_seed(recipe.seed)
    design = Config(tuple(known_sounds()), deep=device.type == "cuda", spots=True)
    network = earlier.network if earlier else Separator(design)
    network = network.grown(recipe.dropout)
    sounds = {name: known_sounds()[name] for name in network.config.sounds}
    _check_families(clips, sounds)
    folder.mkdir(parents=True, exist_ok=True)
    tapes, held_out = hold_out(clips, record_tapes(clips))
    plain = Mixer(held_out, sounds, device, augment=False)
    exam = Exam(plain, recipe.validation_batches, recipe.batch, recipe.frames)
    mixer = Mixer(tapes, sounds, device, augment=True, rooms=recipe.rooms)
    del tapes, held_out  # gigabytes, of which the mixers have their own copy
    log.info("%d tapes to train on, %d to validate on", mixer.count, plain.count)
    trainer = Trainer(mixer, network, recipe)

    best, highest_threshold = -torch.inf, torch.inf
    if earlier:  # scored afresh, since the recipe or the library may have changed
        with trainer.autocast:
            scores = exam.score(first := earlier.network.grown(0).to(device).eval())
        best = scores["mean"]
        log.info("The weights that it starts from score %.2f dB", best)
        if not weights_file.exists():
            Checkpoint(first, earlier.absent_below).save(weights_file, scores)
        if not mixer.questioner.taught.all():  # The sounds that it lacks must not be gated more.
            highest_threshold = earlier.absent_below
    seconds = _resume(trainer, state_file) if state_file.exists() else 0.0
    torch.manual_seed(recipe.seed + int(trainer.steps))
    budget = recipe.minutes * 60
    began = time.monotonic() - seconds
    log.info("Training from step %d", trainer.steps)
    while seconds < budget:
        pause = min(budget, seconds + budget / recipe.validations)
        while (seconds := time.monotonic() - began) < pause:
            warmth = min(1, int(trainer.steps) / WARMUP_STEPS)
            fall = min(1, (1 - seconds / budget) / (1 - HOLD))
            trainer.optimiser.rate.fill_(recipe.rate * warmth * fall)
            mixer.daring.fill_(recipe.variety * (1 + fall) / 2)
            trainer.step()
        if not trainer.mean_loss.isfinite():
            raise MmsepError(
                Code.INTERNAL, "The loss is no longer a number. Resume with a lower --rate."
            )
        with trainer.autocast:
            scores = exam.score(trainer.average)
        scores |= {
            "steps": int(trainer.steps),
            "seconds": seconds,
            "loss": float(trainer.mean_loss),
        }
        line = json.dumps({name: round(value, 2) for name, value in scores.items()})
        log.info(line)
        with (folder / "log.jsonl").open("a") as file:
            print(line, file=file)
        if scores["mean"] > best:
            best = scores["mean"]
            checkpoint = Checkpoint(trainer.average, min(scores["absent_below"], highest_threshold))
            checkpoint.save(weights_file, scores | vars(recipe))
        _suspend(trainer, state_file, seconds)


def _check_families(clips: Sequence[Clip], sounds: dict[str, list[str]]) -> None:
    covered = {name for covers in sounds.values() for name in covers}
    families = sorted(name.removeprefix("family:") for name in covered if "family:" in name)
    for clip in clips:
        if clip.family not in families:
            raise MmsepError(
                Code.BAD_REQUEST,
                f'{clip.path} has the family "{clip.family}". Use one of: {", ".join(families)}.',
            )
    if unknown := sorted({clip.label for clip in clips} - covered):
        log.info("These labels are learnt only as part of their family: %s", ", ".join(unknown))


def _suspend(trainer: Trainer, path: Path, seconds: float) -> None:
    state = {str(index): tensor.contiguous() for index, tensor in enumerate(trainer.state())}
    draft = path.with_suffix(".part")
    save_file(state | {"seconds": torch.tensor(seconds, dtype=torch.double)}, draft)
    draft.replace(path)


def _resume(trainer: Trainer, path: Path) -> float:
    state = load_file(path)
    seconds = float(state.pop("seconds"))
    saved = (state[str(index)] for index in range(len(state)))
    if len(state) == len(trainer.state()):
        for tensor, value in zip(trainer.state(), saved, strict=True):
            tensor.copy_(value)
    else:  # a run that wrote weights of format 1 or 2, whose optimiser must start afresh
        trainer.steps.copy_(next(saved))
        config = trainer.network.config
        names = Separator(replace(config, spots=False, sighted=config.deep)).state_dict()
        for network in trainer.network, trainer.average:
            network.load_state_dict({name: next(saved) for name in names}, strict=False)
    return seconds


def main(argv: Sequence[str] | None = None) -> None:
    """Raises `MmsepError` for a library or an option that cannot be used."""
    parser = Parser(prog="mmsep train separator", description=__doc__)
    parser.add_argument("corpus", nargs="+", type=Path, help="a folder with a manifest.tsv")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the run's folder")
    parser.add_argument(
        "--from", dest="start", metavar="WEIGHTS", help='a separator.safetensors, or "builtin"'
    )
    for field in fields(Recipe):
        option, without = "--" + field.name.replace("_", "-"), getattr(WITHOUT_CUDA, field.name)
        text = f"default: {field.default}" + f", or {without} without CUDA" * (
            without != field.default
        )
        if field.type is bool:
            parser.add_argument(option, action=argparse.BooleanOptionalAction, help=text)
        else:
            parser.add_argument(option, type=type(field.default), help=text)
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    device, start = choose_device(), None
    recipe = Recipe() if device.type == "cuda" else WITHOUT_CUDA
    if args.start:
        shipped = BUILTIN_WEIGHTS / "separator.safetensors"
        start = Checkpoint.load(shipped if args.start == "builtin" else Path(args.start))
        recipe = replace(recipe, rate=FINE_TUNING_RATE)
    given = {field.name: getattr(args, field.name) for field in fields(Recipe)}
    recipe = replace(recipe, **{name: value for name, value in given.items() if value is not None})
    clips = read_clips(args.corpus)
    log.info("Reading %d clips", len(clips))
    train(clips, args.output, recipe, device, start)


if __name__ == "__main__":
    sys.exit(run_command(main))
