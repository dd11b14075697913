"""The two queries that are asked of each training mixture, one for each of its first sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.tapes import Tape


@dataclass(frozen=True)
class Odds:
    """How often each kind of mixture or query is drawn. By default, text alone."""

    twins: float = 0  # The pair are two sounds of one kind.
    twins_follow: float = 0  # The picture moves with one of the twins, which is then the target.
    follows: float = 0  # The same, for other pairs.
    wordless: float = 0  # A picture that is followed comes with no text.
    unrelated: float = 0  # A query that follows no picture has one all the same.
    negatives: float = 0
    absent: float = 0  # A query that follows no picture names any sound at all.


TRAINING = Odds(0.12, 0.7, 0.17, wordless=0.25, unrelated=0.35, negatives=1, absent=0.06)


class Asked(NamedTuple):
    wanted: Tensor  # (batch, 2)
    unwanted: Tensor  # (batch, 2, sounds)
    follows: Tensor  # (batch, 2)
    is_target: Tensor  # (batch, 2, sources)
    present: Tensor  # (batch, sounds)


class Questioner:
    def __init__(self, tapes: Sequence[Tape], sounds: dict[str, list[str]], dice: Dice) -> None:
        self.dice = dice
        self.member = torch.tensor(
            [
                [t.label in covers or f"family:{t.family}" in covers for covers in sounds.values()]
                for t in tapes
            ],
            device=dice.device,
        )
        self.taught = self.member.any(0)
        # covers[a, b]: everything that is sound b is sound a too.
        self.covers = (~self.member).float().T @ self.member.float() == 0
        popularity = [_popularity(name, covers) for name, covers in sounds.items()]
        self.popularity = torch.tensor(popularity, device=dice.device) * self.taught

    def ask(self, tape: Tensor, plays: Tensor, twins: Tensor, odds: Odds) -> Asked:
        """`tape` and `plays` are `(batch, sources)`."""
        dice, member = self.dice, self.member[tape]
        size, sources, sounds = member.shape
        follows = dice.rand(size, 2) < torch.where(twins[:, None], odds.twins_follow, odds.follows)
        follows &= plays[:, :2]
        wanted, unwanted = self._words(member[:, :2], follows, odds)
        # A negative does not cancel a query that it wholly covers: "dog, not animals" is the dog.
        binding = unwanted & ~self.covers.T[wanted]
        ruled_out = (binding[:, :, None] & member[:, None]).any(-1)
        named = member.mT.gather(1, wanted[..., None].expand(-1, -1, sources))
        itself = torch.eye(2, sources, dtype=torch.bool, device=dice.device)
        is_target = torch.where(follows[..., None], itself, named) & ~ruled_out
        wanted = torch.where(follows & dice.chance(odds.wordless, size, 2), sounds, wanted)
        return Asked(wanted, unwanted, follows, is_target, (member & plays[..., None]).any(1))

    def show(self, own: Tensor, asked: Asked, odds: Odds) -> Tensor:
        """Each query's picture: its source's `own`, or none, or one that would mislead.

        That one is of another mixture, or still, or of this mixture's other source if the text
        names something else.
        """
        dice, shape = self.dice, (len(own), 2, 1, 1)
        still = F.pad(own[..., -1:], (own.shape[-1] - 1, 0))
        other = torch.where(dice.chance(0.1, *shape), still, own.roll(1, 0))
        unnamed = ~asked.is_target[..., :2].flip(2).diagonal(dim1=1, dim2=2)[..., None, None]
        other = torch.where(unnamed & dice.chance(0.25, *shape), own.flip(1), other)
        other = other * dice.chance(odds.unrelated, *shape)
        return torch.where(asked.follows[..., None, None], own, other)

    def _words(self, member: Tensor, follows: Tensor, odds: Odds) -> tuple[Tensor, Tensor]:
        """A sound for each of the pair, sometimes with negatives.

        A sound that covers both usually gets one, since only that makes it worth asking for.
        """
        dice, other = self.dice, member.flip(1)
        size, _, sounds = member.shape
        anything = dice.chance(odds.absent, size, 2, 1) & ~follows[..., None]
        wanted = dice.choose((member | anything) * self.popularity * torch.where(other, 0.6, 1))
        only_other = other & ~member
        truthful = F.one_hot(dice.choose(only_other * self.popularity), sounds).bool() & only_other
        often = torch.where(other.gather(2, wanted[..., None]), 0.85, 0.2) * odds.negatives
        truthful &= dice.rand(size, 2, 1) < often
        stray = dice.chance(1 / sounds, *member.shape) & self.taught
        stray &= dice.chance(0.12 * odds.negatives, size, 2, 1)
        return wanted, (truthful | stray) & ~F.one_hot(wanted, sounds).bool()


def _popularity(sound: str, covers: list[str]) -> float:
    """How often a sound is the query, among the sounds that fit a source."""
    return 4.0 if sound in ("speech", "music") else 1.0 if covers == [sound] else 0.15
