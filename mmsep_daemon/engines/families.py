"""The kinds of model: the files that each is made of, and the requests that it can honour."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from mmsep_protocol.messages import Generate, Separate


class Wish(Enum):
    """A part of a request that not every model honours: what it asks, and how to do without."""

    NO_TEXT = "work without a query, or tell what a picture shows", "name the sound in a query"
    PICTURE = "use a picture", "leave the picture out"
    NEGATIVE = "take a negative prompt", "leave the negative out"
    HITS = "place sounds at given hits", "leave the hits out"
    STEPS = "take a number of steps", "leave the steps out"
    GUIDANCE = "take a guidance weight", "leave the guidance out"
    RESYNTH = 'render "resynth"', 'render "faithful"'

    def __init__(self, asks: str, without: str) -> None:
        self.asks = asks
        self.without = without


def wishes(request: Separate | Generate) -> list[Wish]:
    asked = {
        Wish.PICTURE: bool(request.picture),
        Wish.NEGATIVE: bool((request.negative or "").strip()),
        Wish.STEPS: request.steps is not None,
        Wish.GUIDANCE: request.guidance is not None,
    }
    if isinstance(request, Separate):
        asked[Wish.NO_TEXT] = not (request.split or "".join(request.queries).strip())
        asked[Wish.RESYNTH] = request.render == "resynth"
    else:
        asked[Wish.NO_TEXT] = not (request.query or "").strip()
        asked[Wish.HITS] = request.hits is not None
    return [wish for wish in Wish if asked.get(wish)]


@dataclass(frozen=True)
class Family:
    about: str
    licence: str
    parts: tuple[str, ...]  # a model's own file, then the companions that models share
    engines: Mapping[str, str]  # for each task, "module:class"
    commercial: bool = True


_MASK = "mmsep_daemon.engines.builtin.engine:BuiltinEngine"
_FOLEY = "mmsep_daemon.engines.builtin.foley.engine:FoleyEngine"
_AUDIOSEP = "mmsep_daemon.engines.audiosep.engine:AudioSepEngine"
_FLOW_GENERATOR = "mmsep_daemon.engines.mmaudio.engine:MMAudioGenerator"
_FLOW_SEPARATOR = "mmsep_daemon.engines.mmaudio.engine:MMAudioSeparator"
_FLOW_PARTS = ("transformer", "vae", "vocoder", "clip", "synchformer")
_FLOW_WISHES = {Wish.NO_TEXT, Wish.PICTURE, Wish.NEGATIVE, Wish.STEPS, Wish.GUIDANCE}

HONOURED = {
    _MASK: {Wish.NO_TEXT, Wish.PICTURE, Wish.NEGATIVE},
    _FOLEY: {Wish.PICTURE, Wish.NEGATIVE, Wish.HITS, Wish.STEPS, Wish.GUIDANCE},
    _AUDIOSEP: set(),
    _FLOW_GENERATOR: _FLOW_WISHES,
    _FLOW_SEPARATOR: _FLOW_WISHES | {Wish.RESYNTH},
}

FAMILIES = {
    "builtin-separator": Family(
        "A retrained built-in separator", "CC-BY-SA-4.0", ("separator",), {"separate": _MASK}
    ),
    "builtin-generator": Family(
        "A retrained built-in generator", "CC-BY-SA-4.0", ("generator",), {"generate": _FOLEY}
    ),
    "audiosep": Family(
        "An AudioSep separator for any text",
        "licence unknown",
        ("audiosep", "vocab", "merges"),
        {"separate": _AUDIOSEP},
    ),
    "mmaudio": Family(
        "An MMAudio generator of sound for picture and text",
        "CC-BY-NC-4.0",
        _FLOW_PARTS,
        {"generate": _FLOW_GENERATOR},
        commercial=False,
    ),
    "mmaudiosep": Family(
        "An MMAudioSep separator and generator for picture and text",
        "CC-BY-NC-4.0",  # that of its companions, whoever trained it
        _FLOW_PARTS,
        {"separate": _FLOW_SEPARATOR, "generate": _FLOW_GENERATOR},
        commercial=False,
    ),
}
