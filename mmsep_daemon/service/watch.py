"""Tells a worker that has hung from one that is only slow."""

from contextlib import suppress

import psutil

from mmsep_daemon.service.host import Host

LOOK_S = 0.5
RESTING_LOAD = 0.01  # of one core: above what the idle threads of torch and a GPU's driver use


class Watch:
    """A job's `check` calls are the heartbeat. Between two of them, the process itself is watched.

    Memory that keeps growing is a model being loaded, however slowly. Processor time is a long
    step, or else an endless loop, so it buys `hang_s`. With neither, the worker has `stall_s`.
    """

    def __init__(self, host: Host, pid: int) -> None:
        self._host, self._pid = host, pid
        self.beat()

    def beat(self) -> None:
        self._advanced = self._stirred = self._looked = self._host.now
        self._cpu_s, self._memory, self._peak = 0.0, 0, 0

    def hung_for(self) -> float | None:
        """The limit that it has passed, if any."""
        now, settings = self._host.now, self._host.settings
        if now - self._looked < LOOK_S:
            return None
        self._looked = now
        cpu_s, memory = self._usage()
        if memory > self._peak:
            self._advanced, self._peak = now, memory
        if memory != self._memory or abs(cpu_s - self._cpu_s) > RESTING_LOAD * settings.stall_s:
            self._stirred, self._cpu_s, self._memory = now, cpu_s, memory
        if now - self._stirred > settings.stall_s:
            return settings.stall_s
        return settings.hang_s if now - self._advanced > settings.hang_s else None

    def _usage(self) -> tuple[float, int]:
        """With its children: compilers, or on Windows the Python behind a virtual environment's."""
        cpu_s, memory = 0.0, 0
        with suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            for process in (worker, *worker.children(recursive=True)):
                cpu_s += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cpu_s, memory
