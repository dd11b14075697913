"""`mmsep doctor`."""

from argparse import Namespace
from collections.abc import Iterator
from importlib.metadata import version

from mmsep_clients import checks
from mmsep_protocol.console import print_json
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.findings import Finding
from mmsep_protocol.home import Home


def doctor(args: Namespace) -> int:
    findings = []
    for finding in _findings(args):
        findings.append(finding)
        if not args.json:
            print(f"{finding.level:<8}{finding.check + ':':<11}{finding.message}")
    works = all(finding.level != "fault" for finding in findings)
    if args.json:
        print_json({"ok": works, "version": version("mmsep"), "findings": findings})
    else:
        print(f"mmsep {version('mmsep')} {'can separate' if works else 'has faults to mend'}.")
    return int(not works)


def _findings(args: Namespace) -> Iterator[Finding]:
    """The slowest comes last. A check that cannot look does not stop the others."""
    home = Home.find()
    for name, check in {
        "home": checks.permissions(home),
        "space": checks.space(home),
        "daemon": checks.daemon(home),
        "audio": checks.audio(),
        "reaper": checks.reaper(home, args.portable and args.portable.expanduser()),
        "models": checks.device_and_models(),
    }.items():
        try:
            yield from check
        except (OSError, MmsepError) as error:
            yield Finding(name, "warning", f"It cannot be checked: {error}")
