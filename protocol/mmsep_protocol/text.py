"""Users' text, made safe to show in a terminal or a log."""


def printable(text: str) -> str:
    """Control characters are spelt out, so that they can neither start a line nor move a cursor."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
