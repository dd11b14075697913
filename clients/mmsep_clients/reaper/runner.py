"""Runs an order's tasks on the daemon, one after another."""

import threading
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mmsep_clients.client import Client
from mmsep_clients.job import Job
from mmsep_clients.options import Options
from mmsep_clients.reaper.order import Order, Outcome, Status, Task
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Progress, Result

PICTURE_FAULTS = {
    Code.UNSUPPORTED,
    Code.UNREADABLE_PICTURE,
    Code.FILE_NOT_FOUND,
    Code.BAD_REGION,
    Code.BAD_MESSAGE,
    Code.OVER_LIMIT,
}
"""The refusals that a picture can cause."""
POLL_S = 0.05


class Runner:
    """`run` has a thread to itself, and `cancel` is for any other."""

    def __init__(self, order: Order, status: Status) -> None:
        self._order, self._status = order, status
        self._client = Client(order.home)
        self._model = order.model or None
        self._job: str | None = None
        self._cancelled = threading.Event()
        self._done_s = 0.0

    def run(self) -> list[Outcome]:
        outcomes = []
        with self._client:
            for task in self._order.tasks:
                try:
                    outcomes.append(self._outcome(task))
                except MmsepError as error:
                    outcomes.append(Outcome(error=error.message))
                self._done_s += task.seconds
        return outcomes

    def cancel(self) -> None:
        """A job may be on its way to the daemon, so repeat this until `run` returns."""
        self._cancelled.set()
        with Client(self._order.home) as client:
            if self._job and client.running():
                client.job(self._job).cancel()

    def _outcome(self, task: Task) -> Outcome:
        """The editor did not pick the picture, so words that work without it never fail for it."""
        worded = replace(task, picture=()) if self._order.query else task
        if (asked := replace(worded, hits=())) != task and self._model is None:
            self._model = self._default_model(asked)
        try:
            return Outcome(self._finish(task))
        except MmsepError as error:
            if worded == task or error.code not in PICTURE_FAULTS:
                raise
            return Outcome(self._finish(worded), notes=(f"The picture was not used. {error}",))

    def _default_model(self, task: Task) -> str | None:
        """The model that takes the task as it is, so that picture and markers cannot change it.

        Only the daemon knows, and it says so when a job starts. That loads the model, which the
        real job needs anyway.
        """
        kind = "separate" if task.audio else "generate"
        if sum(kind in model.tasks for model in self._client.models()) < 2:
            return None
        job = self._start(task, None)
        while True:
            info = next(info for info in self._client.jobs() if info.job == job.id)
            if info.result:
                job.cancel()
                return info.result.model
            if info.state not in ("queued", "running"):
                return job.wait().model  # raises its refusal
            time.sleep(POLL_S)

    def _finish(self, task: Task) -> Result:
        return self._start(task, self._order.output).wait(partial(self._progress, task))

    def _start(self, task: Task, output: str | None) -> Job:
        if self._cancelled.is_set():
            raise MmsepError(Code.CANCELLED, "Cancelled.")
        order = self._order
        options = Options(
            start=task.start,
            negative=order.negative or None,
            model=self._model,
            seed=order.seed,
            output=output,
        )
        if task.audio:
            options["end"] = None if task.to_end else task.start + task.seconds
            job = self._client.separate(
                task.audio,
                order.query or (),
                video=task.picture,
                split="dme" if order.action == "split" else None,
                **options,
            )
        else:
            job = self._client.generate(
                task.picture,
                order.query or None,
                hits=task.hits or None,
                duration=task.seconds,
                takes=order.takes,
                rate=order.rate,
                **options,
            )
        self._job = job.id
        return job

    def _progress(self, task: Task, progress: Progress) -> None:
        """The tasks that wait are taken to go at this one's pace."""
        total_s = sum(task.seconds for task in self._order.tasks)
        made_s = task.seconds * progress.frames_done / progress.frames
        self._status.fraction = (self._done_s + made_s) / total_s
        if made_s < task.seconds:
            pace = progress.seconds_left / (task.seconds - made_s)
            self._status.seconds_left = pace * (total_s - self._done_s - made_s)


def discard(outcomes: list[Outcome]) -> None:
    """Removes the stems of a cancelled order, which no project will refer to."""
    for result in (outcome.result for outcome in outcomes if outcome.result):
        for path in (stem.path for stem in result.stems if stem.path):
            Path(path).unlink(missing_ok=True)
