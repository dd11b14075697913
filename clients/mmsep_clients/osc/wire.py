"""Datagrams to and from messages, as real senders write and read them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pythonosc import osc_message
from pythonosc.osc_bundle import OscBundle
from pythonosc.osc_message_builder import build_msg
from pythonosc.parsing import osc_types

from mmsep_protocol.errors import Code, MmsepError

MAX_MESSAGE_BYTES = 8192
MAX_TEXT_BYTES = 1000
BUNDLE_HEAD_BYTES = 16
TAGS = "ihfdsTFN"

Argument = str | int | float | None
Reply = tuple[str, *tuple[str | int | float, ...]]
"""The last part of an address, and what follows the id."""


@dataclass(frozen=True)
class Message:
    """With a `fault`, the arguments are those that could be read, so that it can name the id."""

    address: str
    arguments: tuple[Argument, ...]
    fault: MmsepError | None = None


def decode(datagram: bytes) -> Iterator[Message]:
    """The messages in the order written, whatever their time tags. What is not OSC gives none.

    Bundles are opened here, since python-osc never returns from one with a negative size.
    """
    parts = [datagram]
    while parts:
        part = parts.pop()
        if OscBundle.dgram_is_bundle(part):
            parts += reversed(_elements(part))
        elif osc_message.OscMessage.dgram_is_message(part):
            with suppress(osc_types.ParseError, UnicodeDecodeError):
                yield _message(part)


def _elements(bundle: bytes) -> list[bytes]:
    """None of a damaged bundle, whose request would otherwise run without its options."""
    elements, index = [], BUNDLE_HEAD_BYTES
    while index < len(bundle):
        size = int.from_bytes(bundle[index : index + 4])
        index += 4 + size
        if index > len(bundle):
            return []
        elements.append(bundle[index - size : index])
    return elements


def _message(data: bytes) -> Message:
    address, index = osc_types.get_string(data, 0)
    tags, index = osc_types.get_string(data, index) if data[index:] else (",", index)
    if not tags.startswith(","):
        raise osc_types.ParseError("There are no type tags.")
    # A symbol is laid out as a string is, and an array as its items are.
    tags = tags[1:].replace("S", "s").replace("[", "").replace("]", "")
    try:
        if len(data) > MAX_MESSAGE_BYTES:
            raise MmsepError(
                Code.OVER_LIMIT,
                f"The message has {len(data)} bytes, and the limit is {MAX_MESSAGE_BYTES}. "
                "Send a shorter one.",
            )
        return Message(address, _arguments(tags, data[index:]))
    except MmsepError as fault:
        with suppress(MmsepError):
            return Message(address, _arguments(tags[:1], data[index:]), fault)
        return Message(address, (), fault)


def _arguments(tags: str, data: bytes) -> tuple[Argument, ...]:
    if unknown := set(tags) - set(TAGS):  # python-osc would skip it, and misread those after it.
        raise MmsepError(
            Code.BAD_MESSAGE, f"An argument has the type {min(unknown)!r}. Send text or numbers."
        )
    head = osc_types.write_string("/") + osc_types.write_string(f",{tags}i")
    try:
        # It also pads a float that is cut short. One more integer shows whether all was there.
        *values, _ = osc_message.OscMessage(head + data + bytes(4)).params
    except (osc_message.ParseError, UnicodeDecodeError):
        raise MmsepError(
            Code.BAD_MESSAGE, "The message is cut short, or its text is not UTF-8. Send it again."
        ) from None
    return tuple(_as_typed(v) if tag == "f" else v for tag, v in zip(tags, values, strict=True))


def _as_typed(number: float) -> float:
    """3600.1 arrives as 3600.100098, five samples late. This finds the digits that were typed."""
    for digits in (6, 7):
        typed = float(f"{number:.{digits}g}")
        if _single(typed) == number:
            return typed
    return number


def _single(number: float) -> float | None:
    try:
        return float(struct.unpack(">f", struct.pack(">f", number))[0])
    except OverflowError:
        return None


def echo(name: str | int | float) -> str | int | float:
    """A sender's id as it was sent, or as text if `i` or `f` cannot hold it."""
    if isinstance(name, int):
        return name if name.bit_length() < 32 else str(name)
    if isinstance(name, float) and (single := _single(name)) != name:
        return name if single is not None and _as_typed(single) == name else repr(name)
    return name


def encode(address: str, *arguments: str | int | float) -> bytes:
    return build_msg(address, list(arguments)).dgram


def brief(text: str) -> str:
    """Text for a person, cut so that its message fits one Ethernet frame."""
    return text.replace("\0", "").encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore")
