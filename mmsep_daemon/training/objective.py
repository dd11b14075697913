"""What the separator is trained for, and how it is validated."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.network import Separator
from mmsep_daemon.training.mixer import EFFECTS, MUSIC, PAIRS, SPEECH, Batch, Mixer

CAP = 10**-3.2  # Errors further under the target than this, 32 dB, no longer count.
ABSENT_WEIGHT = 0.3
PRESENCE_WEIGHT = 0.4
SPOTTING_WEIGHT = 0.6
MISSED_SHARE = 0.03  # of sounds that are there, and are turned down a little or more as absent
TASKS = {
    "effects": (EFFECTS, EFFECTS),
    "dialogue-effects": (SPEECH, EFFECTS),
    "dialogue-music": (SPEECH, MUSIC),
}


def loss(network: Separator, batch: Batch) -> Tensor:
    """Minus the SDR in dB, or the leak where the sound is absent, plus the errors of the trunk."""
    scene = network.listen(batch.power)
    mask = network.mask(scene, batch.wanted, batch.unwanted)
    error = mask**2 * batch.rest + (1 - mask) ** 2 * batch.target
    error = (error - 2 * mask * (1 - mask) * batch.cross).sum((2, 3)).clamp(min=0)
    target, whole = batch.target.sum((2, 3)), batch.power.sum((1, 2))[:, None] + 1e-6
    audible = target > 1e-4 * whole
    decibels = 10 * (error / torch.where(audible, target, whole) + CAP).log10()
    tagging = F.binary_cross_entropy_with_logits(
        network.presence(scene), batch.present.float(), batch.taught.float(), reduction="sum"
    )
    separation = (decibels * torch.where(audible, 1, ABSENT_WEIGHT)).mean()
    spotting = 0 if scene.spots is None else _spotting(scene.spots, batch)
    return separation + (PRESENCE_WEIGHT * tagging + SPOTTING_WEIGHT * spotting) / len(mask)


def _spotting(spots: Tensor, batch: Batch) -> Tensor:
    """The error in each sound's share of each place. A mask teaches one sound; this teaches all."""
    power = batch.coarse.sum(3, keepdim=True) + 1e-12
    shares = (batch.coarse / power) @ batch.member[:, None].float()
    weight = power.sqrt() / power.sqrt().sum((1, 2), keepdim=True) * batch.taught
    return F.binary_cross_entropy_with_logits(spots, shares.clamp(max=1), weight, reduction="sum")


class Exam:
    """Fixed plain pairs to validate on."""

    def __init__(self, mixer: Mixer, count: int, size: int, frames: int) -> None:
        self.batches = [mixer.draw(size, frames) for _ in range(count)]

    @torch.no_grad()
    def score(self, network: Separator) -> dict[str, float]:
        """Mean SI-SDRi, taken on the spectrum, and where presence logits lie."""
        answers = [_sit(network, batch) for batch in self.batches]
        gain, logits = map(torch.cat, zip(*answers, strict=True))
        pair, wanted, present = (
            torch.cat([getattr(batch, name) for batch in self.batches])
            for name in ("pair", "wanted", "present")
        )
        scores = {
            "mean": gain.nanmean(),
            "absent_below": logits.gather(1, wanted).quantile(MISSED_SHARE),
            "absent_median": logits[~present].median(),
        }
        for task, pools in TASKS.items():
            asked = gain[pair == list(PAIRS).index(pools)]
            scores[task] = (asked if task == "effects" else asked[:, 0]).nanmean()
        return {name: score.item() for name, score in scores.items() if score.isfinite()}


def _sit(network: Separator, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each query's SI-SDRi, and each mixture's presence logits."""
    scene = network.listen(batch.power)
    mask = network.mask(scene, batch.wanted, batch.unwanted)
    gain = _si_sdr(mask, batch) - _si_sdr(torch.ones_like(mask), batch)
    return torch.where(batch.rest.sum((2, 3)) > 0, gain, torch.nan), network.presence(scene)


def _si_sdr(mask: Tensor, batch: Batch) -> Tensor:
    along = (mask * (batch.target + batch.cross)).sum((2, 3)) ** 2 / batch.target.sum((2, 3))
    total = (mask**2 * (batch.target + batch.rest + 2 * batch.cross)).sum((2, 3))
    return 10 * (along / (total - along).clamp(min=1e-5 * total)).log10()
