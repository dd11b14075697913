"""What the Lua actions are made of, and how values are written for them."""

import hashlib
from pathlib import Path

import msgspec

SCRIPTS = Path(__file__).with_name("scripts")


def stamp() -> str:
    """Tells these scripts from the copies that another version of mmsep installed."""
    digest = hashlib.sha256()
    for path in sorted(SCRIPTS.rglob("*.lua")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def literal(value: object) -> str:
    """A Lua expression. Text is escaped byte by byte, so that none of it can be read as code."""
    match msgspec.to_builtins(value):
        case None:
            return "nil"
        case bool(truth):
            return str(truth).lower()
        case str(text):
            return f'"{"".join(map(_escape, text.encode(errors="surrogateescape")))}"'
        case dict(fields):
            return f"{{{', '.join(f'[{literal(k)}] = {literal(v)}' for k, v in fields.items())}}}"
        case list(values) | tuple(values):
            return f"{{{', '.join(map(literal, values))}}}"
        case number:
            return repr(number)


def _escape(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03}"
