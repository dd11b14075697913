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
from mmsep_daemon.training.tapes import TAPE_FRAMES, Tape

EFFECTS, SPEECH, MUSIC = range(3)
POOL_OF_FAMILY = {"speech": SPEECH, "music": MUSIC, "instrument": MUSIC}
PAIRS = {
    (EFFECTS, EFFECTS): 0.50,
    (SPEECH, EFFECTS): 0.25,
    (SPEECH, MUSIC): 0.18,
    (MUSIC, EFFECTS): 0.05,
    (SPEECH, SPEECH): 0.02,
}
SOURCES = 4  # the pair that is asked for, a third sound and a background
EQ_TERMS = 10


class Batch(NamedTuple):
    """Mixtures with two queries each. Powers are `(batch, [queries,] frames, BANDS)`."""

    power: Tensor
    target: Tensor  # the power of what each query asks for
    rest: Tensor  # the power of everything else
    cross: Tensor  # the real part of their cross-spectrum
    wanted: Tensor  # (batch, queries)
    unwanted: Tensor  # (batch, queries, sounds)
    present: Tensor  # (batch, sounds)
    pair: Tensor  # (batch,), an index into PAIRS


class Cast(NamedTuple):
    """What plays in each mixture. Each field is `(batch, SOURCES)` or broadcasts to it."""

    tape: Tensor
    room: Tensor
    gain: Tensor
    start: Tensor
    pitch: Tensor
    tempo: Tensor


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
        self.device = device
        self.augment = augment
        tapes = sorted(tapes, key=lambda tape: (_pool(tape), tape.label))
        self.count = len(tapes)
        self.bank = torch.empty(1 + rooms, len(tapes), TAPE_FRAMES, dtype=torch.half, device=device)
        for index in range(0, len(tapes), 32):
            dry = torch.stack([tape.samples for tape in tapes[index : index + 32]]).to(device)
            self.bank[:, index : index + 32] = _in_rooms(dry.float(), rooms)

        def table(values: object) -> Tensor:
            return torch.tensor(values, device=device)

        self.bandwidth_hz = table([tape.bandwidth_hz for tape in tapes])
        self.member = table(
            [
                [t.label in covers or f"family:{t.family}" in covers for covers in sounds.values()]
                for t in tapes
            ]
        )
        # covers[a, b]: everything that is sound b is sound a too.
        self.covers = (~self.member).float().T @ self.member.float() == 0
        self.popularity = table([_popularity(name, covers) for name, covers in sounds.items()])
        # The tapes of pool p share the interval from p to p + 1, each by its weight.
        ends = torch.tensor(_tape_weights(tapes), dtype=torch.double).cumsum(0)
        self.ends = ends.float().to(device)
        labels = [tape.label for tape in tapes]
        starts = F.pad(self.ends, (1, 0))
        sizes = Counter(labels)
        self.label_start = starts[table([labels.index(label) for label in labels])]
        self.label_end = starts[table([labels.index(label) + sizes[label] for label in labels])]
        self.pairs = table(list(PAIRS))
        self.pair_ends = table(list(PAIRS.values())).cumsum(0)
        self.window = torch.hann_window(N_FFT, device=device)
        self.bands = band_matrix().to(device)

    def draw(self, size: int, frames: int) -> Batch:
        pair = torch.searchsorted(self.pair_ends, self._rand(size)).clamp(max=len(PAIRS) - 1)
        cast = self._cast(pair)
        member = self.member[cast.tape]
        wanted, unwanted = self._ask(member[:, :2])
        # A negative does not cancel a query that it wholly covers: "dog, not animals" is the dog.
        binding = unwanted & ~self.covers.T[wanted]
        ruled_out = (binding[:, :, None] & member[:, None]).any(-1)
        is_target = member.mT.gather(1, wanted[..., None].expand(-1, -1, SOURCES)) & ~ruled_out

        spectra = torch.view_as_real(torch.fft.rfft(self.read_frames(cast, frames)))
        origin, colour = self._colour(cast)
        powers = self.mix(
            spectra, origin, colour, self._envelope(size, frames), cast.gain, is_target
        )
        present = (member & (cast.gain > 0)[..., None]).any(1)
        return Batch(
            powers[:, 0],
            powers[:, 1:3],
            powers[:, 3:5],
            powers[:, 5:],
            wanted,
            unwanted,
            present,
            pair,
        )

    def read_frames(self, cast: Cast, frames: int) -> Tensor:
        """Windowed frames `(batch, SOURCES, frames, N_FFT)`, by cubic interpolation."""
        hops = torch.arange(frames, device=self.device) * HOP
        first = (cast.start[..., None] + hops * cast.tempo[..., None]).int() % TAPE_FRAMES
        offset = torch.arange(N_FFT, device=self.device) * cast.pitch[..., None, None]
        whole, t = first[..., None] + offset.int(), offset.frac()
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
        colour: Tensor,
        envelope: Tensor,
        gain: Tensor,
        is_target: Tensor,
    ) -> Tensor:
        """Band powers `(batch, 7, frames, BANDS)`: the mixture, then two each of `Batch`'s next."""
        index = origin[:, :, None].expand(-1, -1, spectra.shape[2], -1)
        shaping = colour[:, :, None] * envelope[..., None]
        real, imag = (spectra[..., part].gather(3, index) * shaping for part in range(2))
        gain = gain * ((real**2 + imag**2).mean(3).mean(2) + 1e-6).rsqrt()

        def total(weights: Tensor) -> tuple[Tensor, Tensor]:
            weights = (weights * gain[:, None])[..., None, None]
            return (real[:, None] * weights).sum(2), (imag[:, None] * weights).sum(2)

        def dot(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> Tensor:
            return a[0] * b[0] + a[1] * b[1]

        whole = total(torch.ones_like(is_target[:, :1]))
        target, rest = total(is_target), total(~is_target)
        bins = torch.cat(
            [dot(whole, whole), dot(target, target), dot(rest, rest), dot(target, rest)], 1
        )
        return (bins @ self.bands).float()

    def _cast(self, pair: Tensor) -> Cast:
        size = len(pair)
        shape = (size, SOURCES)
        others = torch.where(self._chance(0.2, size, 2), MUSIC, EFFECTS)
        place = torch.cat([self.pairs[pair], others], 1) + self._rand(*shape)
        # A third sound with the first one's label blends with it into an instance never heard.
        first = self._tape_at(place[:, 0])
        blend = self._chance(0.4, size)
        sibling = torch.lerp(self.label_start[first], self.label_end[first], self._rand(size))
        place[:, 2] = torch.where(blend, sibling, place[:, 2])
        tape, start = self._tape_at(place), self._rand(*shape) * TAPE_FRAMES
        if not self.augment:
            ones = torch.ones_like(start)
            gain = ones * (torch.arange(SOURCES, device=self.device) < 2)
            return Cast(tape, torch.zeros_like(tape), gain, start, ones, ones)
        room = (self._rand(*shape) * (len(self.bank) - 1)).ceil().long() * self._chance(0.4, *shape)
        decibels = [
            torch.zeros(size, device=self.device),
            9 * self._bell(size) + 12 * self._bell(size) * self._chance(0.25, size),
            -12 * self._rand(size),
            -12 - 20 * self._rand(size),
        ]
        plays = [self._chance(p, size) for p in (1, 0.94, 0.33, 0.25)]
        gain = 10 ** (torch.stack(decibels, 1) / 20) * torch.stack(plays, 1)
        pitch = (0.36 * self._bell(*shape)).exp()
        return Cast(tape, room, gain, start, pitch, (0.36 * self._bell(*shape)).exp())

    def _ask(self, member: Tensor) -> tuple[Tensor, Tensor]:
        """A sound for each of the pair, sometimes with negatives.

        A sound that covers both usually gets one, since only that makes it worth asking for.
        """
        other = member.flip(1)
        wanted = self._choose(member * self.popularity * torch.where(other, 0.6, 1))
        sounds = member.shape[-1]
        truthful = F.one_hot(self._choose(other * ~member * self.popularity), sounds).bool() & other
        often = torch.where(other.gather(2, wanted[..., None]), 0.85, 0.2) * self.augment
        truthful &= self._rand(len(member), 2, 1) < often
        stray = self._chance(1 / sounds, *member.shape)
        stray &= self._chance(0.12 * self.augment, len(member), 2, 1)
        return wanted, (truthful | stray) & ~F.one_hot(wanted, sounds).bool()

    def _colour(self, cast: Cast) -> tuple[Tensor, Tensor]:
        """For each source and bin: the bin that it is copied from, and its gain.

        Bandwidth must not tell sources apart. So either all are cut to the narrowest, or each
        is continued upward with fading copies of its top octave.
        """
        size = len(cast.tape)
        bins = torch.arange(BINS, device=self.device)
        top = (self.bandwidth_hz[cast.tape] * cast.pitch * N_FFT / RATE).clamp(max=BINS)[..., None]
        narrowest = torch.where(cast.gain[..., None] > 0, top, BINS).amin(1, keepdim=True)
        if not self.augment:
            return bins.expand(size, SOURCES, -1), (bins < narrowest).float().expand(
                -1, SOURCES, -1
            )
        low_rate = BINS * (0.14 + 0.5 * self._rand(size, 1, 1))
        cut = torch.where(self._chance(0.6, size, 1, 1), narrowest, BINS)
        cut = torch.where(self._chance(0.08, size, 1, 1), cut.minimum(low_rate), cut)
        octave = (0.47 * top).long()
        copies = (bins // octave - 1).clamp(min=0)
        decibels = -copies * (4 + 10 * self._rand(size, SOURCES, 1))

        height = (1 + bins / 4).log() / 5.55  # from 0 to 1, by octaves
        terms = torch.arange(1, EQ_TERMS + 1, device=self.device)[:, None]
        ripple = 8 * self._bell(size, SOURCES, EQ_TERMS, 1) / terms**0.7
        equaliser = (ripple * (torch.pi * terms * height).cos()).sum(2)
        decibels = decibels + equaliser * 2 * self._rand(size, SOURCES, 1)
        low_cut = 12 * self._rand(size, SOURCES, 1) ** 2 * self._chance(0.3, size, SOURCES, 1)
        high_pass = (1 + (low_cut / (bins + 0.5)) ** 4).rsqrt()
        return bins - copies * octave, 10 ** (decibels / 20) * high_pass * (bins < cut)

    def _envelope(self, size: int, frames: int) -> Tensor:
        """Gains `(batch, SOURCES, frames)`: slow swells, entrances, exits, and a padded end."""
        time = torch.linspace(0, 1, frames, device=self.device)
        if not self.augment:
            return torch.ones_like(time).expand(size, SOURCES, -1)
        shape = (size, SOURCES, 1)
        swell = (
            0.6
            * self._bell(*shape)
            * (15 * self._rand(*shape) * time + 7 * self._rand(*shape)).sin()
        )
        end = torch.where(self._chance(0.06, size, 1, 1), 0.15 + 0.85 * self._rand(size, 1, 1), 2)
        reach = (0.1 + 0.35 * self._rand(*shape)) * end.clamp(max=1)
        inside = reach - (time - self._rand(*shape) * end.clamp(max=1)).abs()
        passage = torch.where(self._chance(0.12, *shape), (inside * 60).clamp(0, 1), 1)
        return swell.exp() * passage * (time < end)

    def _tape_at(self, place: Tensor) -> Tensor:
        return torch.searchsorted(self.ends, place.contiguous()).clamp(max=self.count - 1)

    def _choose(self, weights: Tensor) -> Tensor:
        """An index along the last axis, drawn in proportion to `weights`."""
        return (weights / torch.empty_like(weights).exponential_()).argmax(-1)

    def _rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def _bell(self, *shape: int) -> Tensor:
        """From -1 to 1, most often near 0."""
        return self._rand(*shape) - self._rand(*shape)

    def _chance(self, probability: float, *shape: int) -> Tensor:
        return self._rand(*shape) < probability


def _pool(tape: Tape) -> int:
    return POOL_OF_FAMILY.get(tape.family, EFFECTS)


def _popularity(sound: str, covers: list[str]) -> float:
    """How often a sound is the query, among the sounds that fit a source."""
    return 4.0 if sound in ("speech", "music") else 1.0 if covers == [sound] else 0.15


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
    if not all(totals):
        raise ValueError(
            "Training and validation each need speech, music and effects: "
            "give at least ten groups of one label of each."
        )
    return [weight / totals[_pool(tape)] for tape, weight in zip(tapes, weights, strict=True)]


def _in_rooms(dry: Tensor, rooms: int) -> Tensor:
    """`(1 + rooms, tapes, frames)`: the tapes dry, then in random rooms; all above 20 Hz."""
    device = dry.device
    shape = (rooms, len(dry), 1)
    seconds = torch.arange(3 * RATE // 2, device=device) / RATE
    hertz = torch.fft.rfftfreq(TAPE_FRAMES, 1 / RATE, device=device)
    spectrum = torch.fft.rfft(dry)[None] * (hertz >= 20)
    if rooms:
        decay_s = 0.1 * 14 ** torch.rand(shape, device=device)
        tail = torch.randn(rooms, len(dry), len(seconds), device=device) * (seconds > 0.003)
        tail = F.normalize(tail * 1000 ** (-seconds / decay_s), dim=-1)
        wetness = 10 ** (1.1 * torch.rand(shape, device=device) - 1)
        damping = (1 + (hertz / (1500 + 9000 * torch.rand(shape, device=device))) ** 2).rsqrt()
        room = 1 + wetness * damping * torch.fft.rfft(tail, TAPE_FRAMES)
        spectrum = torch.cat([spectrum, spectrum * room])
    signal: Tensor = torch.fft.irfft(spectrum, TAPE_FRAMES)
    return signal
