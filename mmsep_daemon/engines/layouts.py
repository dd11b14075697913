"""Tells what a checkpoint is from its layout, and that it is whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mmsep_daemon.engines.audiosep import layout as audiosep
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.foley import checkpoint as foley
from mmsep_daemon.engines.flow.transformer import Transformer
from mmsep_daemon.engines.mmaudio import synchformer, vae
from mmsep_daemon.engines.mmaudio.clip import ImageTower, TextTower
from mmsep_daemon.engines.mmaudio.vocoder import Vocoder
from mmsep_daemon.engines.weights import Weights
from mmsep_protocol.errors import Code, MmsepError

SIZES = {(448, 4, 8): "small", (896, 4, 8): "medium", (896, 7, 14): "large"}


@dataclass(frozen=True)
class Layout:
    part: str
    family: str | None  # None for a companion, which models share
    size: str | None
    metadata: Mapping[str, str]


def recognise(path: Path) -> Layout:
    """Raises `MmsepError`, with the key at fault, for a file that no network would load."""
    weights = Weights.read(path)

    def has(*prefixes: str) -> bool:
        return any(key.startswith(prefixes) for key in weights.tensors)

    def found(part: str, family: str | None = None, size: str | None = None) -> Layout:
        return Layout(part, family, size, weights.metadata)

    if has("joint_blocks.", "audio_input_proj."):
        config = Transformer.fitting(weights).config
        size = SIZES.get((config.width, config.joint_blocks, config.fused_blocks), "custom")
        family = "mmaudiosep" if config.separates else "mmaudio"
        return found("transformer", family, size + "-v2" * config.v2)
    if has("encoder.down.", "decoder.up."):
        vae.Encoder.fitting(weights), vae.Decoder.fitting(weights)
        return found("vae")
    if has("conv_pre.", "resblocks."):
        Vocoder.fitting(weights)
        return found("vocoder")
    if has(synchformer.PREFIX):
        synchformer.Synchformer.fitting(weights)
        return found("synchformer")
    if has("visual.", "token_embedding."):
        ImageTower.fitting(weights), TextTower.fitting(weights)
        return found("clip")
    if has("ss_model.", "query_encoder."):
        audiosep.check(weights)
        return found("audiosep", "audiosep")
    if has("wanted_embedding"):
        Checkpoint.load(path)
        return found("separator", "builtin")
    if "offered" in weights.metadata:
        foley.read_network(path)
        return found("generator", "builtin")
    raise MmsepError(
        Code.BAD_MODEL,
        f"{path} is not a checkpoint of MMAudio, MMAudioSep, their companions, AudioSep or the "
        f'built-in model: its first tensor is "{next(iter(weights.tensors), "")}". Check the file.',
    )
