"""Finds AudioSep's two networks in its Lightning checkpoint, at whatever size they are."""

import re
from statistics import mode

import torch

from mmsep_daemon.engines.audiosep.blocks import Norm
from mmsep_daemon.engines.audiosep.text import HEAD_WIDTH, TextEncoder
from mmsep_daemon.engines.audiosep.unet import UNet
from mmsep_daemon.engines.weights import Weights

UNET = "ss_model."
TEXT = "query_encoder.model."
UNUSED_IN_UNET = r"\.i?stft\.|num_batches_tracked$|decoder_block\d(\.bn2|->beta2)\."
UNUSED_IN_TEXT = rf"^{TEXT}(?!text_branch\.|text_projection\.)|\.(position|token_type)_ids$"


def check(weights: Weights) -> None:
    """Raises with the key at fault, unless both networks are whole. It reads no values."""
    _fit_unet(weights)
    _fit_text(weights)


def load_unet(weights: Weights, device: torch.device, dtype: torch.dtype) -> UNet:
    return weights.fill(_fit_unet(weights), device, torch.float32, UNET).folded(dtype)


def load_text(weights: Weights, device: torch.device) -> TextEncoder:
    """Always float32: it runs once for each query, on a few tokens."""
    return weights.fill(_fit_text(weights), device, torch.float32, TEXT)


def _fit_unet(weights: Weights) -> UNet:
    numbered = (re.match(rf"{UNET}base\.(?:en|de)coder_block([1-9])\.", k) for k in weights.tensors)
    depth = max((int(match[1]) for match in numbered if match), default=1)
    widths = [
        _agreed(weights, f"{UNET}base.encoder_block{number}.conv_block1.bn2.", *Norm.STORED)
        for number in range(1, depth + 1)
    ]
    return weights.fit(lambda: UNet(widths, _condition(weights)), UNET, UNUSED_IN_UNET)


def _fit_text(weights: Weights) -> TextEncoder:
    branch = f"{TEXT}text_branch."
    first, inner = f"{branch}encoder.layer.0.", f"{branch}encoder.layer.0.intermediate.dense."
    tokens = weights.size(f"{branch}embeddings.word_embeddings.weight")
    width = _agreed(weights, f"{first}output.", "dense.bias", "LayerNorm.weight", "LayerNorm.bias")
    width += -width % HEAD_WIDTH
    across = weights.size(f"{first}output.dense.weight", 1)
    hidden = mode([across, weights.size(f"{inner}weight"), weights.size(f"{inner}bias")])
    layers = weights.count(f"{branch}encoder.layer.")
    return weights.fit(
        lambda: TextEncoder(tokens, width, hidden, layers, _condition(weights)),
        TEXT,
        UNUSED_IN_TEXT,
    )


def _condition(weights: Weights) -> int:
    return _agreed(weights, f"{TEXT}text_projection.", "0.bias", "2.weight", "2.bias")


def _agreed(weights: Weights, prefix: str, *names: str) -> int:
    """The length that most of these have, so that a wrong one is blamed and not its neighbours."""
    return mode(weights.size(prefix + name) for name in names)
