"""Distils the lexicon's word vectors from a sentence encoder.

    python -m mmsep_daemon.training.lexicon OUT

Each whole word of the encoder's vocabulary and of the wordings is encoded alone. The vectors are
averaged over each stem's forms, cut to their whitened principal components and rounded to int8.
"""

import argparse
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file

from mmsep_daemon.engines.builtin.english import stem, tokenise
from mmsep_daemon.engines.builtin.lexicon import FOLDER, FORMAT
from mmsep_daemon.engines.builtin.sounds import known_sounds

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 128
BATCH_WORDS = 512


def wording_words() -> set[str]:
    """Every word of the sounds' names and wordings."""
    wordings = tomllib.loads((FOLDER / "wordings.toml").read_text("utf-8"))
    lists = [known_sounds(), wordings["weak"]]
    lists += [*wordings["sounds"].values(), *wordings["unknown"].values()]
    return {word for texts in lists for text in texts for word in tokenise(text)}


@torch.inference_mode()
def encode(words: Sequence[str], tokenizer: Any, model: Any) -> NDArray[np.float32]:
    """The teacher's unit vectors, `(words, 384)`."""
    batches = []
    for start in range(0, len(words), BATCH_WORDS):
        batch = list(words[start : start + BATCH_WORDS])
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        batches.append(torch.nn.functional.normalize(states.sum(dim=1)))
    return torch.cat(batches).numpy()


def compress(
    words: Sequence[str], vectors: NDArray[np.float32]
) -> tuple[list[str], NDArray[np.int8]]:
    """The words' stems, and a direction for each: `(stems, WIDTH)`, each row at full scale."""
    stems, rows, counts = np.unique(
        [stem(word) for word in words], return_inverse=True, return_counts=True
    )
    table = np.zeros((len(stems), vectors.shape[1]))
    np.add.at(table, rows, vectors / counts[rows, None])
    table -= table.mean(axis=0)
    variances, axes = np.linalg.eigh(table.T @ table)
    table = table @ axes[:, -WIDTH:] / np.sqrt(variances[-WIDTH:])
    table *= 127 / np.abs(table).max(axis=1, keepdims=True)
    return stems.tolist(), np.ascontiguousarray(table.round(), dtype=np.int8)


def build(out: Path) -> None:
    """Downloads the teacher if need be, and writes the table to `out`."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TEACHER)
    model = AutoModel.from_pretrained(TEACHER).eval()
    whole = {token for token in tokenizer.get_vocab() if re.fullmatch("[a-z]{2,}", token)}
    words = sorted(whole) + sorted(wording_words() - whole)
    stems, vectors = compress(words, encode(words, tokenizer, model))
    save_file(
        {"stems": np.frombuffer("\n".join(stems).encode(), np.uint8), "vectors": vectors},
        out,
        metadata={"format": FORMAT, "teacher": TEACHER, "teacher_licence": "Apache-2.0"},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the lexicon's table of word vectors.")
    parser.add_argument("out", type=Path, help="the safetensors file to write")
    build(parser.parse_args().out)
