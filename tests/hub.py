"""A stand-in for the Hugging Face Hub on loopback, which answers as the real one does.

A large file is redirected to storage and tagged with its SHA-256. A small one is served in place
and tagged with its Git hash.
"""

import hashlib
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Served:
    data: bytes
    tag: str
    large: bool
    break_at: int | None = None  # the byte at which the next transfer is cut
    down_after_break: bool = False  # until `Hub.down` is cleared


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # the headers of each
        self.transfers = []  # (file name, first byte)
        self.down = False
        self.ranges = True
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def serve(self, source, path):
        """Puts the file at `path` where the hub has `source`, at the pinned revision only."""
        data, at = path.read_bytes(), source.repository
        large = not source.name.endswith((".json", ".txt"))
        tag = hashlib.sha256(data) if large else hashlib.sha1(b"blob %d\0" % len(data) + data)
        prefix = "/spaces" if at.kind == "space" else ""
        served = Served(data, tag.hexdigest(), large)
        self.files[f"{prefix}/{at.name}/resolve/{at.revision}/{source.path}"] = served
        return served


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.removeprefix("/storage")
        hub.requests.append(self.headers)
        if hub.down or (file := hub.files.get(path)) is None:
            return self.answer(503 if hub.down else 404, {"Content-Length": 0})
        commit = {"X-Repo-Commit": re.search(r"/resolve/(\w+)/", path)[1]}
        if file.large and path == self.path:
            linked = {"X-Linked-ETag": f'"{file.tag}"', "X-Linked-Size": len(file.data)}
            location = {"Location": f"{hub.endpoint}/storage{path}", "Content-Length": 0}
            return self.answer(302, commit | linked | location)
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "") if hub.ranges else None
        first, size = int(asked[1]) if asked else 0, len(file.data)
        headers = {"ETag": f'"{file.tag}"', "Content-Length": size - first}
        if asked:
            headers["Content-Range"] = f"bytes {first}-{size - 1}/{size}"
        self.answer(206 if asked else 200, commit | headers)
        if self.command == "GET":
            hub.transfers.append((path.rpartition("/")[2], first))
            end, file.break_at = file.break_at, None
            hub.down = end is not None and file.down_after_break
            self.wfile.write(file.data[first:end])

    do_HEAD = do_GET

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass
