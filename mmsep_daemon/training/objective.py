"""What the separator is trained for, and how it is validated."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.network import Separator
from mmsep_daemon.training.mixer import EFFECTS, MUSIC, PAIRS, SPEECH, Batch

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
    mask = network.mask(scene, batch.wanted, batch.unwanted)
    error = mask**2 * batch.rest + (1 - mask) ** 2 * batch.target
    error = (error - 2 * mask * (1 - mask) * batch.cross).sum((2, 3)).clamp(min=0)
    target, whole = batch.target.sum((2, 3)), batch.power.sum((1, 2))[:, None] + 1e-6
    audible = target > 1e-4 * whole
    decibels = 10 * (error / torch.where(audible, target, whole) + CAP).log10()
    tagging = F.binary_cross_entropy_with_logits(
        network.presence(scene), batch.present.float(), reduction="sum"
    )
    separation = (decibels * torch.where(audible, 1, ABSENT_WEIGHT)).mean()
    return separation + PRESENCE_WEIGHT * tagging / len(mask)


@torch.no_grad()
def validate(network: Separator, batches: Sequence[Batch]) -> dict[str, float]:
    """Mean SI-SDRi of each task, taken on the spectrum, and where presence logits lie."""
    gains, pairs, present, absent = [], [], [], []
    for batch in batches:
        scene = network.listen(batch.power)
        mask = network.mask(scene, batch.wanted, batch.unwanted)
        gain = _si_sdr(mask, batch) - _si_sdr(torch.ones_like(mask), batch)
        gains.append(torch.where(batch.rest.sum((2, 3)) > 0, gain, torch.nan))
        pairs.append(batch.pair)
        logits = network.presence(scene)
        present.append(logits.gather(1, batch.wanted).flatten())
        absent.append(logits[~batch.present])
    gain, pair = torch.cat(gains), torch.cat(pairs)
    scores = {}
    for task, pools in TASKS.items():
        asked = gain[pair == list(PAIRS).index(pools)]
        scores[task] = (asked if task == "effects" else asked[:, 0]).nanmean().item()
    scores["mean"] = gain.nanmean().item()
    scores["absent_below"] = torch.cat(present).quantile(MISSED_SHARE).item()
    scores["absent_median"] = torch.cat(absent).median().item()
    return scores


def _si_sdr(mask: Tensor, batch: Batch) -> Tensor:
    along = (mask * (batch.target + batch.cross)).sum((2, 3)) ** 2 / batch.target.sum((2, 3))
    total = (mask**2 * (batch.target + batch.rest + 2 * batch.cross)).sum((2, 3))
    return 10 * (along / (total - along).clamp(min=1e-5 * total)).log10()
