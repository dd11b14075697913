"""The built-in separator's weights file: safetensors that describe themselves.

Format 1 holds half-precision weights. From format 2, each large matrix is 8-bit, with a step size
for each of its rows. The networks of format 2 are deep and sighted; those of format 3 spot.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmsep_daemon.engines.builtin.network import Config, Separator
from mmsep_daemon.engines.builtin.packing import in_eight_bits
from mmsep_protocol.errors import Code, MmsepError

FORMATS = ("1", "2", "3")
STEP = ".step"
LARGE = 60_000  # weights in one tensor


@dataclass(frozen=True)
class Checkpoint:
    network: Separator
    absent_below: float
    """The presence logit under which a sound is taken not to be there."""

    def save(self, path: Path, training: dict[str, float]) -> None:
        tensors: dict[str, Tensor] = {}
        for name, tensor in self.network.state_dict().items():
            tensors |= _pack(name, tensor.cpu().contiguous())
        metadata = {
            "format": FORMATS[-1],
            "licence": "CC-BY-SA-4.0",
            "config": json.dumps(asdict(self.network.config)),
            "absent_below": repr(self.absent_below),
            "training": json.dumps(training),
        }
        draft = path.with_suffix(".part")
        draft.write_bytes(save(tensors, metadata))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise _unusable(path, str(error)) from error
        if "absent_below" not in metadata:
            raise _unusable(path, "it holds another kind of model")
        if metadata["format"] not in FORMATS:
            raise _unusable(path, f"its format, {metadata['format']}, needs a newer mmsep")
        fields = json.loads(metadata["config"])
        fields.setdefault("deep", fields.get("sighted", False))
        config = Config(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})  # type: ignore[arg-type]
        for name in [name for name in tensors if name.endswith(STEP)]:
            tensors[name.removesuffix(STEP)] = tensors[name.removesuffix(STEP)] * tensors.pop(name)
        network = Separator(config)
        network.load_state_dict(tensors)
        return cls(network.eval(), float(metadata["absent_below"]))


def _pack(name: str, tensor: Tensor) -> dict[str, Tensor]:
    if tensor.numel() < LARGE:
        return {name: tensor.half() if tensor.is_floating_point() else tensor}
    return dict(zip((name, name + STEP), in_eight_bits(tensor), strict=True))


def _unusable(path: Path, why: str) -> MmsepError:
    return MmsepError(
        Code.BAD_MODEL,
        f"{path} cannot be read as the built-in separator's weights: {why}. "
        "Give a separator.safetensors that shipped with mmsep, or that its training wrote.",
    )
