"""MMAudio's multimodal transformer, which predicts the velocity from noise to sound.

MMAudioSep is the same network with the mixture's latent beside the noisy one at its input.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.flow.layers import (
    HEAD_WIDTH,
    Conv,
    FinalLayer,
    Glu,
    Stream,
    TimeEmbedding,
    attend,
    rotation,
)
from mmsep_daemon.engines.flow.winograd import use_winograd
from mmsep_daemon.engines.weights import Weights

SYNC_PERIOD = 8  # tokens of one Synchformer segment
SYNC_REACH = 5  # tokens on each side that the sync projection sees
DERIVED = r"^(t_embed\.freqs|latent_rot|clip_rot)$"  # in some files, and computed here


@dataclass(frozen=True)
class Config:
    width: int
    joint_blocks: int
    fused_blocks: int
    separates: bool = False
    v2: bool = False
    latent: int = 40
    clip: int = 1024
    sync: int = 768
    text: int = 1024
    text_tokens: int = 77

    @property
    def hidden(self) -> int:
        return -(-(8 * self.width // 3) // 256) * 256

    @classmethod
    def of(cls, weights: Weights) -> "Config":
        latent = weights.size("latent_mean", -1)
        return cls(
            width=-(-weights.size("audio_input_proj.0.weight") // HEAD_WIDTH) * HEAD_WIDTH,
            joint_blocks=weights.count("joint_blocks."),
            fused_blocks=weights.count("fused_blocks."),
            separates=weights.size("audio_input_proj.0.weight", 1) == 2 * latent,
            v2="clip_input_proj.2.w1.weight" in weights.tensors,
            latent=latent,
            clip=weights.size("empty_clip_feat", -1),
            sync=weights.size("empty_sync_feat", -1),
            text=weights.size("empty_string_feat", -1),
            text_tokens=weights.size("empty_string_feat"),
        )


class Features(NamedTuple):
    """Encoder outputs `(batch, tokens, channels)`, each with a mask of where it counts.

    Elsewhere the network's own empty features take their place.
    """

    clip: Tensor
    clip_shown: Tensor  # (batch, tokens)
    sync: Tensor
    sync_shown: Tensor  # (batch, tokens)
    text: Tensor
    text_given: Tensor  # (batch,)


class Conditions(NamedTuple):
    """All that does not change from step to step."""

    clip: Tensor
    text: Tensor
    pooled: Tensor  # (batch, 1, width)
    sync: Tensor  # the distinct rows of the per-frame condition
    owner: Tensor  # the example that each of those rows belongs to
    row: Tensor  # (batch, frames): the row of each frame
    audio_turn: Tensor
    clip_turn: Tensor


class JointBlock(nn.Module):
    def __init__(self, config: Config, last: bool) -> None:
        super().__init__()
        self.last = last
        self.latent_block = Stream(config.width, config.hidden, 3)
        self.clip_block = Stream(config.width, config.hidden, 3, keys_only=last)
        self.text_block = Stream(config.width, config.hidden, 1, keys_only=last)

    def forward(
        self, audio: Tensor, clip: Tensor, text: Tensor, whole: Tensor, rows: Tensor, c: Conditions
    ) -> tuple[Tensor, Tensor, Tensor]:
        audio_qkv, for_audio = self.latent_block.before(audio, rows, c.row, c.audio_turn)
        clip_qkv, for_clip = self.clip_block.before(clip, whole, None, c.clip_turn)
        text_qkv, for_text = self.text_block.before(text, whole, None, None)
        q, k, v = (torch.cat(parts, 2) for parts in zip(audio_qkv, clip_qkv, text_qkv, strict=True))
        if self.last:
            return self.latent_block.after(audio, attend(audio_qkv[0], k, v), for_audio), clip, text
        heard = attend(q, k, v).split([audio.shape[1], clip.shape[1], text.shape[1]], 1)
        return (
            self.latent_block.after(audio, heard[0], for_audio),
            self.clip_block.after(clip, heard[1], for_clip),
            self.text_block.after(text, heard[2], for_text),
        )


class Transformer(nn.Module):
    latent_mean: Tensor
    latent_std: Tensor
    empty_string_feat: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        width, hidden = config.width, config.hidden

        def from_frames(inputs: int, kernel: int) -> nn.Sequential:
            activation = nn.SiLU() if config.v2 else nn.SELU()
            return nn.Sequential(Conv(inputs, width, 7), activation, Glu(width, hidden, kernel))

        def from_clip(inputs: int, kernel: int) -> nn.Sequential:
            activation = [nn.SiLU()] if config.v2 else []
            return nn.Sequential(nn.Linear(inputs, width), *activation, Glu(width, hidden, kernel))

        self.audio_input_proj = from_frames(config.latent * (1 + config.separates), 7)
        self.sync_input_proj = from_frames(config.sync, 3)
        self.clip_input_proj = from_clip(config.clip, 3)
        self.text_input_proj = from_clip(config.text, 1)
        self.clip_cond_proj = nn.Linear(width, width)
        self.text_cond_proj = nn.Linear(width, width)
        self.global_cond_mlp = Glu(width, hidden, 1)
        self.t_embed = TimeEmbedding(*((width, width, 10_000) if config.v2 else (256, width, 1)))
        self.joint_blocks = nn.ModuleList(
            JointBlock(config, last=index == config.joint_blocks - 1)
            for index in range(config.joint_blocks)
        )
        self.fused_blocks = nn.ModuleList(
            Stream(width, hidden, 3) for _ in range(config.fused_blocks)
        )
        self.final_layer = FinalLayer(width, config.latent)

        self.sync_pos_emb = nn.Parameter(torch.zeros(1, 1, SYNC_PERIOD, config.sync))
        self.empty_clip_feat = nn.Parameter(torch.zeros(1, config.clip))
        self.empty_sync_feat = nn.Parameter(torch.zeros(1, config.sync))
        self.register_buffer("empty_string_feat", torch.zeros(config.text_tokens, config.text))
        self.register_buffer("latent_mean", torch.zeros(1, 1, config.latent))
        self.register_buffer("latent_std", torch.ones(1, 1, config.latent))

    @classmethod
    def fitting(cls, weights: Weights) -> "Transformer":
        return weights.fit(lambda: cls(Config.of(weights)), ignore=DERIVED)

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "Transformer":
        """For inference only."""
        network = weights.fill(cls.fitting(weights), device, dtype)
        if device.type == "cpu":
            use_winograd(network)
        return network

    def normalise(self, latent: Tensor) -> Tensor:
        return (latent - self.latent_mean) / self.latent_std

    def restore(self, x: Tensor) -> Tensor:
        return x * self.latent_std + self.latent_mean

    def conditions(self, features: Features, frames: int) -> Conditions:
        def choose(present: Tensor, values: Tensor, empty: Tensor) -> Tensor:
            return torch.where(present[..., None], values, empty).to(self.sync_pos_emb.dtype)

        clip = choose(features.clip_shown, features.clip, self.empty_clip_feat)
        text = choose(features.text_given[:, None], features.text, self.empty_string_feat)
        sync = choose(features.sync_shown, features.sync, self.empty_sync_feat)
        clip, text = self.clip_input_proj(clip), self.text_input_proj(text)
        sync = (sync.unflatten(1, (-1, SYNC_PERIOD)) + self.sync_pos_emb).flatten(1, 2)
        sync = self.sync_input_proj(sync)
        pooled = self.clip_cond_proj(clip.mean(1)) + self.text_cond_proj(text.mean(1))
        distinct, row = _sync_rows(features.sync_shown, frames).unique(return_inverse=True)
        return Conditions(
            clip,
            text,
            self.global_cond_mlp(pooled[:, None]),
            sync.flatten(0, 1)[distinct],
            distinct // sync.shape[1],
            row,
            rotation(frames, 1, sync.device),
            rotation(clip.shape[1], frames / clip.shape[1], sync.device),
        )

    def forward(
        self, x: Tensor, t: Tensor, conditions: Conditions, mixture: Tensor | None = None
    ) -> Tensor:
        """The float32 velocity at `x` `(batch, frames, latent)` and `t` `(batch,)` or `(1,)`.

        `conditions` may hold several branches of `batch` examples, one after another. They share
        the input's projection, and the result has a row for each.
        """
        if mixture is not None:
            x = torch.cat([x, mixture.expand_as(x)], -1)
        clip, text = conditions.clip, conditions.text
        audio = self.audio_input_proj(x.to(self.sync_pos_emb.dtype))
        audio = audio.repeat(len(clip) // len(audio), 1, 1)
        whole = self.t_embed(t).repeat(len(clip) // len(t), 1)[:, None] + conditions.pooled
        rows = whole[conditions.owner, 0] + conditions.sync
        for block in self.joint_blocks:
            audio, clip, text = block(audio, clip, text, whole, rows, conditions)
        for block in self.fused_blocks:
            audio = block(audio, rows, conditions.row, conditions.audio_turn)
        velocity: Tensor = self.final_layer(audio, whole)  # not per frame: it was trained so
        return velocity.float()


def _sync_rows(shown: Tensor, frames: int) -> Tensor:
    """For each frame, its sync token among those of the whole batch.

    With no picture, tokens away from the edges repeat with the period, so the first stand for all.
    """
    batch, tokens = shown.shape
    token = torch.arange(tokens, device=shown.device)
    token = F.interpolate(token.float()[None, None], frames, mode="nearest-exact")[0].long()
    inner = (token >= SYNC_REACH) & (token < tokens - SYNC_REACH) & ~shown.any(1, keepdim=True)
    token = torch.where(inner, SYNC_REACH + (token - SYNC_REACH) % SYNC_PERIOD, token)
    return token + tokens * torch.arange(batch, device=shown.device)[:, None]
