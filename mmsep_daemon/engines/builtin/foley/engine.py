"""The built-in generator behind the engine interface."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmsep_daemon.engines.builtin import movement
from mmsep_daemon.engines.builtin.foley import checkpoint, mel, painter
from mmsep_daemon.engines.builtin.foley.cues import Cues, Hits, frame_at, one_attack
from mmsep_daemon.engines.builtin.foley.events import curves
from mmsep_daemon.engines.builtin.foley.network import FRAMES, FRAMES_PER_TOKEN, Network, Prompt
from mmsep_daemon.engines.builtin.foley.request import understand
from mmsep_daemon.engines.builtin.foley.sketch import SPREAD, sketch, transpose
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS, offered
from mmsep_daemon.engines.builtin.foley.vocoder import REACH, Vocoder
from mmsep_daemon.engines.builtin.lexicon import Lexicon
from mmsep_daemon.engines.catalogue import Entry
from mmsep_daemon.engines.flow.chain import Chain, Grid
from mmsep_daemon.engines.flow.sampling import noise
from mmsep_daemon.engines.interface import Check, Query, Scene, Settings
from mmsep_daemon.engines.pool import Pool
from mmsep_protocol.errors import Code, MmsepError

GRID = Grid(mel.RATE, mel.HOP, mel.HOP, REACH)
GAIN = 50.0  # makes a frame of loudness 1 an RMS of -22 dBFS
LOUDEST_FRAME = 12.0  # in all its bands, rumble included
KNEE = 0.6  # the sample value above which the rare peak is rounded off
CEILING = 0.89
LAG_S = 0.016  # Sound that leads its picture is noticed sooner than sound that trails it.
SPEEDS = (0.92, 1.08)
FRAGMENT = 0.55  # A voice so much shorter than most was cut from only part of the sound.
NARROW_SHARE = 0.25  # how much less often a voice with no treble is chosen
FRAME_NOISE, PHASE_NOISE, CUE_NOISE, CASTING = range(4)


class FoleyEngine:
    rate = mel.RATE
    scene_s = FRAMES / mel.FRAME_RATE

    def __init__(self, entry: Entry, pool: Pool) -> None:
        self._name, self._path, self._pool = entry.info.name, entry.files["generator"], pool
        self.contents = checkpoint.read_contents(self._path)
        self.outlines = checkpoint.read_outlines(self._path)
        self._offered = offered(self._path)
        self._lexicon = Lexicon.load()

    def network(self) -> Network:
        pool, path = self._pool, self._path
        return pool.get(
            self._name, path, 0, lambda: checkpoint.read_network(path).to(pool.device, pool.dtype)
        )

    def open(self, query: Query, takes: int, settings: Settings) -> "FoleyRun":
        meaning = understand(query, self._lexicon, self._offered)
        sounds = self.contents.sounds
        # A sound that it was never trained on needs no steering away from.
        away_from = [sounds.index(name) + 1 for name in meaning.unwanted if name in sounds]
        guidance = painter.GUIDANCE if settings.guidance is None else settings.guidance
        if away_from and guidance <= 1:
            raise MmsepError(
                Code.UNSUPPORTED, "A negative needs a guidance above 1. Raise it, or leave it out."
            )
        brush = painter.Painter(settings.steps or painter.STEPS, guidance, away_from or [0])
        return FoleyRun(
            [
                [Part(self, brush, sound, settings.seed, take) for sound in meaning.wanted]
                for take in range(takes)
            ]
        )


class FoleyRun:
    def __init__(self, takes: Sequence[Sequence["Part"]]) -> None:
        self._takes = takes
        self._timed = any(SOUNDS[part.voice.sound].kind != "bed" for part in takes[0])
        self._has_seen = False

    @torch.inference_mode()
    def step(self, scene: Scene, check: Check) -> Tensor:
        hits = self._hits(scene, check) if self._timed else None
        takes = [torch.cat([part.play(scene, hits, check) for part in t]) for t in self._takes]
        samples = torch.stack(takes).sum(1)
        excess = (samples.abs() - KNEE).clamp(min=0) / (CEILING - KNEE)
        return samples.clamp(-KNEE, KNEE) + samples.sign() * (CEILING - KNEE) * excess.tanh()

    def _hits(self, scene: Scene, check: Check) -> Hits | None:
        """None where nothing says when: there is no picture, or only a still."""
        if scene.hits_s is not None:
            return [(seconds, 1.0) for seconds in sorted(scene.hits_s)]
        if scene.picture is None:
            return [] if self._has_seen else None
        seen = movement.watch(scene.picture, scene.seconds, check)
        self._has_seen |= bool(seen.shown.any())
        hits = [(i / movement.RATE + LAG_S, hit) for i, hit in enumerate(seen.hits.tolist()) if hit]
        return hits if self._has_seen else None


class Part:
    """One sound of one take. It keeps one voice throughout, so a floor stays the same floor."""

    def __init__(
        self, engine: FoleyEngine, brush: painter.Painter, sound: str, seed: int, take: int
    ) -> None:
        self._engine, self._brush, self._seed, self._take = engine, brush, seed, take
        voices = engine.contents.voices
        self._sound = engine.contents.sounds.index(sound) + 1
        shares = np.array(
            [
                (v.sound == sound) * v.share * (1 if v.bandwidth_hz > 12_000 else NARROW_SHARE)
                for v in voices
            ]
        )
        if SOUNDS[sound].kind != "bed":
            lengths = np.array([voice.lengths[1] for voice in voices])
            shares *= lengths >= FRAGMENT * np.median(lengths[shares > 0])
        rng = np.random.default_rng([seed, self._purpose(CASTING)])
        cast = rng.choice(len(voices), np.count_nonzero(shares), False, shares / shares.sum())
        self._voice = int(cast[take % len(cast)]) + 1
        speed = rng.uniform(*SPEEDS, take + 1)[take]
        self._outline = transpose(engine.outlines[self._voice - 1], speed)
        self.voice = voices[self._voice - 1]

    def play(self, scene: Scene, hits: Hits | None, check: Check) -> Tensor:
        """The chain's next samples `(1, frames)`."""
        key = self._seed, self._take, scene.index
        if scene.start_s == 0:
            self._chain, self._vocoder = Chain(GRID), Vocoder()
            self._cues = Cues(self.voice, np.random.default_rng([*key, self._purpose(CUE_NOISE)]))
        frames = math.ceil(scene.seconds * mel.FRAME_RATE - 1e-6)
        whole = max(FRAMES, frames + -frames % FRAMES_PER_TOKEN)
        known = torch.zeros(1, 0, mel.BANDS) if self._chain.known is None else self._chain.known
        settled = known.shape[1]
        events = self._cues.plan(frame_at(scene.start_s), settled, frames, hits)
        timing = torch.from_numpy(curves(events, whole))[None]
        mean = sketch(self._outline[None], timing)
        prompt = Prompt(
            torch.tensor([self._sound]),
            torch.tensor([self._voice]),
            mean,
            timing,
            F.pad((known - mean[:, :settled]) / SPREAD, (0, 0, 0, whole - settled)),
            (torch.arange(whole) < settled).float()[None],
        )
        network = self._engine.network()
        device = network.head.weight.device
        start = noise((1, whole, mel.BANDS), *key, self._purpose(FRAME_NOISE)).to(device)
        x = self._brush.paint(network, Prompt(*(p.to(device) for p in prompt)), start, check).cpu()
        x = torch.where(mean.amax(2, keepdim=True) > mel.SILENCE, mean + SPREAD * x, mean)
        x = x[:, :frames].clamp(mel.SILENCE, mel.LOUDEST)
        if hits is not None and events:
            power = mel.expand(x[0])
            x = mel.compress(power * one_attack(mel.loudness(power), events)[:, None])[None]

        def vocode(joined: Tensor) -> Tensor:
            power = mel.expand(joined[0])
            power /= (1 + (power.sum(1, keepdim=True) / LOUDEST_FRAME) ** 2).sqrt()
            phases = noise((len(power) * mel.HOP,), *key, self._purpose(PHASE_NOISE))
            return GAIN * self._vocoder.speak(power, phases, check)[None]

        return self._chain.add(scene, x, x, vocode)

    def _purpose(self, purpose: int) -> int:
        """Each sound of a take has its own random numbers."""
        return 4 * self._sound + purpose
