"""What a recording's channels are for: which of them are stereo pairs, and which is the LFE."""

import re
from collections.abc import Sequence

from mmsep_daemon.media import ixml
from mmsep_daemon.media.source import Tags

# In the order of the bits of a WAVE speaker mask, under FFmpeg's names.
SPEAKERS = (
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
)
PAIRS = (("FL", "FR"), ("BL", "BR"), ("FLC", "FRC"), ("SL", "SR"), ("TFL", "TFR"), ("TBL", "TBR"))
FLAC_MASKS = {3: 0x7, 4: 0x33, 5: 0x37, 6: 0x3F, 7: 0x70F, 8: 0x63F}
_SIDE = re.compile(r"(?i:left|right|(?<![a-z])[lr]t?$)|(?<=[a-z])[LR]$")


def mask_of(names: Sequence[str]) -> int:
    """0 unless a mask can state these speakers in this order."""
    if list(names) != [speaker for speaker in SPEAKERS if speaker in names]:
        return 0
    return sum(1 << SPEAKERS.index(name) for name in names)


def speakers(tags: Tags, channels: int) -> dict[str, int]:
    """The channel of each speaker that is known."""
    named = [name for bit, name in enumerate(SPEAKERS) if tags.speaker_mask >> bit & 1]
    if channels == 2:
        tracks = ixml.track_names(tags.ixml)
        if len(tracks) == 2 and not all(map(_SIDE.search, tracks)):
            return {}  # two microphones, such as "Boom" and "Lav"
        named = named or ["FL", "FR"]
    return dict(zip(named, range(channels), strict=False))


def link(known: dict[str, int], chosen: Sequence[int]) -> list[tuple[int, ...]]:
    """The chosen channels in groups: each stereo pair together, and every other one alone."""
    pairs = [
        (known[a], known[b]) for a, b in PAIRS if known.get(a) in chosen and known.get(b) in chosen
    ]
    paired = {channel for pair in pairs for channel in pair}
    return sorted([*pairs, *((channel,) for channel in chosen if channel not in paired)])
