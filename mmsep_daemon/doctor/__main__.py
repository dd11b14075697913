"""Prints a line of JSON for each finding, as it is made: a broken torch can end the process."""

import os

import msgspec

from mmsep_protocol.home import Home


def main() -> None:
    findings = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # for whatever a library prints
    from mmsep_daemon.doctor import device, models

    for check in (device.check(), models.check(Home.find())):
        for finding in check:
            findings.write(msgspec.json.encode(finding) + b"\n")


if __name__ == "__main__":
    main()
