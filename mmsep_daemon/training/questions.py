"""The two queries that are asked of each training mixture, one for each of its first sources."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.tapes import Tape

ANY_SOUND = 0.04  # how often a query names any sound at all, which is most often absent


class Asked(NamedTuple):
    wanted: Tensor  # (batch, 2)
    unwanted: Tensor  # (batch, 2, sounds)
    is_target: Tensor  # (batch, 2, sources)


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

    def ask(self, tape: Tensor, *, varied: bool) -> Asked:
        """`tape` is `(batch, sources)`. Unless `varied`, each query just names its source."""
        member = self.member[tape]
        wanted, unwanted = self._words(member[:, :2], varied)
        # A negative does not cancel a query that it wholly covers: "dog, not animals" is the dog.
        binding = unwanted & ~self.covers.T[wanted]
        ruled_out = (binding[:, :, None] & member[:, None]).any(-1)
        named = member.mT.gather(1, wanted[..., None].expand(-1, -1, tape.shape[1]))
        return Asked(wanted, unwanted, named & ~ruled_out)

    def _words(self, member: Tensor, varied: bool) -> tuple[Tensor, Tensor]:
        """A sound for each of the pair, sometimes with negatives.

        A sound that covers both usually gets one, since only that makes it worth asking for.
        """
        dice, other = self.dice, member.flip(1)
        size, _, sounds = member.shape
        anything = dice.chance(ANY_SOUND * varied, size, 2, 1)
        wanted = dice.choose((member | anything) * self.popularity * torch.where(other, 0.6, 1))
        only_other = other & ~member
        truthful = F.one_hot(dice.choose(only_other * self.popularity), sounds).bool() & only_other
        often = torch.where(other.gather(2, wanted[..., None]), 0.85, 0.2) * varied
        truthful &= dice.rand(size, 2, 1) < often
        stray = dice.chance(1 / sounds, *member.shape) & self.taught
        stray &= dice.chance(0.12 * varied, size, 2, 1)
        return wanted, (truthful | stray) & ~F.one_hot(wanted, sounds).bool()


def _popularity(sound: str, covers: list[str]) -> float:
    """How often a sound is the query, among the sounds that fit a source."""
    return 4.0 if sound in ("speech", "music") else 1.0 if covers == [sound] else 0.15
