"""What `mmsep eval` does and prints."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import count
from pathlib import Path

import msgspec

from mmsep_daemon.engines import catalogue
from mmsep_daemon.evaluation.cases import Case, read_case
from mmsep_daemon.evaluation.export import export
from mmsep_daemon.evaluation.page import write_page
from mmsep_daemon.evaluation.results import Fault, Results, Trial, in_words, summarise
from mmsep_daemon.evaluation.trials import Bench, request_for
from mmsep_daemon.media.files import check_writable
from mmsep_protocol.console import INTERRUPTED, print_error, print_json
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, Separate
from mmsep_protocol.tables import Row

DEFAULT_OUTPUT = "mmsep-eval"
PROGRESS_S = 5


@dataclass
class Plan:
    cases: dict[int, Case] = field(default_factory=dict)  # by row
    runs: list[tuple[Trial, Separate | Generate]] = field(default_factory=list)
    refused: list[Trial] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def evaluate(rows: list[Row], args: Namespace, home: Home) -> int:
    if args.model:
        catalogue.whole(catalogue.named(args.model, catalogue.installed(home), home))
    plan = _plan(rows, args, home)
    if not plan.runs:
        faults = [trial.error for trial in plan.refused if trial.error]
        faults += [Fault(Code.UNSUPPORTED, why) for why in plan.skipped.values()]
        faults.append(Fault(Code.BAD_REQUEST, "No row has that kind of query. Leave out --kinds."))
        raise MmsepError(faults[0].code, f"Nothing can be scored. {faults[0].message}")
    output = _empty_folder(args.output)
    bench = Bench(home, output)
    done = _run(plan, bench)
    trials = sorted(done + plan.refused, key=lambda trial: trial.row)
    results = Results(
        mmsep=version("mmsep"),
        folder=str(args.folder),
        device=bench.device,
        settings={name: getattr(args, name) for name in ("seed", "steps", "guidance", "render")},
        complete=len(done) == len(plan.runs),
        skipped=plan.skipped,
        groups=summarise(trials),
        trials=trials,
    )
    (output / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    write_page(results, plan.cases, output)
    if args.av_benchmark:
        export(trials, plan.cases, output)
    _show(results, output, args.json)
    return int(any(trial.error for trial in trials)) if results.complete else INTERRUPTED


def _plan(rows: list[Row], args: Namespace, home: Home) -> Plan:
    """Checks every row before any runs, and puts the runs of one model together."""
    plan = Plan()
    for row in rows:
        try:
            case = plan.cases[row.number] = read_case(row, args.folder)
        except MmsepError as error:
            name, task, query = (row.cells[column] for column in ("id", "task", "query"))
            plan.refused.append(_failed(Trial(row.number, name, task, "unreadable", query), error))
            continue
        for kind in (kind for kind in case.kinds() if not args.kinds or kind in args.kinds):
            trial = Trial(case.row, case.id, case.task, case.mode, case.query, kind)
            try:
                request = request_for(case, kind, args)
                trial.model = catalogue.choose(request, home).info.name
                plan.runs.append((trial, msgspec.structs.replace(request, model=trial.model)))
            except MmsepError as error:
                if error.code == Code.UNSUPPORTED:
                    plan.skipped[f"{case.mode} by {kind}"] = error.message
                else:
                    plan.refused.append(_failed(trial, error))
    plan.runs.sort(key=lambda run: (run[0].model, isinstance(run[1], Generate)))
    return plan


def _run(plan: Plan, bench: Bench) -> list[Trial]:
    """After Ctrl-C, those that were finished are still reported."""
    done: list[Trial] = []
    due = time.monotonic() + PROGRESS_S
    with suppress(KeyboardInterrupt):
        for trial, request in plan.runs:
            try:
                bench.run(trial, plan.cases[trial.row], request)
            except MmsepError as error:
                _failed(trial, error)
            done.append(trial)
            if time.monotonic() > due:
                due = time.monotonic() + PROGRESS_S
                print(f"{len(done)} of {len(plan.runs)} are done.", file=sys.stderr)
    return done


def _failed(trial: Trial, error: MmsepError) -> Trial:
    trial.error = Fault(error.code, error.message)
    print_error(MmsepError(error.code, f"Row {trial.row}: {error}"), as_json=False)
    return trial


def _empty_folder(chosen: Path | None) -> Path:
    """Earlier results are neither replaced nor mixed with these."""
    usual = (Path(DEFAULT_OUTPUT + (f"-{n}" if n > 1 else "")) for n in count(1))
    folder = (chosen or next(path for path in usual if not path.exists())).expanduser().absolute()
    check_writable(folder)
    if any(folder.iterdir()):
        raise MmsepError(Code.UNWRITABLE_OUTPUT, f"{folder} is not empty. Name a new folder.")
    return folder


def _show(results: Results, output: Path, as_json: bool) -> None:
    files = {"results": str(output / "results.json"), "page": str(output / "index.html")}
    if as_json:
        print_json(
            {k: v for k, v in msgspec.structs.asdict(results).items() if k != "trials"}, **files
        )
        return
    for group in results.groups:
        print(f"{group.title}: {group.scored} scored, {group.failed} failed")
        for title, words in in_words(group.scores, group.timing).items():
            print(f"  {title:<25}{words}")
    for kind, why in results.skipped.items():
        print(f"Skipped {kind}: {why}")
    if not results.complete:
        print("The run was interrupted, so these are not all of the rows.")
    print(f"On {results.device}. See {files['page']} and {files['results']}")
