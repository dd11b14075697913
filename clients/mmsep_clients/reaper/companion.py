"""The process that an action starts, since Reaper's Lua has no sockets and must not wait.

Its one argument is a job file. It reports in a status file beside that, and cancels when the job
file is removed.
"""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import msgspec

from mmsep_clients.reaper import lua
from mmsep_clients.reaper.order import Order, Outcome, Status
from mmsep_clients.reaper.runner import Runner, discard
from mmsep_protocol.errors import Code, MmsepError

BEAT_S = 0.2


class Stamped(msgspec.Struct):
    stamp: str


def main(job_file: Path) -> None:
    status = Status()
    try:
        status.outcomes = _run(job_file, status)
    except MmsepError as error:
        status.error = error.message
    except Exception as error:  # It has no terminal, so this is the only way to be heard.
        status.error = f'The companion failed ({error!r}). Run "mmsep doctor".'
    if job_file.exists():
        _report(job_file, status)
    else:
        job_file.with_suffix(".status").unlink(missing_ok=True)
        discard(status.outcomes or [])


def _run(job_file: Path, status: Status) -> list[Outcome]:
    text = job_file.read_bytes()
    if msgspec.json.decode(text, type=Stamped).stamp != lua.stamp():
        raise MmsepError(
            Code.VERSION_MISMATCH,
            'These actions are from another version of mmsep. Run "mmsep install reaper" again.',
        )
    runner = Runner(msgspec.json.decode(text, type=Order), status)
    with ThreadPoolExecutor(1) as pool:
        outcomes = pool.submit(runner.run)
        while not wait([outcomes], BEAT_S).done:
            if job_file.exists():
                _report(job_file, status)
            else:
                with suppress(MmsepError):  # The job, or the daemon, has just ended.
                    runner.cancel()
        return outcomes.result()


def _report(job_file: Path, status: Status) -> None:
    """In place, since Windows cannot replace a file that is being read. Half a table is no Lua."""
    status.beat += 1
    job_file.with_suffix(".status").write_text(lua.literal(status), "ascii")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
