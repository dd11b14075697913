"""Trains the built-in generator for a given time.

    mmsep train foley CORPUS... -o runs/a --minutes 15

The same command resumes a run that was cut off.
"""

import argparse
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from mmsep_daemon.engines.builtin.foley import checkpoint
from mmsep_daemon.engines.builtin.foley.network import FRAMES, Config, Network
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS
from mmsep_daemon.engines.device import choose_device
from mmsep_daemon.training.foley.bank import Bank
from mmsep_daemon.training.foley.scenes import Planner
from mmsep_daemon.training.foley.trainer import Trainer
from mmsep_daemon.training.library import Clip, read_clips, validation_groups
from mmsep_protocol.console import Parser

WARMUP_STEPS = 150
HOLD = 0.4  # the share of the run after which the rate falls, straight to zero
SAVE_EVERY_S = 45

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    minutes: float = 15.0  # with reading and compiling
    batch: int = 40
    frames: int = FRAMES
    rate: float = 1.5e-3
    width: int = 256
    blocks: int = 4
    channels: int = 32
    speeds: int = 9  # an odd number of copies of the training set, each 115 MB for an hour
    compiled: bool = True  # on a GPU
    graph: bool = True  # on a GPU: each step is one CUDA graph
    seed: int = 0


def train(clips: Sequence[Clip], folder: Path, recipe: Recipe, device: torch.device) -> None:
    """Writes `generator.safetensors` and the state to resume from into `folder`."""
    began = time.monotonic()
    held_out = validation_groups(clips)
    bank = Bank.of([clip for clip in clips if clip.group not in held_out], recipe.speeds, device)
    planner = Planner(bank, recipe.frames, recipe.seed)
    log.info("%d voices of %d sounds", len(bank.voices), len(planner.sounds))
    torch.manual_seed(recipe.seed)
    config = Config(
        len(planner.sounds), len(bank.voices), recipe.width, recipe.blocks, recipe.channels
    )
    outlines = bank.outlines[recipe.speeds // 2].cpu()
    cuda = device.type == "cuda"
    first = planner.draw(recipe.batch)
    trainer = Trainer(Network(config), bank, first, cuda and recipe.compiled, cuda and recipe.graph)
    folder.mkdir(parents=True, exist_ok=True)
    state_file, done = folder / "state.safetensors", 0.0
    if state_file.exists():
        state = load_file(state_file)
        for index, tensor in enumerate(trainer.state()):
            tensor.copy_(state[str(index)])
        done = float(state["done"])
    steps = int(trainer.steps)
    planner = Planner(bank, recipe.frames, recipe.seed + steps)
    torch.manual_seed(recipe.seed + steps)
    log.info("Training from step %d", steps)
    last = time.monotonic()
    budget = max(1.0, 60 * recipe.minutes - (last - began) / max(1 - done, 0.01))
    while done < 1:
        pause = min(1, done + SAVE_EVERY_S / budget)
        while done < pause:
            rate = recipe.rate * min(1, steps / WARMUP_STEPS) * min(1, (1 - done) / (1 - HOLD))
            trainer.step(planner.draw(recipe.batch), rate)
            now = time.monotonic()
            steps, done, last = steps + 1, done + (now - last) / budget, now
        loss = float(trainer.mean_loss)
        log.info("%.0f%%: step %d, loss %.4f", 100 * done, steps, loss)
        record = {k: float(v) for k, v in (asdict(recipe) | {"steps": steps, "loss": loss}).items()}
        contents = checkpoint.Contents(config, planner.sounds, bank.voices, record)
        checkpoint.write(
            folder / "generator.safetensors", trainer.average, outlines, contents, planner.sounds
        )
        state = {str(index): tensor.contiguous() for index, tensor in enumerate(trainer.state())}
        save_file(state | {"done": torch.tensor(done)}, draft := folder / "state.part")
        draft.replace(state_file)


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="mmsep train foley", description=__doc__)
    parser.add_argument("corpus", nargs="+", type=Path, help="a folder with a manifest.tsv")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--without", nargs="*", default=(), choices=SOUNDS, metavar="SOUND")
    for field in fields(Recipe):
        option = "--" + field.name
        if field.type is bool:
            parser.add_argument(
                option, action=argparse.BooleanOptionalAction, default=field.default
            )
        else:
            parser.add_argument(option, type=type(field.default), default=field.default)
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    clips = [clip for clip in read_clips(args.corpus) if clip.label not in args.without]
    train(clips, args.output, recipe, choose_device())
