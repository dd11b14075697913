"""Trains the network with which the built-in separator follows a picture.

    mmsep train follower CORPUS... -o follower.safetensors

Sounds are analysed once and mixed as powers. Their pictures are imagined anew at each step.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmsep_daemon.engines.builtin.following import CELL, SPLIT, Follower
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.device import choose_device, has_bfloat16
from mmsep_daemon.training.curves import imagine_movement
from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.library import read_clips
from mmsep_daemon.training.mixer import Mixer
from mmsep_daemon.training.muon import Muon
from mmsep_daemon.training.tapes import hold_out, record_tapes
from mmsep_protocol.console import Parser
from mmsep_protocol.errors import Code, MmsepError

FRAMES = 768  # 8.2 s
SHORTEST_TOKENS = 48
BATCH = 16
RATE = 4e-3
WARMUP_STEPS = 50
FOLLOWED = 0.75  # how often the picture is of one of the sounds
STRUCK = 0.2  # how often the sounds are made into impacts, of which the corpus has few
LEFT_OVER = 0.05  # the separator's own error, as a share of the target's power
NO_TARGET_WEIGHT = 0.3

log = logging.getLogger(__name__)


class Lesson(NamedTuple):
    target: Tensor  # cells of power
    rest: Tensor
    curves: Tensor
    named: Tensor


def analyse(mixer: Mixer, count: int) -> Tensor:
    """Cells of power `(count, 2, ...)` of pairs of sounds with one label, each at unit level."""
    pairs = [F.avg_pool2d(mixer.twins(4, FRAMES), CELL) for _ in range(0, count, 4)]
    return _at_unit_level(torch.cat(pairs))


def _at_unit_level(cells: Tensor) -> Tensor:
    return F.normalize(cells.flatten(-2), 1, -1).view_as(cells)


def strike(cells: Tensor, dice: Dice) -> Tensor:
    """Separate impacts with about the tone of each sound, at an even pace or an uneven one."""
    size, length, _ = cells.shape
    time = torch.arange(length, device=dice.device)
    gaps = dice.between(14, 70, size, 1) * (1 + dice.rand(size, 1) * dice.bell(size, length // 8))
    age = time[:, None] - (gaps.cumsum(1) - gaps[:, :1] * dice.rand(size, 1))[:, None]
    life = 0.4 * 15 ** dice.rand(size, 1, 1)
    force = 10 ** (dice.rand(size, 1, 1) ** 2 * dice.bell(size, 1, length // 8))
    swell = (force * (age + 1).clamp(0, 1) ** 3 * (-age.clamp(min=0) / life).exp()).sum(2, True)
    swell = swell + 10 ** dice.between(-8, -2.5, size, 1, 1)
    tone = F.normalize(cells.sum(1, keepdim=True), 1, 2) ** (0.7 + 3 * dice.rand(size, 1, 1) ** 3)
    impacts = _at_unit_level(swell * tone * 2 ** dice.bell(*cells.shape))
    return impacts * cells.sum((1, 2), keepdim=True)


def draw(twins: Tensor, size: int, tokens: int, dice: Dice, followed: float = FOLLOWED) -> Lesson:
    """A sound, most often with its twin; and a picture of the first, or of neither."""

    def excerpts(pair: Tensor, which: Tensor) -> Tensor:
        length = twins.shape[2]
        start = (dice.rand(size, 1) * length).long()
        times = (start + torch.arange(SPLIT * tokens, device=dice.device)) % length
        cells = twins[pair[:, None], which[:, None], times]
        return torch.where(struck, strike(cells, dice), cells)

    struck = dice.chance(STRUCK, size, 1, 1)
    pair, second, third = (dice.rand(3, size) * len(twins)).long()
    which, named = dice.chance(0.5, size).long(), dice.chance(0.8, size)
    alike = dice.rand(size) < torch.where(named, 0.85, 0.4)
    same = dice.rand(size) < torch.where(struck.flatten(), 0.6, 0.25)  # but at another time
    first = excerpts(pair, which)
    other = excerpts(torch.where(alike, pair, second), torch.where(same, which, 1 - which))
    alone = dice.chance(0.15, size, 1, 1)  # but for what the separator lets through
    other = other * 10 ** (
        dice.bell(size, 1, 1) * dice.rand(size, 1, 1) - alone * dice.between(1, 3, size, 1, 1)
    )
    follows = dice.chance(followed, size, 1, 1)
    filmed = torch.where(follows, first, excerpts(third, which))
    curves = imagine_movement(filmed.reshape(size, tokens, -1).sum(2), dice)
    kept = named[:, None, None] & ~follows
    target = first * (follows | kept) + other * kept
    return Lesson(target, (first + other - target).clamp(min=0), curves, named)


def error_db(gains: Tensor, lesson: Lesson) -> Tensor:
    """For each sound, against its target, or against the whole where there is none."""
    error = (gains**2 * lesson.rest + (1 - gains) ** 2 * lesson.target).sum((1, 2))
    target, rest = lesson.target.sum((1, 2)), lesson.rest.sum((1, 2)) + 1e-9
    audible = target > 1e-3 * rest
    decibels = 10 * (error / torch.where(audible, target, rest) + LEFT_OVER).log10()
    return decibels * torch.where(audible, 1, NO_TARGET_WEIGHT)


def answer(follower: Follower, lesson: Lesson) -> Tensor:
    gains: Tensor = follower(lesson.target + lesson.rest, lesson.curves, lesson.named)
    return gains


@torch.no_grad()
def gain_db(follower: Follower, lesson: Lesson) -> float:
    """How much less the error of a named sound is with its picture than without."""
    gains = answer(follower.eval(), lesson)
    change = error_db(torch.ones_like(gains), lesson) - error_db(gains, lesson)
    return float(change[lesson.named].mean())


def train(twins: Tensor, held_out: Tensor, steps: int) -> Follower:
    device, longest = twins.device, twins.shape[2] // SPLIT
    follower, dice = Follower().to(device), Dice(device)
    optimiser = Muon(follower, device)
    exams = [draw(held_out, len(held_out), longest, dice, followed) for followed in (1, 0)]
    for step in range(1, steps + 1):
        optimiser.rate.fill_(RATE * min(1, step / WARMUP_STEPS, 1.5 * (1 - (step - 1) / steps)))
        tokens = SHORTEST_TOKENS * (1, 2, 3, 4, 4)[step % 5]
        lesson = draw(twins, BATCH, tokens, dice)
        with (
            torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)),
            sdpa_kernel(SDPBackend.MATH),
        ):
            gains = answer(follower.train(), lesson)
        follower.zero_grad()
        error_db(gains, lesson).mean().backward()
        torch.nn.utils.clip_grad_norm_(follower.parameters(), 5)
        optimiser.step()
        if step % 500 == 0 or step == steps:
            scores = (gain_db(follower, exam) for exam in exams)
            log.info("Step %d: a picture adds %.2f dB, and an unrelated one %.2f", step, *scores)
    return follower.eval()


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(prog="mmsep train follower", description=__doc__)
    parser.add_argument("corpus", nargs="+", type=Path, help="a folder with a manifest.tsv")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new file")
    parser.add_argument("--steps", type=int, default=4500)
    parser.add_argument("--pairs", type=int, default=1600, help="of sounds to learn from")
    args: argparse.Namespace = parser.parse_args(argv)
    if min(args.steps, args.pairs) < 1:
        raise MmsepError(Code.BAD_REQUEST, "--steps and --pairs must be 1 or more.")
    if args.output.exists() or not args.output.parent.is_dir():
        raise MmsepError(Code.BAD_REQUEST, f"{args.output} must be a new file in a folder.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    clips, device = read_clips(args.corpus), choose_device()
    parts = zip(
        hold_out(clips, record_tapes(clips)), (args.pairs, args.pairs // 8 + 1), strict=True
    )
    twins, held_out = (
        analyse(Mixer(tapes, known_sounds(), device, augment=True), count) for tapes, count in parts
    )
    weights = train(twins, held_out, args.steps).half().state_dict()
    save_file(weights, args.output, {"licence": "CC-BY-SA-4.0"})
