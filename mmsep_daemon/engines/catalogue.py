"""The models that are installed. Reading it does not import them, nor torch."""

from dataclasses import dataclass

from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import ModelInfo

DEFAULT = "builtin"


@dataclass(frozen=True)
class Entry:
    info: ModelInfo
    engine: str  # "module:class". The class takes a torch device.
    renders: tuple[str, ...]


def installed() -> dict[str, Entry]:
    builtin = ModelInfo(
        name="builtin",
        about="A small mask separator that ships with mmsep",
        licence="CC-BY-SA-4.0",
        tasks=("separate",),
        sounds=tuple(sorted(known_sounds())),
    )
    engine = "mmsep_daemon.engines.builtin.engine:BuiltinEngine"
    return {builtin.name: Entry(builtin, engine, ("faithful",))}


def find(name: str | None) -> Entry:
    models = installed()
    if (entry := models.get(name or DEFAULT)) is None:
        raise MmsepError(
            Code.UNKNOWN_MODEL,
            f'No model named "{name}" is installed. Use one of: {", ".join(models)}.',
        )
    return entry
