"""The models that are installed. Reading it does not import them, nor torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, ModelInfo, Separate

BUILTIN_WEIGHTS = Path(__file__).parent / "builtin" / "weights"


@dataclass(frozen=True)
class Entry:
    info: ModelInfo
    engines: Mapping[str, str]  # for each task, "module:class"
    files: Mapping[str, Path]  # by part
    options: Mapping[str, str] = field(default_factory=dict)


def installed(home: Home) -> dict[str, Entry]:
    builtin = ModelInfo(
        name="builtin",
        about="A small mask separator that ships with mmsep",
        licence="CC-BY-SA-4.0",
        tasks=("separate",),
        sounds=tuple(sorted(known_sounds())),
    )
    engines = {"separate": "mmsep_daemon.engines.builtin.engine:BuiltinEngine"}
    files = {"separator": BUILTIN_WEIGHTS / "separator.safetensors"}
    return {builtin.name: Entry(builtin, engines, files)}


def choose(request: Separate | Generate, home: Home) -> Entry:
    """The model that the request names, or the best one that can honour all of it."""
    models = installed(home)
    if (entry := models.get(request.model or "builtin")) is None:
        raise MmsepError(
            Code.UNKNOWN_MODEL,
            f'No model named "{request.model}" is installed. Use one of: {", ".join(models)}.',
        )
    if isinstance(request, Separate) and request.render != "faithful":
        raise MmsepError(Code.UNSUPPORTED, f'"{entry.info.name}" cannot render "resynth".')
    return entry
