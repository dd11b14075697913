"""Copies a generator's weights so that they offer only the sounds that they make well.

python -m mmsep_daemon.training.foley.offer WEIGHTS SOUND... -o generator.safetensors
"""

import argparse
import json
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save

from mmsep_daemon.engines.builtin.foley.checkpoint import read_contents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("sounds", nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    if untrained := set(args.sounds) - set(read_contents(args.weights).sounds):
        parser.error(f"{args.weights} was not trained on {', '.join(sorted(untrained))}.")
    with safe_open(args.weights, "pt") as file:
        metadata = file.metadata() | {"offered": json.dumps(sorted(set(args.sounds)))}
    draft = args.output.with_suffix(".part")
    draft.write_bytes(save(load_file(args.weights), metadata))
    draft.replace(args.output)


if __name__ == "__main__":
    main()
