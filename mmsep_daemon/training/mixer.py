"""Training mixtures, made on the training device with no step that waits for the host.

Each analysis frame is read straight from a tape, so pitch and tempo change independently. Such
frames would not overlap-add to a waveform, but they need not: the loss is taken on the spectrum.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin.bands import BINS, HOP, N_FFT, RATE, band_matrix
from mmsep_daemon.engines.builtin.layers import WIDE_BANDS
from mmsep_daemon.engines.builtin.network import FRAMES_PER_TOKEN
from mmsep_daemon.training.colouring import colour, envelope, in_rooms
from mmsep_daemon.training.dice import Dice
from mmsep_daemon.training.questions import Questioner
from mmsep_daemon.training.tapes import TAPE_FRAMES, Tape

EFFECTS, SPEECH, MUSIC = range(3)
POOL_OF_FAMILY = {"speech": SPEECH, "music": MUSIC, "instrument": MUSIC}
PAIRS = {
    (EFFECTS, EFFECTS): 0.61,
    (SPEECH, EFFECTS): 0.13,
    (SPEECH, MUSIC): 0.205,
    (MUSIC, EFFECTS): 0.04,
    (SPEECH, SPEECH): 0.01,
    (MUSIC, MUSIC): 0.005,
}
SOURCES = 4  # the pair that is asked for, a third sound and a background


class Batch(NamedTuple):
    """Mixtures with two queries each. Powers are `(batch, [queries,] frames, BANDS)`."""

    power: Tensor
    target: Tensor  # the power of what each query asks for
    rest: Tensor  # the power of everything else
    cross: Tensor  # the real part of their cross-spectrum
    wanted: Tensor  # (batch, queries)
    unwanted: Tensor  # (batch, queries, sounds)
    present: Tensor  # (batch, sounds)
    coarse: Tensor  # (batch, tokens, WIDE_BANDS, SOURCES): each source's power
    member: Tensor  # (batch, SOURCES, sounds): the sounds that each source is
    taught: Tensor  # (sounds,): those that the tapes hold
    pair: Tensor  # (batch,), an index into PAIRS


class Cast(NamedTuple):
    """What plays in each mixture. Each field is `(batch, SOURCES)` or, by frame, has one more."""

    tape: Tensor
    room: Tensor
    gain: Tensor
    position: Tensor  # of each frame on its tape
    pitch: Tensor  # of each frame
    dynamics: Tensor  # under 0 compresses, and over 0 expands


class Mixer:
    """Draws batches. Without `augment` it draws plain pairs at 0 dB, which is how to validate."""

    def __init__(
        self,
        tapes: Sequence[Tape],
        sounds: dict[str, list[str]],
        device: torch.device,
        *,
        augment: bool,
        rooms: int = 0,
    ) -> None:
        self.device, self.dice, self.augment = device, Dice(device), augment
        tapes = sorted(tapes, key=lambda tape: (_pool(tape), tape.label))
        self.count = len(tapes)
        self.daring = torch.ones((), device=device)  # how far pitch, tempo and tone are changed
        self.bank = torch.empty(1 + rooms, len(tapes), TAPE_FRAMES, dtype=torch.half, device=device)
        for index in range(0, len(tapes), 32):
            dry = torch.stack([tape.samples for tape in tapes[index : index + 32]]).to(device)
            self.bank[:, index : index + 32] = in_rooms(dry.float(), rooms)

        def table(values: object) -> Tensor:
            return torch.tensor(values, device=device)

        self.bandwidth_hz = table([tape.bandwidth_hz for tape in tapes])
        self.questioner = Questioner(tapes, sounds, self.dice)
        # The tapes of each pool that has any share an interval of length 1, each by its weight.
        pools = sorted({_pool(tape) for tape in tapes})
        starts = [pools.index(pool) if pool in pools else 0 for pool in range(3)]
        self.pool_start = table(starts)
        ends = torch.tensor(_tape_weights(tapes), dtype=torch.double).cumsum(0)
        self.ends = ends.float().to(device)
        labels = [tape.label for tape in tapes]
        edges, sizes = F.pad(self.ends, (1, 0)), Counter(labels)
        self.label_start = edges[table([labels.index(label) for label in labels])]
        self.label_end = edges[table([labels.index(label) + sizes[label] for label in labels])]
        self.pairs = table(list(PAIRS))
        self.pair_odds = table([odds * (set(pair) <= set(pools)) for pair, odds in PAIRS.items()])
        self.window = torch.hann_window(N_FFT, device=device)
        self.bands = band_matrix().to(device)
        self.wide_bands = self.bands.view(BINS, WIDE_BANDS, -1).sum(2)

    def draw(self, size: int, frames: int) -> Batch:
        pair, cast = self._cast(size, frames)
        asked = self.questioner.ask(cast.tape, varied=self.augment)
        powers, coarse = self._hear(cast, asked.is_target)
        target, rest, cross = powers[:, 1:].chunk(3, 1)
        member = self.questioner.member[cast.tape]
        return Batch(
            powers[:, 0],
            target,
            rest,
            cross,
            asked.wanted,
            asked.unwanted,
            (member & (cast.gain > 0)[..., None]).any(1),
            coarse.permute(0, 2, 3, 1),
            member,
            self.questioner.taught,
            pair,
        )

    def twins(self, size: int, frames: int) -> Tensor:
        """The band powers `(size, 2, frames, BANDS)` of pairs of sounds with one label."""
        _, cast = self._cast(size, frames, twins=True)
        itself = torch.eye(2, SOURCES, dtype=torch.bool, device=self.device)
        return self._hear(cast, itself.expand(size, -1, -1))[0][:, 1:3]

    def _hear(self, cast: Cast, is_target: Tensor) -> tuple[Tensor, Tensor]:
        spectra = _borrow(torch.view_as_real(torch.fft.rfft(self.read_frames(cast))))
        return self.mix(spectra, *self._shaping(cast), cast, is_target)

    def read_frames(self, cast: Cast) -> Tensor:
        """The pair's windowed frames `(batch, 2, frames, N_FFT)`, by cubic interpolation."""
        cast = Cast(*(field[:, :2] for field in cast))
        offset = torch.arange(N_FFT, device=self.device) * cast.pitch[..., None]
        whole, t = cast.position[..., None] + offset.int(), offset.frac()
        base = ((cast.room * self.count + cast.tape) * TAPE_FRAMES)[..., None, None]
        a, b, c, d = (
            self.bank.view(-1)[base + (whole + i) % TAPE_FRAMES].float() for i in range(4)
        )
        curve = c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))
        return (b + t / 2 * curve) * self.window

    def mix(
        self,
        spectra: Tensor,
        origin: Tensor,
        tone: Tensor,
        swell: Tensor,
        cast: Cast,
        is_target: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Band powers `(batch, 7, frames, BANDS)`, and each source's by token and wide band.

        The seven are the mixture, then two each of `Batch`'s next fields.
        """
        index = origin[:, :, None].expand(-1, -1, spectra.shape[2], -1)
        real, imag = (spectra[..., part].gather(3, index) * tone[:, :, None] for part in range(2))
        wide = ((real**2 + imag**2) @ self.wide_bands).float() / BINS
        power = wide.sum(3)
        relative = F.avg_pool1d(power, 7, 1, 3) / (power.mean(2, keepdim=True) + 1e-6)
        gain = swell * (relative + 1e-3) ** cast.dynamics[..., None]
        level = (power * gain**2).mean(2, keepdim=True) + 1e-6
        gain = gain * cast.gain[..., None] * level.rsqrt()

        def total(chosen: Tensor) -> tuple[Tensor, Tensor]:
            weights = (chosen[..., None] * gain[:, None])[..., None]
            return (real[:, None] * weights).sum(2), (imag[:, None] * weights).sum(2)

        def dot(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> Tensor:
            return a[0] * b[0] + a[1] * b[1]

        whole = total(torch.ones_like(is_target[:, :1]))
        target, rest = total(is_target), total(~is_target)
        bins = torch.cat(
            [dot(whole, whole), dot(target, target), dot(rest, rest), dot(target, rest)], 1
        )
        coarse = F.avg_pool2d(wide * gain[..., None] ** 2, (FRAMES_PER_TOKEN, 1))
        return (bins @ self.bands).float(), coarse

    def _cast(self, size: int, frames: int, *, twins: bool = False) -> tuple[Tensor, Cast]:
        """Each mixture's index into `PAIRS`, and what plays in it."""
        dice, shape = self.dice, (size, 2)
        pair = dice.choose(self.pair_odds.repeat(size, 1))
        place = self.pool_start[self.pairs[pair]] + dice.rand(*shape)
        if twins:
            first = self._tape_at(place[:, 0])
            place[:, 1] = self.label_start[first].lerp(self.label_end[first], dice.rand(size))
        tape, start = self._tape_at(place), dice.rand(*shape, 1) * TAPE_FRAMES

        def vary(width: float, drift: float, knots: int) -> Tensor:
            """A factor for each frame, which is often steady and sometimes wanders."""
            wander = dice.wander(size * 2, frames, knots).view(*shape, frames)
            wander = wander * dice.rand(*shape, 1) * dice.chance(0.3, *shape, 1)
            change = width * dice.bell(*shape, 1) + drift * wander
            return (change * self.daring * self.augment).exp()

        pitch, tempo = vary(0.38, 0.15, frames // 64 + 1), vary(0.4, 0.7, frames // 48 + 1)
        position = (start + HOP * tempo.cumsum(2)).int() % TAPE_FRAMES
        room = (dice.rand(*shape) * (len(self.bank) - 1)).ceil().long() * dice.chance(0.4, *shape)
        tape, room, position, pitch = map(_borrow, (tape, room, position, pitch))
        if not self.augment:
            gain = F.pad(torch.ones_like(place), (0, SOURCES - 2))
            return pair, Cast(tape, room, gain, position, pitch, 0 * gain)
        decibels = [
            torch.zeros(size, device=self.device),
            9 * dice.bell(size) + 12 * dice.bell(size) * dice.chance(0.25, size),
            -12 * dice.rand(size),
            -12 - 20 * dice.rand(size),
        ]
        plays = [dice.chance(p, size) for p in (1, 0.97, 0.3, 0.22)]
        gain = 10 ** (torch.stack(decibels, 1) / 20) * torch.stack(plays, 1)
        dynamics = 0.25 * dice.bell(size, SOURCES) * dice.chance(0.5, size, SOURCES)
        return pair, Cast(tape, room, gain, position, pitch, dynamics)

    def _shaping(self, cast: Cast) -> tuple[Tensor, Tensor, Tensor]:
        """As `colour` and `envelope` give. Plain pairs are only cut to the narrower bandwidth."""
        size, _, frames = cast.pitch.shape
        hertz = self.bandwidth_hz[cast.tape] * cast.pitch.amin(2)
        top = (hertz * N_FFT / RATE).clamp(max=BINS)[..., None]
        narrowest = torch.where(cast.gain[..., None] > 0, top, BINS).amin(1, keepdim=True)
        if self.augment:
            swell = envelope(size, SOURCES, frames, self.dice)
            return *colour(top, narrowest, self.daring, self.dice), swell
        bins = torch.arange(BINS, device=self.device).expand(size, SOURCES, -1)
        return bins, (bins < narrowest).float(), torch.ones_like(cast.pitch)

    def _tape_at(self, place: Tensor) -> Tensor:
        return torch.searchsorted(self.ends, place.contiguous()).clamp(max=self.count - 1)


def _borrow(pair: Tensor) -> Tensor:
    """From the pair to all the `SOURCES`. Reading is slow, so the rest are other mixtures'."""
    return torch.cat([pair, pair[:, 1:].roll(1, 0), pair[:, 1:].roll(2, 0)], 1)


def _pool(tape: Tape) -> int:
    return POOL_OF_FAMILY.get(tape.family, EFFECTS)


def _tape_weights(tapes: Sequence[Tape]) -> list[float]:
    """Each pool sums to 1. Effects are drawn by label and then group; the others by group."""
    copies = Counter((tape.label, tape.group) for tape in tapes)
    groups = Counter(label for label, _ in copies)
    weights = []
    for tape in tapes:
        if _pool(tape) == EFFECTS:
            weight = min(tape.seconds, 4) ** 0.3 * min(1, 25 / groups[tape.label]) ** 0.8
        else:
            weight = min(tape.seconds, 300) ** 0.6 * (0.4 if tape.family == "instrument" else 1)
        weights.append(weight / copies[tape.label, tape.group])
    totals = [0.0] * 3
    for tape, weight in zip(tapes, weights, strict=True):
        totals[_pool(tape)] += weight
    return [weight / totals[_pool(tape)] for tape, weight in zip(tapes, weights, strict=True)]
