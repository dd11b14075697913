"""The sounds that the built-in separator knows, and the training labels that each covers."""

import tomllib
from functools import cache
from pathlib import Path


@cache
def known_sounds() -> dict[str, list[str]]:
    table = tomllib.loads(Path(__file__).with_name("sounds.toml").read_text("utf-8"))
    groups: dict[str, list[str]] = table["groups"]
    return {name: [name] for name in table["single"]} | groups


def breadth(sound: str) -> tuple[int, int]:
    """Orders sounds from narrow to wide, so that none comes before a sound that it covers."""
    covers = known_sounds()[sound]
    return sum(label.startswith("family:") for label in covers), len(covers)
