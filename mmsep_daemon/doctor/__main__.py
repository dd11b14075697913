"""Prints a line of JSON for each finding, as it is made: a broken torch can end the process."""

import os
from collections.abc import Iterator

import msgspec

from mmsep_protocol.errors import MmsepError
from mmsep_protocol.findings import Finding
from mmsep_protocol.home import Home


def findings(home: Home) -> Iterator[Finding]:
    from mmsep_daemon.doctor import device, models  # here, after `main` has taken standard output

    try:
        devices = device.devices()
    except MmsepError as error:
        yield Finding("device", "fault", error.message)
        yield from models.check(home, "cpu")
    else:
        yield from map(device.check, devices)
        yield from models.check(home, str(devices[0]))


def main() -> None:
    pipe = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # for whatever a library prints
    for finding in findings(Home.find()):
        pipe.write(msgspec.json.encode(finding) + b"\n")


if __name__ == "__main__":
    main()
