"""Finds the daemon of a home, or starts it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from mmsep_clients.channel import Channel
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import ALREADY_RUNNING, Home, owner_only
from mmsep_protocol.settings import Settings

# -P keeps the current folder, with whatever Python files it holds, off the import path.
RUN_MODULE = (sys.executable, "-P", "-m")
SERVICE = "mmsep_daemon.service"
START_WAIT_S = 60


def connect(home: Home) -> Channel:
    """Clients that race each start a daemon. All but one find the home locked, and exit."""
    deadline = time.monotonic() + START_WAIT_S
    daemon = None
    while (channel := Channel.open(home.read_connection())) is None:
        if daemon is None or daemon.returncode == ALREADY_RUNNING:  # The holder may be stopping.
            daemon = _spawn(home)
        elif daemon.returncode is not None:
            raise _unavailable(f"The daemon ended as it started. {home.log_file} says why.")
        if time.monotonic() > deadline:
            raise _unavailable(
                f"The daemon in {home.path} does not answer. End its process, and try again."
            )
        time.sleep(0.02)
    return channel


def hand_over(module: str, arguments: Sequence[str] = ()) -> int:
    """Becomes `python -m module`. That is how clients reach the daemon's package unimported."""
    command = (*RUN_MODULE, module, *arguments)
    if sys.platform == "win32":  # There, exec returns to the shell while the module still runs.
        return subprocess.call(command)
    os.execv(command[0], command)


def _spawn(home: Home) -> subprocess.Popen[bytes]:
    Settings.read()  # so that a wrong one is named here, and not only in the log
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        home.create()
        with open(home.log_file, "ab", opener=owner_only) as log:
            daemon = subprocess.Popen(
                (*RUN_MODULE, SERVICE),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home.path,
                env=os.environ | {"MMSEP_HOME": str(home.path)},
                start_new_session=True,
                creationflags=flags,
            )
    except OSError as error:
        raise _unavailable(
            f"The daemon cannot start in {home.path} ({error.strerror}). "
            "Set MMSEP_HOME to a folder of yours."
        ) from None
    threading.Thread(target=daemon.wait, daemon=True).start()  # reaps it, and sets `returncode`
    return daemon


def _unavailable(message: str) -> MmsepError:
    return MmsepError(Code.DAEMON_UNAVAILABLE, message)
