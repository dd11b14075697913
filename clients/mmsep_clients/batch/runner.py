"""Keeps a few cues waiting in the daemon, so that it never idles between them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from msgspec.structs import replace

from mmsep_clients import launch
from mmsep_clients.batch.ledger import Ledger
from mmsep_clients.batch.plan import Task
from mmsep_clients.channel import Channel
from mmsep_clients.job import Job
from mmsep_protocol import messages as m
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home

AHEAD = 16  # enough for eight GPUs, and no more, since they run on if this process is killed

Watch = Callable[[Task], AbstractContextManager[Callable[[m.Progress], None]]]


class Runner:
    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home, self._ledger = home, ledger
        self._open: deque[tuple[Task, Path, Job]] = deque()
        self.cancelled = False

    def run(
        self, tasks: Sequence[Task], watch: Watch
    ) -> Iterator[tuple[Task, m.Result | MmsepError]]:
        """Every task's outcome, as it comes. The daemon is started once: "mmsep stop" holds."""
        with closing(launch.connect(self._home)) as channel:
            waiting = deque(self._adopt(tasks, channel))
            while waiting or self._open:
                feed = waiting and len(self._open) < AHEAD
                task = waiting.popleft() if feed else self._open[0][0]
                try:
                    if feed:
                        self._submit(task, channel)
                    else:
                        yield task, self._collect(watch)
                except MmsepError as error:
                    yield task, error

    def cancel(self) -> None:
        """Safe in a signal's handler, where `run` may be between the frames of a message."""
        self.cancelled = True
        if fresh := Channel.open(self._home.read_connection()):
            with closing(fresh):
                for _, _, job in reversed(list(self._open)):
                    with suppress(MmsepError):
                        Job(fresh, job.id).cancel()

    def _adopt(self, tasks: Sequence[Task], channel: Channel) -> list[Task]:
        """Takes over the jobs that a killed batch left, and cancels those that no cue wants."""
        wanted = {task.key: task for task in tasks}
        left = {job: (key, stage) for key, (stage, job) in self._ledger.unfinished().items()}
        for info in channel.ask(m.Jobs(), m.JobList).jobs if left else ():
            if info.job in left and info.state in ("queued", "running", "done"):
                (key, stage), job = left[info.job], Job(channel, info.job)
                stems = info.result.stems if info.result else ()
                if key in wanted and all(Path(str(stem.path)).exists() for stem in stems):
                    self._open.append((wanted.pop(key), stage, job))
                else:
                    job.cancel()
        return list(wanted.values())

    def _submit(self, task: Task, channel: Channel) -> None:
        if self.cancelled:
            raise MmsepError(Code.CANCELLED, "The batch was cancelled first. Run the sheet again.")
        if channel.lost():
            raise MmsepError(Code.CANCELLED, "The daemon ended first. Run the sheet again.")
        stage = self._ledger.new_stage()
        request = replace(task.cue.request, output=str(stage), batch=True)
        job = Job(channel, channel.ask(request, m.Accepted).job)
        self._open.append((task, stage, job))
        self._ledger.began(task.key, stage, job.id)
        if self.cancelled:  # just now, before the job had a name
            self.cancel()

    def _collect(self, watch: Watch) -> m.Result:
        task, stage, job = self._open[0]
        try:
            with watch(task) as show:
                result = job.wait(show)
        finally:
            self._open.popleft()
        # If a file changed since the cue was checked, the stems may be of either version.
        key = task.key if task.is_current() else f"changed-{job.id}"
        return self._ledger.finished(key, stage, result)
