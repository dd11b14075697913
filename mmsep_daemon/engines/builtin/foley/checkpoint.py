"""The generator's weights file: safetensors that describe themselves, with 8-bit matrices."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.mel import DB, SILENCE
from mmsep_daemon.engines.builtin.foley.network import Config, Network
from mmsep_daemon.engines.builtin.packing import in_eight_bits
from mmsep_protocol.errors import Code, MmsepError

FORMAT = "1"
FEWEST_TO_QUANTISE = 20_000
OUTLINE_STEP = 0.4 * DB


@dataclass(frozen=True)
class Voice:
    """The character of one training recording."""

    sound: str
    share: float  # how often it was drawn, beside the sound's other voices
    bandwidth_hz: int
    lengths: tuple[int, ...]  # of its shortest, middle and longest event, in frames


@dataclass(frozen=True)
class Contents:
    config: Config
    sounds: tuple[str, ...]  # in the order of the network's embedding, as are the voices
    voices: tuple[Voice, ...]
    training: dict[str, float]


def write(
    path: Path, network: Network, outlines: Tensor, contents: Contents, offered: tuple[str, ...]
) -> None:
    tensors = {"outlines": ((outlines - SILENCE) / OUTLINE_STEP).round().clamp(0, 255).byte()}
    for name, parameter in network.named_parameters():
        weight = parameter.detach().float().cpu().contiguous()
        if weight.numel() < FEWEST_TO_QUANTISE:
            tensors[name] = weight.half()
        else:
            tensors[name], tensors[f"{name}.scale"] = in_eight_bits(weight)
    metadata = {
        "format": FORMAT,
        "licence": "CC-BY-SA-4.0",
        "contents": msgspec.json.encode(contents).decode(),
        "offered": msgspec.json.encode(offered).decode(),
    }
    draft = path.with_suffix(".part")
    draft.write_bytes(save(tensors, metadata))
    draft.replace(path)


def read_contents(path: Path) -> Contents:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if (found := metadata.get("format")) != FORMAT:
        message = f"{path} has format {found}, not {FORMAT}. Reinstall mmsep."
        raise MmsepError(Code.INTERNAL, message)
    return msgspec.json.decode(metadata["contents"], type=Contents)


def read_outlines(path: Path) -> Tensor:
    """One for each voice, as `sketch` takes them."""
    with safe_open(path, "pt") as file:
        outlines: Tensor = SILENCE + OUTLINE_STEP * file.get_tensor("outlines").float()
    return outlines


def read_network(path: Path) -> Network:
    network = Network(read_contents(path).config)
    with safe_open(path, "pt") as file, torch.no_grad():
        for name, weight in network.named_parameters():
            stored = file.get_tensor(name)
            quantised = stored.dtype == torch.int8
            weight.copy_(stored * file.get_tensor(f"{name}.scale") if quantised else stored)
    return network.eval()
