"""What the separator is trained for, and how it is validated."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.network import Separator
from mmsep_daemon.training.mixer import EFFECTS, MUSIC, PAIRS, SPEECH, Batch, Mixer
from mmsep_daemon.training.questions import Odds

CAP = 10**-3.2  # Errors further under the target than this, 32 dB, no longer count.
ABSENT_WEIGHT = 0.3
PRESENCE_WEIGHT = 0.6
MISSED_SHARE = 0.03  # of sounds that are there, and are turned down a little or more as absent
TASKS = {
    "effects": (EFFECTS, EFFECTS),
    "dialogue-effects": (SPEECH, EFFECTS),
    "dialogue-music": (SPEECH, MUSIC),
}


def loss(network: Separator, batch: Batch) -> Tensor:
    """Minus the SDR in dB, or the leak where the sound is absent, plus the tagger's error."""
    scene = network.listen(batch.power)
    mask = network.mask(scene, batch.wanted, batch.unwanted, batch.movement)
    error = mask**2 * batch.rest + (1 - mask) ** 2 * batch.target
    error = (error - 2 * mask * (1 - mask) * batch.cross).sum((2, 3)).clamp(min=0)
    target, whole = batch.target.sum((2, 3)), batch.power.sum((1, 2))[:, None] + 1e-6
    audible = target > 1e-4 * whole
    decibels = 10 * (error / torch.where(audible, target, whole) + CAP).log10()
    tagging = F.binary_cross_entropy_with_logits(
        network.presence(scene), batch.present.float(), batch.taught.float(), reduction="sum"
    )
    separation = (decibels * torch.where(audible, 1, ABSENT_WEIGHT)).mean()
    return separation + PRESENCE_WEIGHT * tagging / len(mask)


class Exam:
    """Fixed mixtures to validate on: plain pairs, and twins with a picture of one of them."""

    def __init__(self, mixer: Mixer, count: int, size: int, frames: int) -> None:
        self.plain = [mixer.draw(size, frames, Odds(unrelated=1)) for _ in range(count)]
        twins = Odds(twins=1, twins_follow=1)
        self.twins = [mixer.draw(size, frames, twins) for _ in range(count // 4 + 1)]

    @torch.no_grad()
    def score(self, network: Separator) -> dict[str, float]:
        """Mean SI-SDRi, taken on the spectrum, and where presence logits lie.

        Each task and `mean` are by text alone. `picture` is what a picture adds for twins, and
        `unrelated` what one adds that has nothing to do with the query.
        """
        gain, misled, logits = _sit(network, self.plain)
        blind, sighted, _ = _sit(network, self.twins)
        pair, wanted, present = (
            torch.cat([getattr(batch, name) for batch in self.plain])
            for name in ("pair", "wanted", "present")
        )
        scores = {
            "mean": gain.nanmean(),
            "picture": (sighted - blind).nanmean(),
            "unrelated": (misled - gain).nanmean(),
            "absent_below": logits.gather(1, wanted).quantile(MISSED_SHARE),
            "absent_median": logits[~present].median(),
        }
        for task, pools in TASKS.items():
            asked = gain[pair == list(PAIRS).index(pools)]
            scores[task] = (asked if task == "effects" else asked[:, 0]).nanmean()
        return {name: score.item() for name, score in scores.items() if score.isfinite()}


def _sit(network: Separator, batches: list[Batch]) -> list[Tensor]:
    """Each query's SI-SDRi without its picture and with it, and each mixture's presence logits."""
    answers = []
    for batch in batches:
        scene = network.listen(batch.power)
        before = _si_sdr(torch.ones_like(batch.target), batch)
        before = torch.where(batch.rest.sum((2, 3)) > 0, before, torch.nan)
        gains = (
            _si_sdr(network.mask(scene, batch.wanted, batch.unwanted, movement), batch) - before
            for movement in (None, batch.movement)
        )
        answers.append((*gains, network.presence(scene)))
    return [torch.cat(column) for column in zip(*answers, strict=True)]


def _si_sdr(mask: Tensor, batch: Batch) -> Tensor:
    along = (mask * (batch.target + batch.cross)).sum((2, 3)) ** 2 / batch.target.sum((2, 3))
    total = (mask**2 * (batch.target + batch.rest + 2 * batch.cross)).sum((2, 3))
    return 10 * (along / (total - along).clamp(min=1e-5 * total)).log10()
