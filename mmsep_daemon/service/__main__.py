"""Runs the daemon: `python -m mmsep_daemon.service`, which `mmsep serve` and the clients start."""

import logging
import signal
import sys

from filelock import FileLock, Timeout

from mmsep_daemon.service.server import Server
from mmsep_protocol.home import ALREADY_RUNNING, Home


def main() -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s service %(message)s")
    home = Home.find()
    try:
        home.create()
        lock = FileLock(home.lock_file, blocking=False, mode=0o600).acquire()
    except Timeout:
        print(f'A daemon is already running in {home.path}. "mmsep stop" ends it.', file=sys.stderr)
        return ALREADY_RUNNING
    except OSError as error:
        print(
            f"{home.path} cannot be used ({error.strerror}). Set MMSEP_HOME to a folder of yours.",
            file=sys.stderr,
        )
        return 1
    with lock:
        server = Server(home)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        server.run()
    return 0


if __name__ == "__main__":
    sys.exit(main())
