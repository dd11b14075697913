"""The worker process. The service starts it, and it ends when the service does."""

import logging
import os
import sys

from mmsep_daemon.worker.orders import Orders
from mmsep_protocol.home import Home


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s worker %(message)s")
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints goes to the log, and not into the pipe.
    orders = Orders(os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False))

    from mmsep_daemon.worker.loop import work  # takes seconds, during which orders are read

    work(orders, reports, Home.find(sys.argv[1]))


if __name__ == "__main__":
    main()
