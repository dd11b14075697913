"""One job through each interface that users call. Each returns when the stems are whole."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import build_msg

from mmsep_clients import Client
from mmsep_clients.reaper import lua
from mmsep_clients.reaper.install import COMPANION
from mmsep_protocol.home import Home

MMSEP = Path(sys.executable).with_name("mmsep")


@dataclass(frozen=True)
class Work:
    seconds: float
    query: str  # empty for a split
    audio: Path | None = None  # None for Foley
    video: Path | None = None


def shell(*arguments):
    subprocess.run([MMSEP, *arguments], check=True, capture_output=True)


def command_line(work, output):
    asked = ["-q", work.query] if work.query else ["--split", "dme"]
    if work.audio:
        shell(
            "separate",
            work.audio,
            *asked,
            *["--video", work.video] * bool(work.video),
            "-o",
            output,
        )
    else:
        shell("generate", work.video, *asked, "-o", output)


def python(work, output):
    with Client() as client:
        if work.audio:
            asked = {"query": work.query} if work.query else {"split": "dme"}
            client.separate(work.audio, video=work.video, output=output, **asked).wait()
        else:
            client.generate(work.video, work.query, output=output).wait()


def reaper_companion(work, output):
    task = {
        "start": 0,
        "seconds": work.seconds,
        "audio": work.audio and str(work.audio),
        "picture": [{"path": str(work.video), "offset": 0.0}] if work.video else [],
    }
    order = {
        "stamp": lua.stamp(),
        "action": "generate" if not work.audio else "separate" if work.query else "split",
        "home": str(Home.find().path),
        "output": str(output),
        "query": work.query,
        "tasks": [task],
    }
    (job := output / "reaper.job").write_text(json.dumps(order))
    subprocess.run([sys.executable, "-m", COMPANION, job], check=True)
    assert '["path"] = "' in (status := job.with_suffix(".status").read_text()), status


@contextmanager
def osc_bridge(output):
    """Gives the function for a bridge that stays running, as it does in use."""
    command = [MMSEP, "osc", "--port", "0", "-o", output]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bridge,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.connect(("127.0.0.1", int(bridge.stderr.readline().split()[-1].rstrip("."))))
        ids = count()

        def send(verb, *arguments):
            udp.send(build_msg(f"/mmsep/{verb}", list(arguments)).dgram)

        def osc(work, _):
            name, video = next(ids), str(work.video or "-")
            if not work.query:
                send("option", name, "split", "dme")
            if work.audio:
                send("separate", name, str(work.audio), work.query or "-", 0, work.seconds, video)
            else:
                send("generate", name, video, work.query)
            while (answer := OscMessage(udp.recv(1 << 16))).address != "/mmsep/done":
                assert answer.address != "/mmsep/error", answer.params

        try:
            yield osc
        finally:
            bridge.terminate()
