"""Says what the daemon would do with requests, and runs none: `mmsep batch` checks a sheet with it.

Standard input is a msgpack list of headers. Standard output is a JSON list that has, for each, the
refusal's `code` and `message`, or else the `model` and the `files` and `settings` that make it.
"""

import json
import sys
from importlib.metadata import version

import msgpack

from mmsep_daemon.service.admission import admit
from mmsep_protocol import framing
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, Separate


def verdict(header: bytes, home: Home, release: str) -> dict[str, object]:
    try:
        request = framing.decode_request(header)
        assert isinstance(request, Separate | Generate)
        entry = admit(request, home)
    except MmsepError as error:
        return {"code": error.code, "message": error.message}
    return {
        "model": entry.info.name,
        "files": [str(path) for _, path in sorted(entry.files.items())],
        "settings": {**entry.options, "mmsep": release},
    }


def main() -> None:
    home, release = Home.find(sys.argv[1]), version("mmsep")
    headers = msgpack.unpackb(sys.stdin.buffer.read())
    json.dump([verdict(header, home, release) for header in headers], sys.stdout)


if __name__ == "__main__":
    main()
