"""AudioSep behind the engine interface."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from mmsep_daemon.engines.audiosep.layout import load_text, load_unet
from mmsep_daemon.engines.audiosep.text import Vocabulary
from mmsep_daemon.engines.audiosep.unet import BINS, HOP, N_FFT, RATE, analyse
from mmsep_daemon.engines.catalogue import Entry
from mmsep_daemon.engines.interface import Check, Mask, Needs, Query, Settings, Window
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.weights import Weights, refusal
from mmsep_protocol.errors import Code, MmsepError

UNET_BYTES, TEXT_BYTES = 110 << 20, 510 << 20  # at the published size
QUERIES_KEPT = 256
UPPER_HZ = ((torch.arange(BINS) + 0.5) * (RATE / N_FFT)).clamp(max=RATE / 2)
UPPER_SHARE = (12 / 16, 15 / 16)  # 12 to 15 kHz: above that, resampling has thinned the input


class AudioSepEngine:
    needs = Needs(RATE, level=0.1, groups="channels")

    def __init__(self, entry: Entry, pool: Pool) -> None:
        self.pool = pool
        self._name, self._files, self._path = entry.info.name, entry.files, entry.files["audiosep"]
        self._vocabulary = Vocabulary(entry.files["vocab"], entry.files["merges"])
        self._condition = lru_cache(QUERIES_KEPT)(self._encode)

    def open(self, queries: Sequence[Query], settings: Settings) -> "AudioSepRun":
        for query in queries:
            if not query.text.strip():
                raise MmsepError(
                    Code.UNSUPPORTED, f'"{self._name}" separates by text only. Name the sound.'
                )
            if query.negative:
                raise MmsepError(
                    Code.UNSUPPORTED,
                    f'"{self._name}" takes no negative. Leave it out, or use the model "builtin".',
                )
        ids = [tuple(self._vocabulary.ids(query.text.strip())) for query in queries]
        return AudioSepRun(self, [self._condition(tokens) for tokens in ids])

    def mask(self, samples: Tensor, condition: Tensor, check: Check) -> Tensor:
        """Complex `(frames, BINS)` for one channel. All three tensors are on the CPU."""
        device, dtype = self.pool.device, self.pool.dtype
        network = self.pool.get(
            self._name,
            (self._path, "unet"),
            UNET_BYTES,
            lambda: load_unet(Weights.read(self._path), device, dtype),
        )
        mask: Tensor = network(analyse(samples.to(device)), condition.to(device), check)
        return mask.cpu()

    @torch.inference_mode()
    def _encode(self, ids: tuple[int, ...]) -> Tensor:
        device = self.pool.device

        def work(_: slice) -> Tensor:
            encoder = self.pool.get(
                self._name,
                (self._path, "text"),
                TEXT_BYTES,
                lambda: load_text(Weights.read(self._path), device),
            )
            if encoder.tokens != self._vocabulary.size:
                sizes = f"{self._vocabulary.size} tokens, and {self._path} has {encoder.tokens}"
                raise refusal(self._files["vocab"], f"it has {sizes}")
            condition: Tensor = encoder(torch.tensor(ids, device=device))
            return condition.cpu()

        return self.pool.batched(work, 1, 1)


class AudioSepRun:
    def __init__(self, engine: AudioSepEngine, conditions: Sequence[Tensor]) -> None:
        self._engine = engine
        self._conditions = conditions

    @torch.inference_mode()
    def step(self, window: Window, check: Check) -> Mask:
        groups = window.groups
        # Each channel's first twin stands for it, so a dual-mono file costs what a mono one does.
        twins = [next(i for i, twin in enumerate(groups) if twin.equal(own)) for own in groups]
        gains = {twin: self._gains(groups[twin], check) for twin in sorted(set(twins))}
        return Mask(
            torch.stack([gains[twin] for twin in twins]),
            HOP / RATE,
            UPPER_HZ,
            hops_in_window=N_FFT / HOP,
            upper_share=UPPER_SHARE,
        )

    def _gains(self, group: Tensor, check: Check) -> Tensor:
        """`(queries, frames, BINS)`."""
        engine, conditions, (samples,) = self._engine, self._conditions, group

        def work(query: slice) -> Tensor:
            return engine.mask(samples, conditions[query.start], check)[None]

        return engine.pool.batched(work, len(conditions), 1)
