"""The daemon's settings, which it reads from the environment as it starts."""

import os
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from mmsep_protocol.errors import Code, MmsepError

_DEVICE = r" *(cpu|mps|cuda(:[0-9]{1,2})?) *"

Seconds = Annotated[float, Meta(ge=1)]


class Settings(Struct, frozen=True, rename=lambda name: f"MMSEP_{name.upper()}"):
    """`docs/promises.md` says what each one does."""

    devices: Annotated[str, Meta(pattern=rf"\A{_DEVICE}(,{_DEVICE})*\Z")] | None = None
    stall_s: Seconds = 60
    hang_s: Seconds = 900
    idle_s: Seconds = 900
    keep_s: Seconds = 600
    spool_mib: Annotated[int, Meta(ge=0)] = 2048

    @classmethod
    def read(cls) -> "Settings":
        given = {name: text for name in cls.__struct_encode_fields__ if (text := os.getenv(name))}
        for name, text in given.items():
            try:
                msgspec.convert({name: text}, cls, strict=False)
            except msgspec.ValidationError:
                wanted = {"DEVICES": "a list such as cuda:0,cuda:1 or cpu", "MIB": "a whole number"}
                advice = wanted.get(name.split("_")[-1], "a number of seconds, from 1 up")
                raise MmsepError(
                    Code.BAD_REQUEST, f"{name} is {text!r}. Set it to {advice}, or unset it."
                ) from None
        return msgspec.convert(given, cls, strict=False)
