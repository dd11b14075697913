"""A whole MMAudio or MMAudioSep, tiny and seeded, in files laid out as the published ones are."""

from pathlib import Path

import torch

import seeded
from mmsep_daemon.engines.flow.transformer import Config, Transformer
from mmsep_daemon.engines.mmaudio import synchformer, vae
from mmsep_daemon.engines.mmaudio.vocoder import Vocoder

MANIFESTS = Path(__file__).parent / "conformance" / "manifests"


def manifest(name):
    return seeded.load_manifest(MANIFESTS / f"{name}.json.gz")


def save(path, shapes, wrapper=None):
    tensors = {key: torch.from_numpy(seeded.weight(key, shape)) for key, shape in shapes.items()}
    torch.save({wrapper: tensors} if wrapper else tensors, path)
    return path


def save_manifest(folder, name):
    """The kit's stand-in for a published file, at its real size."""
    shapes = {key: shape for key, (shape, _) in manifest(name).items()}
    return save(folder / f"{name}.pth", shapes, "generator" if "bigvgan" in name else None)


def shapes_of(build, prefix=""):
    with torch.device("meta"):
        return {prefix + key: tuple(t.shape) for key, t in build().state_dict().items()}


def write(folder, separates=True):
    folder.mkdir(parents=True, exist_ok=True)
    config = Config(64, 2, 1, separates, clip=48, sync=64, text=64)
    vocoder = {}
    for key, shape in shapes_of(lambda: Vocoder(64)).items():
        normed = {key + "_g": (shape[0], 1, 1), key + "_v": shape}
        vocoder |= normed if key.endswith(".weight") else {key: shape}
    coder = shapes_of(lambda: vae.Encoder(16, 40)) | shapes_of(lambda: vae.Decoder(16, 40))
    sync = shapes_of(lambda: synchformer.Synchformer(64, 1), synchformer.PREFIX)
    name = "mmaudiosep_tiny.pth" if separates else "mmaudio_tiny.pth"
    return {
        "transformer": save(folder / name, shapes_of(lambda: Transformer(config))),
        "vae": save(folder / "vae.pth", coder),
        "vocoder": save(folder / "vocoder.pt", vocoder, "generator"),
        "synchformer": save(folder / "synchformer.pth", sync),
        "clip": save_manifest(folder, "tiny_clip"),
    }
