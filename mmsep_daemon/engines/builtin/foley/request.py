"""Reads a query as the sounds to make and the sounds to steer away from."""

from collections.abc import Sequence

from mmsep_daemon.engines.builtin.lexicon import Lexicon, Meaning
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.interface import Query
from mmsep_protocol.errors import Code, MmsepError

MOST_SOUNDS = 3
ELSEWHERE = 'an MMAudio model ("mmsep models list")'
# The lexicon's groups that name whole families of the training data, which it does not list.
FAMILIES = {
    "family:animal": (
        "dog barking", "cat meowing", "cow mooing", "sheep bleating", "pig", "frog croaking",
        "crow cawing", "rooster crowing", "hen clucking", "bird call", "birdsong", "crickets",
        "insect buzzing",
    ),
    "family:vehicle": ("engine", "traffic", "car horn", "train", "airplane", "helicopter"),
    "family:weapon": ("gunshot", "gun handling", "explosion", "fireworks"),
}  # fmt: skip


def understand(query: Query, lexicon: Lexicon, offered: Sequence[str]) -> Meaning:
    """Raises `MmsepError` unless every sound that is asked for is one of `offered`."""
    if not query.text.strip():
        raise MmsepError(
            Code.UNSUPPORTED,
            "The built-in model sees when things move, but not what they are. "
            f"Name the sound with -q, or use {ELSEWHERE}.",
        )
    meaning = lexicon.read(query.text)
    named = meaning.unwanted
    if query.negative:
        negative = lexicon.read(query.negative)
        if negative.unwanted:
            raise _refusal(
                f'The negative "{query.negative}" holds an exception of its own. '
                "Just list the sounds to leave out."
            )
        named += negative.wanted
    if both := set(meaning.wanted) & set(named):
        raise _refusal(
            f'The built-in model takes both the query and its negative to mean "{min(both)}". '
            "Leave the negative out, or name another sound in it."
        )
    for sound in meaning.wanted:
        if sound not in offered:
            members = [name for name in _covered(sound) if name in offered]
            raise _refusal(
                f'"{sound}" is many sounds. Name one of them: {", ".join(members)}.'
                if members
                else f'The built-in model does not generate "{sound}". Use {ELSEWHERE}, '
                f"or ask for one of: {', '.join(sorted(offered))}."
            )
    if len(meaning.wanted) > MOST_SOUNDS:
        raise _refusal(
            f"The built-in model makes at most {MOST_SOUNDS} sounds at once, and the query names "
            f"{len(meaning.wanted)}. Generate them as separate stems."
        )
    covered = (name for sound in named for name in _covered(sound))
    return Meaning(
        meaning.wanted, tuple(dict.fromkeys(n for n in covered if n not in meaning.wanted))
    )


def _covered(sound: str) -> list[str]:
    return [name for label in known_sounds()[sound] for name in FAMILIES.get(label, [label])]


def _refusal(message: str) -> MmsepError:
    return MmsepError(Code.UNKNOWN_QUERY, message)
