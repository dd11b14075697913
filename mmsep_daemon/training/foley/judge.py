"""A classifier that hears only real recordings, to judge generated sound by.

python -m mmsep_daemon.training.foley.judge CORPUS... -o judge.safetensors
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.foley.mel import band_power
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS
from mmsep_daemon.engines.device import choose_device
from mmsep_daemon.training.library import Clip, read_clips, validation_groups
from mmsep_daemon.training.tapes import decode

NAMES = tuple(SOUNDS)
HEARD_BANDS = 84  # up to 7.2 kHz, since a third of the recordings have nothing above 8
CROP = 192  # frames of 16 ms
BATCH = 32


def hear(samples: Tensor) -> Tensor:
    """Band power `(frames, HEARD_BANDS)`."""
    return F.avg_pool1d(band_power(samples)[:, :HEARD_BANDS].T, 2, ceil_mode=True).T


class Judge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 1
        for width in (16, 32, 64, 96):
            for stride in (2, 1):
                conv = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
                layers += [conv, nn.BatchNorm2d(width), nn.ReLU()]
                inputs = width
        self.trunk = nn.Sequential(*layers)
        self.narrow = nn.Sequential(nn.Dropout(0.3), nn.Linear(2 * 6 * inputs, 128))
        self.name = nn.Sequential(nn.ReLU(), nn.Linear(128, len(NAMES)))

    def embed(self, power: Tensor) -> Tensor:
        """`(batch, 128)`, from the top 60 dB of each of `power`."""
        x = (power / (power.amax((1, 2), keepdim=True) + 1e-20) + 1e-6).log10() / 2 + 2
        y = self.trunk(x[:, None])
        embedding: Tensor = self.narrow(torch.cat([y.mean(2), y.amax(2)], 1).flatten(1))
        return embedding


def train(clips: Sequence[Clip], steps: int, device: torch.device) -> Judge:
    with ThreadPoolExecutor() as pool:
        heard = list(pool.map(lambda clip: hear(torch.from_numpy(decode(clip.path))), clips))
    power = torch.cat([torch.zeros(1, HEARD_BANDS), *heard]).to(device)
    lengths = torch.tensor([len(clip) for clip in heard], device=device)
    firsts = 1 + lengths.cumsum(0) - lengths
    labels = torch.tensor([NAMES.index(clip.label) for clip in clips], device=device)
    _, group, sizes = np.unique([c.label + c.group for c in clips], False, True, True)
    shares = torch.from_numpy(1 / sizes[group]).float().to(device)
    shares /= torch.bincount(labels, shares)[labels]
    judge = Judge()
    judge.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(judge.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps)
    time, bands = torch.arange(CROP, device=device), torch.arange(HEARD_BANDS, device=device)
    for _ in range(steps):
        chosen = torch.multinomial(shares, BATCH, replacement=True)
        gap, offset, tempo, pitch, hole = torch.rand(5, BATCH, 1, device=device)
        length = lengths[chosen, None]
        period = length + gap.square() * CROP  # A short clip repeats, after a silence.
        frame = ((offset * length + time * (0.8 + 0.45 * tempo)) % period).long()
        x = power[torch.where(frame < length, firsts[chosen, None] + frame, 0)]
        band = ((bands + 0.5) * (0.9 + 0.2 * pitch)).long().clamp(max=HEARD_BANDS - 1)
        x = x.gather(2, band[:, None].expand_as(x))
        eq = F.interpolate(
            0.5 * torch.randn(BATCH, 1, 6, device=device), HEARD_BANDS, mode="linear"
        )
        x = x * 10**eq * ((bands - 150 * hole).abs() > 4)[:, None]
        loss = F.cross_entropy(judge.name(judge.embed(x)), labels[chosen], label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return judge.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+", type=Path, help="a folder with a manifest.tsv")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    clips = read_clips(args.corpus)
    held_out = validation_groups(clips)
    torch.manual_seed(0)
    clips = [clip for clip in clips if clip.label in SOUNDS and clip.group not in held_out]
    judge = train(clips, args.steps, choose_device())
    save_file({name: t.cpu().contiguous() for name, t in judge.state_dict().items()}, args.output)


if __name__ == "__main__":
    main()
