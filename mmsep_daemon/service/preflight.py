"""Says what the daemon would do with requests, and runs none: `mmsep batch` checks a sheet with it.

Standard input is a msgpack list of headers. Standard output is a JSON list that has, for each, the
refusal's `code` and `message`, or else the `model` and the `files` and `settings` that make it.
"""

import json
import sys

import msgpack

from mmsep_daemon.engines import catalogue
from mmsep_daemon.service.admission import Admission
from mmsep_daemon.service.host import Host
from mmsep_protocol import framing
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, Separate
from mmsep_protocol.settings import Settings


class _Checks(Admission):
    """An admission's checks, made on the spot: there is no loop here to hold up, nor a job."""

    def __init__(self, host: Host, request: Separate | Generate) -> None:
        self._host = host
        self._check(request)


def verdict(header: bytes, host: Host) -> dict[str, object]:
    try:
        request = framing.decode_request(header)
        assert isinstance(request, Separate | Generate)
        _Checks(host, request)
        entry = catalogue.choose(request, host.home)
    except MmsepError as error:
        return {"code": error.code, "message": error.message}
    return {
        "model": entry.info.name,
        "files": [str(path) for _, path in sorted(entry.files.items())],
        "settings": {**entry.options, "mmsep": host.release},
    }


def main() -> None:
    host = Host(Home.find(sys.argv[1]), Settings())
    headers = msgpack.unpackb(sys.stdin.buffer.read())
    json.dump([verdict(header, host) for header in headers], sys.stdout)


if __name__ == "__main__":
    main()
