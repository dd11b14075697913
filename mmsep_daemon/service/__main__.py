"""Runs the daemon: `python -m mmsep_daemon.service`, which `mmsep serve` and the clients start."""

import shutil
import signal
import sys

from filelock import FileLock, Timeout

from mmsep_daemon import logs
from mmsep_daemon.service.host import Host
from mmsep_daemon.service.server import Server
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.home import ALREADY_RUNNING, Home
from mmsep_protocol.settings import Settings


def main() -> int:
    logs.start("service")
    home = Home.find()
    try:
        host = Host(home, Settings.read())
        home.create()
        lock = FileLock(home.lock_file, blocking=False, mode=0o600).acquire()
        _prepare(home)
    except MmsepError as error:
        print(error, file=sys.stderr)
        return 1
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
        server = Server(host)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        server.run()
    return 0


def _prepare(home: Home) -> None:
    """Clears what a killed daemon left. The home itself may be open to others; these are not."""
    shutil.rmtree(home.spool, ignore_errors=True)
    for folder in (home.spool, home.jobs):
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(0o700)
    for draft in home.jobs.glob("*.part"):
        draft.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(main())
