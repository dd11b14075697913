"""Writes a published model's stand-in at its real size, from the conformance kit.

    python benchmarks/seeded_model.py FOLDER [--transformer mmaudiosep_large_44k]

It computes as the real one would, and sounds like nothing. Large takes 10 GB.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "conformance")]

from mmaudio_files import save_manifest  # noqa: E402

COMPANIONS = {
    "vae": "v1-44",
    "vocoder": "bigvgan_v2_44khz_128band_512x",
    "synchformer": "synchformer_state_dict",
    "clip": "clip_dfn5b_vit_h_14_378",
}


def files(folder, transformer="mmaudiosep_large_44k", threads=1):
    """By part. Those that are there already are kept."""

    def make(name):
        path = folder / f"{name}.pth"
        return path if path.exists() else save_manifest(folder, name)

    folder.mkdir(parents=True, exist_ok=True)
    names = {"transformer": transformer} | COMPANIONS
    with ThreadPoolExecutor(threads) as pool:
        return dict(zip(names, pool.map(make, names.values()), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--transformer", default="mmaudiosep_large_44k")
    args = parser.parse_args()
    files(args.folder, args.transformer)
