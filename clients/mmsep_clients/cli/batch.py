"""`mmsep batch`."""

import signal
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from mmsep_clients.batch.ledger import Ledger
from mmsep_clients.batch.plan import Task, plan, sources
from mmsep_clients.batch.runner import Runner
from mmsep_clients.cli.output import print_result
from mmsep_clients.cli.progress import progress
from mmsep_clients.cues import BadCue, Cue, Defaults, read_cues
from mmsep_clients.options import Options, absolute
from mmsep_protocol.console import INTERRUPTED, print_error
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Result


class Report:
    """One answer for each cue, in the sheet's order whichever ends first."""

    def __init__(self, cues: Sequence[Cue | BadCue], as_json: bool) -> None:
        self._rows = deque(cue.row for cue in cues)
        self._known: dict[int, tuple[Result | MmsepError, bool]] = {}
        self._as_json = as_json
        self.failed = False

    def refuse(self, cue: BadCue) -> None:
        """A person hears of it at once, and not after the hours of cues above it."""
        print_error(_numbered(cue.error, cue.row), as_json=False)
        if self._as_json:
            self.add(cue.row, cue.error)
        else:
            self.failed = True
            self._rows.remove(cue.row)

    def add(self, row: int, outcome: Result | MmsepError, reused: bool = False) -> None:
        self._known.setdefault(row, (outcome, reused))
        while self._rows and self._rows[0] in self._known:
            outcome, reused = self._known[row := self._rows.popleft()]
            if isinstance(outcome, MmsepError):
                self.failed = True
                print_error(_numbered(outcome, row), self._as_json, row=row)
                continue
            if not self._as_json:
                print(f"Row {row}{', done before' if reused else ''}: ", end="")
            print_result(outcome, self._as_json, row=row, reused=reused)

    def fail_the_rest(self, error: MmsepError) -> None:
        while self._rows:
            self.add(self._rows[0], error)


def batch(args: Namespace) -> int:
    """A cue that fails gets its own error, and the others still run."""
    output = Path(absolute(args.output))
    options = Options(model=args.model, seed=args.seed, fps=args.fps, bits=args.bits, output=output)
    cues = read_cues(args.cues, Defaults(args.audio, args.video, args.mode), options)
    home, report = Home.find(), Report(cues, args.json)
    try:
        tasks, bad = plan(cues, home)
        for cue in bad:
            report.refuse(cue)
        if tasks:
            with Ledger.open(output) as ledger:
                cancelled = _run(_missing(tasks, ledger, args.again, report), home, ledger, report)
            if cancelled:
                return INTERRUPTED
    except MmsepError as error:
        report.fail_the_rest(error)
    except KeyboardInterrupt:
        report.fail_the_rest(MmsepError(Code.CANCELLED, "Cancelled."))
        return INTERRUPTED
    return int(report.failed)


def _missing(tasks: list[Task], ledger: Ledger, again: bool, report: Report) -> list[Task]:
    """With `again` all are forgotten first, so that a plain rerun can finish the new takes."""
    missing = []
    for task in tasks:
        if again:
            ledger.forget(task.key)
        if result := ledger.result(task.key):
            report.add(task.cue.row, _with_warnings(result, task), reused=True)
        else:
            missing.append(task)
    return missing


def _run(tasks: list[Task], home: Home, ledger: Ledger, report: Report) -> bool:
    """Ctrl-C cancels the jobs, and a second one stops waiting. Returns whether there was one."""
    if not tasks:
        return False
    runner = Runner(home, ledger)
    titles = {
        task.key: " ".join(
            [f"{n}/{len(tasks)}", *(Path(p).name for p in sources(task.cue.request))]
        )
        for n, task in enumerate(tasks, 1)
    }

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runner.cancel()

    signal.signal(signal.SIGINT, interrupt)
    for task, outcome in runner.run(tasks, lambda task: progress(titles[task.key])):
        report.add(
            task.cue.row, _with_warnings(outcome, task) if isinstance(outcome, Result) else outcome
        )
    return runner.cancelled


def _with_warnings(result: Result, task: Task) -> Result:
    return replace(result, warnings=(*task.cue.warnings, *result.warnings))


def _numbered(error: MmsepError, row: int) -> MmsepError:
    return MmsepError(error.code, f"Row {row}: {error}")
