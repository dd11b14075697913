"""Ends a worker that outstays the service: `python -m mmsep_daemon.service.warden PID`.

A worker that is stuck in native code runs none of its own threads, and a killed service runs
nothing, so this takes a third process. Its input closes when the service lets go or dies.
"""

import signal
import sys
from contextlib import suppress

import psutil

GRACE_S = 3  # in which the worker may clear up by itself

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(sys.argv[1]))  # psutil will not kill a later holder of the pid
        sys.stdin.buffer.read()
        with suppress(psutil.TimeoutExpired):
            worker.wait(GRACE_S)
        worker.kill()
