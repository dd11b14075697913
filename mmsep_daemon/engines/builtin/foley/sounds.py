"""The sounds that the generator is trained on, and those that it offers. Imports no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import safe_open

WEIGHTS = Path(__file__).parent.parent / "weights" / "generator.safetensors"

Kind = Literal["hit", "call", "bed"]


@dataclass(frozen=True)
class Sound:
    """A hit is one attack and its decay; a call is all between two silences; a bed never stops."""

    kind: Kind
    pace_s: float = 0.0  # from one to the next, when nothing says when
    wander: float = 0.3  # the spread of that time, as a share of it


SOUNDS = {
    "footsteps": Sound("hit", 0.56, 0.03),
    "door knock": Sound("hit", 0.3, 0.15),
    "clock ticking": Sound("hit", 0.5, 0),
    "keyboard typing": Sound("hit", 0.2, 0.4),
    "mouse click": Sound("hit", 0.8, 0.5),
    "water drops": Sound("hit", 0.7),
    "metal impact": Sound("hit", 1.1),
    "wood impact": Sound("hit", 0.8),
    "stone impact": Sound("hit", 0.9),
    "punch": Sound("hit", 0.8),
    "gunshot": Sound("hit", 1.2),
    "fireworks": Sound("hit", 0.9, 0.5),
    "dog barking": Sound("call", 0.7),
    "cat meowing": Sound("call", 1.8),
    "cow mooing": Sound("call", 3),
    "crow cawing": Sound("call", 0.9),
    "frog croaking": Sound("call", 0.9),
    "rooster crowing": Sound("call", 4),
    "sheep bleating": Sound("call", 2),
    "pig": Sound("call", 1),
    "hen clucking": Sound("call", 0.8),
    "bird call": Sound("call", 1.3),
    "cough": Sound("call", 1),
    "sneeze": Sound("call", 2.5),
    "laughter": Sound("call", 2),
    "baby crying": Sound("call", 1.5),
    "snoring": Sound("call", 3.5, 0.08),
    "breathing": Sound("call", 1.5, 0.1),
    "door creak": Sound("call", 2.5),
    "door opening or closing": Sound("call", 2),
    "glass breaking": Sound("call", 2.2),
    "gun handling": Sound("call", 1),
    "scraping": Sound("call", 1.2),
    "whoosh": Sound("call", 1.2),
    "explosion": Sound("call", 3),
    "thunder": Sound("call", 7),
    "car horn": Sound("call", 1.6),
    "toilet flush": Sound("call", 8),
} | dict.fromkeys(
    (
        "rain", "wind", "sea waves", "running water", "pouring water", "crackling fire", "crickets",
        "birdsong", "outdoor ambience", "insect buzzing", "applause", "crowd", "engine",
        "helicopter", "airplane", "train", "traffic", "machine hum", "vacuum cleaner",
        "washing machine", "chainsaw", "hand saw", "power drill", "siren", "church bells",
    ),
    Sound("bed"),
)  # fmt: skip


def offered(path: Path = WEIGHTS) -> tuple[str, ...]:
    """The sounds that these weights make well."""
    with safe_open(path, "numpy") as file:
        return tuple(json.loads(file.metadata()["offered"]))
