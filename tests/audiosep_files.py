"""AudioSep's files with seeded numbers in the published layout, tiny or at full size."""

import json
import re
from pathlib import Path

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel

import seeded

MANIFEST = Path(seeded.__file__).parent / "manifests" / "audiosep.json.gz"
MERGES = ["d o", "do g", "Ġ b", "a r", "ar k", "Ġb ark"]
TOKENS = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet())]
TOKENS += [merge.replace(" ", "") for merge in MERGES]
CONDITION = 16
RULES = (  # (pattern, offset, scale), before those of `seeded`
    (r"bn0\.running_var$", 100, 40),
    (r"running_var$", 1, 0.4),
    (r"(bn\d|LayerNorm)\.weight$", 1, 0.2),
    (r"film\..*weight$", 0, 0.5),
    (r"after_conv\.weight$", 0, 0.05),
)


def tensor(key, shape):
    if re.search(r"stft\.", key):
        return torch.zeros(1).expand(shape)
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if key.endswith("position_ids"):
        return torch.arange(shape[1])[None]
    for pattern, offset, scale in RULES:
        if re.search(pattern, key):
            values = np.float32(offset) + np.float32(scale) * seeded.unit(key, shape)
            return torch.from_numpy(values)
    return torch.from_numpy(seeded.weight(key, shape))


def full_size():
    return {key: tensor(key, shape) for key, (shape, _) in seeded.load_manifest(MANIFEST).items()}


def tiny():
    """The U-Net at a sixteenth of its width, and two narrow layers of RoBERTa."""
    state = {}
    for key, (shape, _) in seeded.load_manifest(MANIFEST).items():
        if re.search(r"layer\.([2-9]|1\d)\.", key):
            continue
        if key.startswith("query_encoder."):
            narrow = {50265: len(TOKENS), 3072: 96, 768: 64, 512: CONDITION}
            shape = [narrow.get(size, size) for size in shape]
        elif "stft." not in key:
            shape = [size if size % 32 else size // 16 for size in shape]
            if re.search(r"film\..*weight$", key):
                shape[1] = CONDITION
        state[key] = tensor(key, shape)
    return state


def write(folder, state=None):
    """The engine's files by part. The checkpoint has what the published one has to ignore."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {"audiosep": "audiosep.ckpt", "vocab": "vocab.json", "merges": "merges.txt"}
    files = {part: folder / name for part, name in names.items()}
    ignored = (
        "audio_branch.patch_embed.proj.weight",
        "audio_projection.0.weight",
        "audio_transform.sequential.0.weight",
        "text_transform.sequential.0.weight",
        "text_branch.embeddings.token_type_ids",
        "logit_scale_a",
        "logit_scale_t",
    )
    extra = {f"query_encoder.model.{key}": torch.ones(2) for key in ignored}
    checkpoint = {
        "epoch": 0,
        "global_step": 4_000_000,
        "pytorch-lightning_version": "2.0.3",
        "state_dict": {**(tiny() if state is None else state), **extra},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": []}],
    }
    torch.save(checkpoint, files["audiosep"])
    files["vocab"].write_text(json.dumps({token: i for i, token in enumerate(TOKENS)}))
    files["merges"].write_text("\n".join(["#version: 0.2", *MERGES, ""]), encoding="utf-8")
    return files
