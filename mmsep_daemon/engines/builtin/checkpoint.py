"""The built-in separator's weights file: half-precision safetensors that describe themselves."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save

from mmsep_daemon.engines.builtin.network import Config, Separator

FORMAT = "1"


@dataclass(frozen=True)
class Checkpoint:
    network: Separator
    absent_below: float
    """The presence logit under which a sound is taken not to be there."""

    def save(self, path: Path, training: dict[str, float]) -> None:
        tensors = {
            name: (t.half() if t.is_floating_point() else t).cpu().contiguous()
            for name, t in self.network.state_dict().items()
        }
        metadata = {
            "format": FORMAT,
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
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            if metadata["format"] != FORMAT:
                raise ValueError(f"{path} has format {metadata['format']}, not {FORMAT}.")
            fields = json.loads(metadata["config"]).items()
            config = Config(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields})  # type: ignore[arg-type]
            network = Separator(config)
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        return cls(network.eval(), float(metadata["absent_below"]))
