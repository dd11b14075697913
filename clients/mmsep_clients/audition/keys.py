"""Single key presses from the terminal, without waiting for one."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Keys = Callable[[], str]
"""Gives the keys that were pressed since it was last called."""

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def _terminal() -> Iterator[Keys | None]:
        def pressed() -> str:
            keys = ""
            while msvcrt.kbhit():
                if (key := msvcrt.getwch()) in "\x00\xe0":  # An arrow or F key: its code follows.
                    msvcrt.getwch()
                else:
                    keys += key
            return keys

        yield pressed

else:
    import select
    import termios
    import tty

    @contextmanager
    def _terminal() -> Iterator[Keys | None]:
        terminal = sys.stdin.fileno()

        def ours() -> bool:
            """A background process that touches its terminal is stopped."""
            with suppress(OSError):
                return os.tcgetpgrp(terminal) == os.getpgrp()
            return True

        def pressed() -> str:
            if not ours() or not select.select([terminal], [], [], 0)[0]:
                return ""
            typed = os.read(terminal, 1024).decode(errors="ignore")
            return re.sub(r"\x1b(\[[\d;]*|O)?.?", "", typed)  # Arrow and F keys hold letters.

        if not ours():
            yield None
            return
        before = termios.tcgetattr(terminal)
        try:
            tty.setcbreak(terminal)  # Ctrl-C still interrupts.
            yield pressed
        finally:
            if ours():
                termios.tcsetattr(terminal, termios.TCSAFLUSH, before)


@contextmanager
def keyboard() -> Iterator[Keys | None]:
    """None if standard input is no terminal. It is then left unread: it may be a script's."""
    if sys.stdin and sys.stdin.isatty():
        with _terminal() as keys:
            yield keys
    else:
        yield None
