"""A worker process: `python -m mmsep_daemon.worker HOME RELEASE DEVICE`. The service starts it."""

import os
import signal
import sys
from importlib.metadata import version

from mmsep_daemon import logs
from mmsep_daemon.worker.orders import Orders
from mmsep_daemon.worker.reports import Reports
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Error


def main(home: str, release: str, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows it shares the service's console.
    logs.start(f"worker {os.getpid()}")
    # The pipes leave the standard streams: a library may print, and on Windows one that loads
    # while a thread reads standard input can block.
    orders, reports = Orders(os.fdopen(os.dup(0), "rb", 0)), Reports(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        if (installed := version("mmsep")) != release:
            raise MmsepError(
                Code.VERSION_MISMATCH,
                f"mmsep {installed} was installed while {release} ran as the daemon. "
                'Run "mmsep stop", and try again.',
            )
        from mmsep_daemon.worker.loop import Loop  # takes seconds, during which orders are read

        Loop(orders, reports, Home.find(home), device).run()
    except MmsepError as error:
        reports.send(Error(error.code, error.message))


if __name__ == "__main__":
    main(*sys.argv[1:])
