"""The commands that look after the daemon. Asking about it does not start it."""

from argparse import Namespace
from contextlib import suppress

from msgspec.structs import asdict

from mmsep_clients.client import Client
from mmsep_clients.launch import SERVICE, hand_over
from mmsep_protocol.console import print_json
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.records import left_behind
from mmsep_protocol.text import printable

NOT_RUNNING = "The daemon is not running."


def serve(args: Namespace) -> int:
    return hand_over(SERVICE)


def status(args: Namespace) -> None:
    with Client() as client:
        found = client.status() if client.running() else None
    if args.json:
        print_json({"up": found is not None}, **(asdict(found) if found else {}))
    elif found is None:
        print(f"{NOT_RUNNING} The first command that needs it starts it.")
    else:
        print(f"mmsep {found.version} is running as process {found.pid}, in {client.home.path}")
        devices = ", ".join(worker.device or "starting" for worker in found.workers)
        print(f"device: {devices or found.device or 'none in use'}")
        print(f"models: {', '.join(found.loaded) or 'none loaded'}")
        print(f"jobs:   {found.running} running, {found.waiting} waiting")


def jobs(args: Namespace) -> None:
    with Client() as client:
        found = client.jobs() if client.running() else [r.info for r in left_behind(client.home)]
    for job in found:
        if args.json:
            print_json(job)
        else:
            asked = ", ".join(job.queries) or job.task
            state = "cut off" if job.code == Code.DAEMON_UNAVAILABLE else job.state
            about = printable(f"{job.audio or job.task}: {asked}")
            print(f"{job.job}  {state:<9} {job.fraction:>4.0%}  {about}")
    if not found and not args.json:
        print("There are no jobs.")


def cancel(args: Namespace) -> None:
    with Client() as client:
        if not client.running():
            raise MmsepError(
                Code.UNKNOWN_JOB, f'{NOT_RUNNING} There is no job "{args.job}" to cancel.'
            )
        job = client.job(args.job)
        job.cancel()
        with suppress(MmsepError):
            job.wait()
        state = next((info.state for info in client.jobs() if info.job == job.id), "cancelled")
    if args.json:
        print_json({"job": job.id, "state": state})
    else:
        print(f"Job {job.id} {'is cancelled' if state == 'cancelled' else f'had ended: {state}'}.")


def stop(args: Namespace) -> None:
    with Client() as client:
        stopped = client.stop()
    if args.json:
        print_json({"stopped": stopped})
    else:
        print("The daemon has stopped." if stopped else NOT_RUNNING)
