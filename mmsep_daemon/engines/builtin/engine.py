"""The built-in separator behind the engine interface."""

from collections.abc import Sequence
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.bands import BINS, HOP, N_FFT, RATE, band_matrix, band_of_bin
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.following import Follower, by_token
from mmsep_daemon.engines.builtin.lexicon import Lexicon
from mmsep_daemon.engines.builtin.network import FRAMES_PER_TOKEN
from mmsep_daemon.engines.builtin.sounds import breadth
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS, Entry
from mmsep_daemon.engines.interface import Check, Mask, Needs, Query, Settings, Window
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.stft import stft
from mmsep_protocol.errors import Code, MmsepError

BANDWIDTH_HZ = 20_000  # that of the training data
DB_PER_LOGIT = 10  # how fast a sound is turned down as the network's doubt of it grows
MARGIN = 0.3  # logits over the weights' own threshold at which it starts
ABSENT_DB = -40
WHATEVER_MOVES = ""  # the sound that a query with no text asks for


class BuiltinEngine:
    needs = Needs(RATE, level=0.1)

    def __init__(self, entry: Entry, pool: Pool) -> None:
        self.device = pool.device
        path = entry.files["separator"]
        checkpoint = Checkpoint.load(path)
        dtype = pool.dtype if pool.device.type == "cpu" else torch.float32
        self.network = pool.get(
            entry.info.name, path, 0, lambda: checkpoint.network.folded().to(pool.device, dtype)
        )
        self.absent_below = checkpoint.absent_below
        self.bands = band_matrix()
        upper_hz = (band_of_bin().bincount().cumsum(0) - 0.5) * RATE / N_FFT
        self.upper_hz = upper_hz[upper_hz <= BANDWIDTH_HZ]
        self._lexicon = Lexicon.load()

    @cached_property
    def follower(self) -> Follower:
        return Follower.load(BUILTIN_WEIGHTS / "follower.safetensors").to(self.device)

    def open(self, queries: Sequence[Query], settings: Settings) -> "BuiltinRun":
        return BuiltinRun(self, [self._understand(query) for query in queries])

    def _understand(self, query: Query) -> tuple[Sequence[str], Sequence[str]]:
        wanted: tuple[str, ...] = (WHATEVER_MOVES,)
        unwanted: tuple[str, ...] = ()
        if query.text:
            meaning = self._lexicon.read(query.text)
            wanted, unwanted = meaning.wanted, meaning.unwanted
        if query.negative:
            negative = self._lexicon.read(query.negative)
            if negative.unwanted:
                raise MmsepError(
                    Code.UNKNOWN_QUERY,
                    f'The negative "{query.negative}" holds an exception of its own. '
                    "Just list the sounds to leave out.",
                )
            unwanted += negative.wanted
        if both := set(wanted) & set(unwanted):
            raise MmsepError(
                Code.UNKNOWN_QUERY,
                f'The built-in model takes both the query and its negative to mean "{min(both)}". '
                "Leave the negative out, or name another sound in it.",
            )
        return wanted, unwanted


class BuiltinRun:
    """The network finds one sound at a time. A query for several gets the sum of their masks."""

    def __init__(
        self, engine: BuiltinEngine, meanings: Sequence[tuple[Sequence[str], Sequence[str]]]
    ) -> None:
        self._engine = engine
        self._meanings = meanings

    @torch.inference_mode()
    def step(self, window: Window, check: Check) -> Mask:
        seen = None
        if window.picture is not None:
            seen = movement.watch(window.picture, window.groups[0].shape[-1] / RATE, check)
        gains = torch.stack([self._gains(group, seen, check) for group in window.groups])
        upper_hz = self._engine.upper_hz
        return Mask(gains[..., : len(upper_hz)], HOP / RATE, upper_hz)

    def _gains(self, group: Tensor, seen: movement.Movement | None, check: Check) -> Tensor:
        """`(queries, frames, BANDS)`, from the channels' summed power: their sum could cancel."""
        engine = self._engine
        spectrum = stft(group, HOP)[..., :BINS]
        power = (spectrum.real.square() + spectrum.imag.square()).sum(0) @ engine.bands
        frames = len(power)
        power = F.pad(power, (0, 0, 0, -frames % FRAMES_PER_TOKEN)).to(engine.device)
        scene = engine.network.listen(power[None])
        doubt = (engine.absent_below + MARGIN - engine.network.presence(scene)).clamp(min=0)
        gate = 10 ** ((-DB_PER_LOGIT * doubt[0]).clamp(min=ABSENT_DB) / 20)
        curves = None
        if seen is not None and (seen.activity.any() or seen.hits.any()):
            curves = by_token(seen, len(power) // FRAMES_PER_TOKEN).to(engine.device)
        sounds, sighted = engine.network.config.sounds, engine.network.config.sighted

        def find(sound: str, unwanted: Sequence[str] = (), curves: Tensor | None = None) -> Tensor:
            check()
            named = sound != WHATEVER_MOVES
            if not named and curves is None:
                return torch.zeros_like(power)
            index = (*sounds, WHATEVER_MOVES).index(sound)
            wanted = torch.tensor([[index]], device=engine.device)
            ruled_out = torch.tensor([[[s in unwanted for s in sounds]]], device=engine.device)
            shown = None if curves is None else curves[None, None]
            gains = engine.network.mask(scene, wanted, ruled_out, shown)[0, 0]
            return gains * gate[index] if named else gains

        def follow(sound: str, unwanted: Sequence[str]) -> Tensor:
            if curves is None or sighted:
                return find(sound, unwanted, curves)
            named = sound != WHATEVER_MOVES
            gains = find(sound, unwanted) if named else torch.ones_like(power)
            return gains * engine.follower.gains(gains**2 * power, curves, named=named)

        @cache  # Every query of a job has the same negative.
        def room_left_by(sound: str) -> Tensor:
            return 1 - find(sound)

        def find_without(sound: str, unwanted: Sequence[str]) -> Tensor:
            """Alone, the network leaves too much of the birds in "animals, not birds"."""
            gains = follow(sound, unwanted)
            for other in unwanted:
                if sound == WHATEVER_MOVES or breadth(other) < breadth(sound):
                    gains = gains.minimum(room_left_by(other))
            return gains

        gains = [
            torch.stack([find_without(sound, unwanted) for sound in wanted]).sum(0)
            for wanted, unwanted in self._meanings
        ]
        return torch.stack(gains)[:, :frames].clamp(max=1).cpu()
