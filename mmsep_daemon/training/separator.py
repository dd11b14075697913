"""Trains the built-in separator for a given time, and keeps the weights that validate best.

    python -m mmsep_daemon.training.separator CORPUS... -o runs/a --minutes 20

The same command resumes a run that was cut off.
"""

import argparse
import copy
import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.network import Config, Separator
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.device import choose_device, has_bfloat16
from mmsep_daemon.training.mixer import Batch, Mixer
from mmsep_daemon.training.muon import Muon
from mmsep_daemon.training.objective import loss, validate
from mmsep_daemon.training.tapes import Clip, read_clips, record_tapes, validation_groups

WARMUP_STEPS = 200
HOLD = 0.3  # the share of the run after which the rate falls, straight to zero

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    minutes: float = 20.0
    batch: int = 48
    frames: int = 576  # 6.1 s
    rate: float = 1.5e-3
    dropout: float = 0.1
    compiled: bool = True  # On a CPU this needs a C++ compiler.
    rooms: int = 3  # reverberant copies of the training set, each as large as it
    validation_batches: int = 30
    validations: int = 20
    seed: int = 0


class Trainer:
    """The network, its running average and its optimiser, and one step of all three."""

    def __init__(self, mixer: Mixer, config: Config, recipe: Recipe) -> None:
        self.mixer, self.recipe = mixer, recipe
        device = mixer.device
        self.network = Separator(config).to(device)
        self.average = copy.deepcopy(self.network).eval()
        self.optimiser = Muon(self.network, device)
        self.steps = torch.zeros((), device=device)
        self.mean_loss = torch.zeros((), device=device)
        self.autocast = torch.autocast(
            device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False
        )
        self.loss: Callable[[Separator, Batch], Tensor] = loss
        if device.type == "cpu":  # There, fused attention and a compiled network train more slowly.
            self.loss = sdpa_kernel(SDPBackend.MATH)(loss)
        elif recipe.compiled:
            self.loss = torch.compile(loss, dynamic=False)
        if recipe.compiled:
            for name in ("read_frames", "mix"):
                setattr(mixer, name, torch.compile(getattr(mixer, name), dynamic=False))
        self.step: Callable[[], None] = self._step
        if device.type == "cuda" and recipe.compiled:
            self._capture()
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
            change = torch._foreach_sub(current, average)
            torch._foreach_mul_(change, (20 / (20 + self.steps)).clamp(min=1e-3))
            torch._foreach_add_(average, change)

    def _capture(self) -> None:
        """Records the whole step as one CUDA graph."""
        torch.backends.cudnn.benchmark = True
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._step()
        self.step = graph.replay


def train(clips: Sequence[Clip], folder: Path, recipe: Recipe, device: torch.device) -> None:
    """Writes `separator.safetensors`, `log.jsonl` and the state to resume from into `folder`."""
    state_file, weights_file = folder / "state.safetensors", folder / "separator.safetensors"
    earlier = Checkpoint.load(weights_file).network.to(device) if weights_file.exists() else None
    sounds = known_sounds()
    if earlier:  # A resumed run keeps its sounds, in the order of its weights.
        sounds = {name: sounds[name] for name in earlier.config.sounds}
    tapes, held_out = record_tapes(clips), validation_groups(clips)
    torch.manual_seed(recipe.seed)
    plain = Mixer([tape for tape in tapes if tape.group in held_out], sounds, device, augment=False)
    batches = [plain.draw(recipe.batch, recipe.frames) for _ in range(recipe.validation_batches)]
    tapes = [tape for tape in tapes if tape.group not in held_out]
    mixer = Mixer(tapes, sounds, device, augment=True, rooms=recipe.rooms)
    del tapes  # gigabytes, of which the mixers have their own copy
    log.info("%d tapes to train on, %d to validate on", mixer.count, plain.count)
    trainer = Trainer(mixer, Config(tuple(sounds), dropout=recipe.dropout), recipe)

    folder.mkdir(parents=True, exist_ok=True)
    seconds = _resume(trainer, state_file) if state_file.exists() else 0.0
    best = -torch.inf
    if earlier:  # scored afresh, since the recipe may have changed
        with trainer.autocast:
            best = validate(earlier, batches)["mean"]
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
            trainer.step()
        with trainer.autocast:
            scores = validate(trainer.average, batches)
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
            checkpoint = Checkpoint(trainer.average, scores["absent_below"])
            checkpoint.save(weights_file, scores | vars(recipe))
        _suspend(trainer, state_file, seconds)


def _suspend(trainer: Trainer, path: Path, seconds: float) -> None:
    state = {str(index): tensor.contiguous() for index, tensor in enumerate(trainer.state())}
    draft = path.with_suffix(".part")
    save_file(state | {"seconds": torch.tensor(seconds, dtype=torch.double)}, draft)
    draft.replace(path)


def _resume(trainer: Trainer, path: Path) -> float:
    state = load_file(path)
    for index, tensor in enumerate(trainer.state()):
        tensor.copy_(state[str(index)])
    return float(state["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+", type=Path, help="a folder with a manifest.tsv")
    parser.add_argument("-o", "--output", type=Path, required=True)
    for field in fields(Recipe):
        option = "--" + field.name.replace("_", "-")
        if field.type is bool:
            parser.add_argument(
                option, action=argparse.BooleanOptionalAction, default=field.default
            )
        else:
            parser.add_argument(option, type=type(field.default), default=field.default)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    clips = read_clips(args.corpus)
    log.info("Reading %d clips", len(clips))
    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    train(clips, args.output, recipe, choose_device())


if __name__ == "__main__":
    main()
