"""The arguments of `mmsep separate` and `mmsep generate`. Each is named as the client's is."""

import re
from argparse import ArgumentTypeError, Namespace
from typing import Any

from mmsep_protocol.console import Parser
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_CHANNELS

TIMES = "T is seconds (12.5), a clock time (1:02.5), samples (48000smp) or timecode (01:00:12:05)."


def separate(parser: Parser) -> None:
    add = parser.add_argument
    add("audio", metavar="AUDIO", help="an audio file, or a video with sound")
    add(
        "-q",
        "--query",
        action="append",
        default=[],
        metavar="TEXT",
        help="a sound; repeat for more",
    )
    add("--split", choices=["dme"], help="make dialogue, music and effects stems")
    add("--video", metavar="FILE", help="a picture that shows the sound, with or without a query")
    add("--video-offset", metavar="T", help="the picture's time at the audio's first sample")
    add("--handles", metavar="T", default="0", help="extra length on each side of the region")
    add("--channels", type=_channels, metavar="LIST", help="separate only these, such as 1-2,5")
    mix = parser.add_mutually_exclusive_group().add_argument
    mix("--keep", type=_decibels, metavar="DB", help="add a mix with all but the targets DB down")
    mix("--remove", type=_decibels, metavar="DB", help="add a mix with the targets DB down")
    add("--render", choices=["faithful", "resynth"], default="faithful", help="default: faithful")
    _common(parser)


def generate(parser: Parser) -> None:
    add = parser.add_argument
    add("video", nargs="?", metavar="VIDEO", help="the picture to make sound for")
    add("-q", "--query", action="append", default=[], metavar="TEXT", help="the sound to make")
    add("--hits", type=_list, metavar="T,T,...", help="when it strikes, in place of the picture")
    add("--duration", metavar="T", help="the length (default: the picture's, or 8 s)")
    add("--takes", type=int, default=1, metavar="N", help="how many versions to make")
    add("--join", choices=["continue", "fade"], default="continue", help="how windows are joined")
    add("--rate", type=int, default=48_000, metavar="HZ", help="default: %(default)s")
    add("--render", choices=["resynth"], help="generated sound has no other rendering")
    _common(parser)


def separate_keywords(args: Namespace) -> dict[str, Any]:
    """For `Client.separate`."""
    return {k: v for k, v in vars(args).items() if k not in ("run", "json", "preview")}


def generate_keywords(args: Namespace) -> dict[str, Any]:
    """For `Client.generate`."""
    if len(args.query) > 1:
        raise MmsepError(Code.BAD_REQUEST, "One job makes one sound. Run it once for each query.")
    keywords = separate_keywords(args) | {"query": args.query[0] if args.query else None}
    del keywords["render"]
    return keywords


def _common(parser: Parser) -> None:
    parser.epilog = TIMES
    add = parser.add_argument
    add("--negative", metavar="TEXT", help="sounds to keep out")
    add("--start", metavar="T", help="where the region starts (default: the file's start)")
    add("--end", metavar="T", help="where it ends (default: the file's end)")
    add("--fps", metavar="RATE", help="the frame rate of timecodes, where the file states none")
    add("--crop", type=_crop, metavar="X,Y,W,H", help="the part of the frame, in fractions of it")
    add("--bits", type=int, choices=[24, 32], default=32, help="24-bit integer, or float (default)")
    add("--model", metavar="NAME", help="default: the best one installed")
    add("--seed", type=int, default=0, metavar="N", help="for models that draw noise (default: 0)")
    add("--steps", type=int, metavar="N", help="of sampling (default: the model's own)")
    add("--guidance", type=float, metavar="W", help="its strength (default: the model's own)")
    add("--draft", action="store_true", help="quicker and rougher, for trying prompts")
    add("--preview", action="store_true", help="play the stems as they are made; keys switch")


def _list(text: str) -> list[str]:
    """Where semicolons part the items, a comma within one is a decimal point."""
    items = re.findall(r"(?:\d\d?:\d\d:\d\d;|[^;])+", text)  # Drop-frame timecode has one too.
    if len(items) == 1:
        if "." not in text and re.search(r"\d,\d", text) and re.search(r"\d,?\s+\d", text):
            raise ArgumentTypeError(f'"{text}" is ambiguous: write 1.5,3 or 1,5;3')
        items = re.split(r",|\s+(?=[\d.])", text)
    return [item.strip() for item in items if item.strip()]


def _crop(text: str) -> tuple[float, ...]:
    try:
        shares = tuple(float(item.replace(",", ".")) for item in _list(text))
    except ValueError:
        shares = ()
    if len(shares) != 4 or not all(0 <= share <= 1 for share in shares):
        raise ArgumentTypeError(
            f'"{text}" is not four fractions of the frame (left, top, width, height), '
            "such as 0.5,0,0.5,1"
        )
    return shares


def _channels(text: str) -> list[int]:
    channels: list[int] = []
    for part in re.split(r"[,;\s]+", re.sub(r"\s*-\s*", "-", text.strip())):
        match = re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MAX_CHANNELS:
            raise ArgumentTypeError(
                f'"{text}" is not a list of channels from 1 to {MAX_CHANNELS}, such as 1-2,5'
            )
        channels += range(first, last + 1)
    return channels


def _decibels(text: str) -> float:
    """How far down. Editors say both 12 and -12 for that."""
    match = re.fullmatch(r"\s*-?(\d+(?:[.,]\d*)?)\s*(?:db)?\s*", text, re.IGNORECASE)
    if not match:
        raise ArgumentTypeError(f'"{text}" is not a number of decibels, such as 12')
    return float(match[1].replace(",", "."))
