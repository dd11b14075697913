"""Messages to and from the bytes of a header frame."""

from typing import Any, cast

import msgpack
import msgspec

from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import VERSION, Message, Reply, Request

MAX_HEADER_BYTES = 1 << 20
MAX_SAMPLE_BYTES = 1 << 20
SAMPLE_TYPE = "<f4"
SAMPLE_BYTES = 4

_SEE = "protocol/README.md gives the fields of each message."


def chunk_frames(rows: int) -> int:
    """The most frames that one message holds, of `rows` channels across all its stems."""
    return MAX_SAMPLE_BYTES // (rows * SAMPLE_BYTES)


def encode(message: Message) -> bytes:
    try:
        return cast(bytes, msgpack.packb(msgspec.to_builtins(message, enc_hook=_plain)))
    except OverflowError:
        raise MmsepError(
            Code.BAD_REQUEST, "A number is over 64 bits. Give a smaller one."
        ) from None
    except UnicodeEncodeError as error:
        raise MmsepError(
            Code.BAD_REQUEST, f"{error.object!r} is not valid Unicode. Rename or retype it."
        ) from None


def encode_request(request: Request) -> bytes:
    """The daemon's refusal of an oversized header could not say which request it was."""
    header = encode(request)
    if len(header) > MAX_HEADER_BYTES:
        raise MmsepError(
            Code.OVER_LIMIT,
            f"The request takes {len(header)} bytes, and the limit is {MAX_HEADER_BYTES}. "
            "Divide it into jobs with fewer segments or hits.",
        )
    return header


def _plain(value: Any) -> object:
    """numpy's scalars, which are what arithmetic on an array gives a caller."""
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"{value!r} cannot go into a message.")


def decode_request(header: bytes) -> Request:
    return cast(Request, _check(_unpack_request(header), Request))


def decode_reply(header: bytes) -> Reply:
    return cast(Reply, _check(_unpack(header), Reply))


def request_id(header: bytes) -> int:
    """The `id` of a request that may be malformed, so that its refusal can name it; else 0."""
    try:
        return msgspec.convert({"id": _unpack_request(header).get("id")}, Message).id
    except (MmsepError, msgspec.ValidationError):
        return 0


def _unpack_request(header: bytes) -> dict[str, Any]:
    if len(header) > MAX_HEADER_BYTES:
        raise MmsepError(
            Code.OVER_LIMIT,
            f"The header has {len(header)} bytes, and the limit is {MAX_HEADER_BYTES}. "
            "Send samples in a frame of their own.",
        )
    return _unpack(header)


def _unpack(header: bytes) -> dict[str, Any]:
    try:
        fields = msgpack.unpackb(header)
    except ValueError as error:
        cause = str(error) or type(error).__name__
        raise MmsepError(Code.BAD_MESSAGE, f"The header is not msgpack ({cause}). {_SEE}") from None
    if not isinstance(fields, dict):
        raise MmsepError(Code.BAD_MESSAGE, f"The header is not a msgpack map. {_SEE}")
    return fields


def _check(fields: dict[str, Any], kind: Any) -> object:
    version = fields.get("v")
    if not isinstance(version, int):
        raise MmsepError(Code.BAD_MESSAGE, f"The header has no version. Add `v`: {VERSION}. {_SEE}")
    if version != VERSION:
        raise MmsepError(
            Code.VERSION_MISMATCH,
            f"Protocol version {version} met version {VERSION}. Use one release of mmsep for both "
            "client and daemon: stop the daemon with the release that started it, and try again.",
        )
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise MmsepError(Code.BAD_MESSAGE, f"The message is malformed: {error}. {_SEE}") from None
