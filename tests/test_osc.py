"""`mmsep osc` as a process, on loopback, with the real daemon and real senders where installed."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import build_msg

import mmaudio_files
from helpers import MMSEP, NULL, ROOT, mmsep, noise, read, wait_for, write
from mmsep_clients import Client
from mmsep_clients.osc.__main__ import build_parser
from test_osc_arguments import bundle

EXAMPLES = ROOT / "clients" / "examples"
MANUAL = (ROOT / "docs" / "osc.md").read_text("utf-8")
RATE = 8000


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@contextmanager
def bridge(folder, *options):
    command = [MMSEP, "osc", "--port", "0", *map(str, options)]
    log = folder / "bridge.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as process:
        try:
            yield int(wait_for(lambda: re.search(r"127.0.0.1 port (\d+)\.", log.read_text()))[1])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0, log.read_text()


class Sender(socket.socket):
    def __init__(self, port=None):
        super().__init__(socket.AF_INET, socket.SOCK_DGRAM)
        self.bind(("127.0.0.1", 0))
        self.settimeout(120)
        self.port = port

    def raw(self, datagram):
        self.sendto(datagram, ("127.0.0.1", self.port))

    def say(self, verb, *arguments):
        self.raw(message(verb, *arguments))

    def hear(self, *last):
        """Answers, up to one of `last`, or else to the end of a job."""
        answers = []
        while not answers or answers[-1][0] not in (last or ("done", "error")):
            answer = OscMessage(self.recv(1400))
            answers.append((answer.address.removeprefix("/mmsep/"), *answer.params))
        return answers

    def ask(self, *sent):
        self.say(*sent)
        return self.hear()


def message(verb, *arguments):
    return build_msg(f"/mmsep/{verb}", list(arguments)).dgram


def paths(answers):
    assert answers[-1][0] == "done", answers
    return [Path(answer[3]) for answer in answers if answer[0] == "stem"]


def nulls(files, source, start=0, end=None):
    wanted = read(source)[:, round(start * RATE) : end and round(end * RATE)]
    return np.abs(sum(map(read, files)) - wanted).max() < NULL


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write(tmp_path_factory.mktemp("osc") / "scene.wav", noise(1, 48 * RATE), RATE)


@pytest.fixture(scope="module")
def short(scene):
    return write(scene.with_name("café, take 1.wav"), noise(2, 2 * RATE), RATE)


@pytest.fixture(scope="module")
def port(scene):
    options = re.search(r"^mmsep osc(.*)", MANUAL, re.M)[1]
    with bridge(scene.parent, *shlex.split(options)) as port:
        yield port


@pytest.fixture
def sender(port):
    with Sender(port) as sender:
        yield sender


def test_a_request_sent_again_runs_once_and_is_answered_again(sender, port, scene, client):
    request = "separate", 7.0, str(scene), "dog", "barking", 1.1, "0:03"
    before = len(client.jobs())
    first = sender.ask(*request)
    assert first[0] == ("accepted", 7)
    assert all(type(answer[1]) is float for answer in first)
    verbs = " ".join(answer[0] for answer in first)
    assert re.fullmatch("accepted (progress )+model (warning )*stem stem done", verbs)
    ending = first[verbs.split().index("model") - 1 :]
    assert ending[0] == ("progress", 7, 1)
    assert [path.parent for path in paths(first)] == [scene.parent / "stems"] * 2
    assert paths(first)[0].name.startswith("scene.dog-barking.target")
    assert nulls(paths(first), scene, 1.1, 3)
    with Sender(port) as later:
        assert later.ask(*request) == later.ask("status", 7) == [first[0], *ending]
    for different in [(*request[:-1], 4), ("option", 7, "seed", 1)]:
        ((verb, _, code, words),) = sender.ask(*different)
        assert (verb, code, "in use" in words) == ("error", "bad_request", True)
    assert len(client.jobs()) == before + 1


def test_progress_status_and_cancel_while_it_runs(sender, long_wav, client):
    before = len(client.jobs())
    for _ in range(3):
        sender.say("separate", "long", str(long_wav), "rain")
    wait_for(lambda: 0 < sender.hear("progress")[-1][2] < 1)
    sender.say("cancel", "long", 0.0)  # a button's release
    sender.say("status")
    assert sender.hear("ready")[-1] == ("ready", 1)
    assert sender.hear("progress")[0][1] == "long"
    assert client.jobs()[-1].state == "running"
    assert sender.ask("cancel", "long", 1.0)[-1][:3] == ("error", "long", "cancelled")
    assert sender.ask("cancel", "long")[-1][2] == "cancelled"
    assert len(client.jobs()) == before + 1


def test_options_in_a_bundle_dated_next_year_reach_the_stems(sender, short):
    options = [("query2", "wind"), ("remove", 6.0), ("channels", 2.0), ("bits", 24.0)]
    sent = bundle(
        *(message("option", "b", *option) for option in options),
        message("separate", "b", short.name, "rain", 0, 99),
    )
    answers = []
    for _ in range(2):
        sender.raw(sent[:8] + b"\xff" * 8 + sent[16:])
        answers.append(sender.hear())
    assert paths(answers[0]) == paths(answers[1])
    assert "warning" in [answer[0] for answer in answers[0]]
    rain, wind, residual, mix = map(read, paths(answers[0]))
    assert np.abs(mix - residual - (rain + wind) * 10**-0.3).max() < NULL
    assert (rain + wind).any(1).tolist() == [False, True]


def test_a_bad_option_holds_its_request_back_and_none_moves_the_stems(sender, short, tmp_path):
    assert "bridge's -o" in sender.ask("option", "o", "output", str(tmp_path))[0][3]
    assert "bridge's -o" in sender.ask("separate", "o", str(short), "dog")[0][3]
    assert sender.ask("option", "u", "negative", b"blob")[0][2] == "bad_message"
    assert "could not be read" in sender.ask("separate", "u", str(short), "dog")[0][3]
    assert "--bits" in sender.ask("option", "m", "bits", 8)[0][3]
    assert "--bits" in sender.ask("separate", "m", str(short), "dog")[0][3]
    sender.say("option", "m", "bits", 24)
    answers = sender.ask("separate", "m", str(short), "../../dog")
    assert {path.parent for path in paths(answers)} == {short.parent / "stems"}
    assert not list(tmp_path.iterdir())


def test_nonsense_is_refused_or_ignored_and_the_bridge_carries_on(sender, short):
    for ignored in (b"", b"\xff" * 99, b"/mmsep/\xff\0\0\0\0", bundle() + b"\xff\xff\xff\xfc"):
        sender.raw(ignored)
    sender.raw(build_msg("/time", 1.5).dgram)
    sender.say("error", "x", "an answer", "is not answered")
    for sent, name, code in [
        (("dance", "x"), "x", "bad_message"),
        (("separate",), "", "bad_message"),
        (("separate", b"blob", "a.wav"), "", "bad_message"),
        (("separate", "x", 1.5, True), "x", "bad_message"),
        (("separate", "x", "a.wav", "dog " * 3000), "x", "over_limit"),
        (("separate", "x", "a.wav", "dog " * 300), "x", "bad_message"),
        (("separate", "x", "a.wav", "dog", "9" * 5000), "x", "bad_message"),
        (("status", 2**40), str(2**40), "unknown_job"),
        (("cancel", "\x1b[2J"), "\x1b[2J", "unknown_job"),
        (("separate", "gone", "gone.wav", "dog"), "gone", "file_not_found"),
    ]:
        assert sender.ask(*sent)[-1][:3] == ("error", name, code)
    assert nulls(paths(sender.ask("separate", "x", str(short), "dog")), short)
    assert "\x1b" not in (short.parent / "bridge.log").read_text()


def test_named_folders_and_a_reply_port(short, tmp_path):
    secret = str(write(tmp_path / "secret.wav", noise(1, RATE), RATE))
    with Sender() as ear, Sender() as mouth:
        options = "--allow", short.parent, "--reply-port", ear.getsockname()[1]
        with bridge(tmp_path, *options) as mouth.port:
            mouth.say("option", 4, "video", secret)
            for sent in [
                ("separate", 1, secret, "dog"),
                ("separate", 2, short.name, "dog", 0, 1, secret),
                ("generate", 3, secret),
                ("separate", 4, short.name, "dog"),
            ]:
                mouth.say(*sent)
                assert "outside the folders" in ear.hear()[0][3]
            mouth.say("separate", 5, short.name, "dog")
            assert nulls(paths(ear.hear()), short)


def test_a_port_in_use_is_named(port):
    done = mmsep("osc", "--port", port)
    assert (done.returncode, f"port {port}" in done.stderr) == (1, True)


def test_foley_and_a_daemon_that_is_killed(own_home, tmp_path):
    mmaudio_files.write(tmp_path / "files", separates=False)
    assert mmsep("models", "add", tmp_path / "files", "--name", "gen").returncode == 0
    with bridge(tmp_path) as port, Sender(port) as sender, Client() as client:
        for name in ("lost", "blind", "foley"):
            for option in [("model", "gen"), ("steps", 1), ("takes", 2)]:
                sender.say("option", name, *option)
        sender.say("generate", "lost", "-", "door", 0, 600)
        assert sender.hear("accepted", "error") == [("accepted", "lost")]
        os.kill(client.status().pid, signal.SIGKILL)
        assert sender.hear()[-1][:3] == ("error", "lost", "daemon_unavailable")
        assert "gone.mov does not exist" in sender.ask("generate", "blind", "gone.mov")[-1][3]
        answers = sender.ask("generate", "foley", "", "door", "slam", "0:01", 2.5)
    assert [read(path).shape for path in paths(answers)] == [(1, 72000)] * 2
    assert [answer[2] for answer in answers if answer[0] == "stem"] == ["foley"] * 2


def run(command, folder, **options):
    return subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=120, **options
    )


def printed(output):
    return re.findall(r"^(?:target|residual) (.*)", output, re.M)


def test_the_manuals_python_and_the_shipped_script(port, scene, short):
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    done = run([sys.executable, "-c", code.replace("9400", str(port))], scene.parent)
    assert nulls(printed(done.stdout), scene, 12, 47), done.stderr
    script = sys.executable, EXAMPLES / "separate.py"
    assert nulls(printed(run([*script, short.name, "dog", port], short.parent).stdout), short)
    failed = run([*script, "gone.wav", "dog", port], short.parent)
    assert (failed.returncode, failed.stderr[:14]) == (1, "file_not_found")


def test_the_manuals_network_options_are_accepted():
    commands = re.findall(r"^mmsep osc(.*)", MANUAL, re.M)
    assert [bool(build_parser().parse_args(shlex.split(c)).allow) for c in commands] == [
        False,
        True,
    ]


@needs("oscsend")
def test_liblos_oscsend(sender, port, scene):
    command = shlex.split(re.search(r"^oscsend .*", MANUAL, re.M)[0].replace("9400", str(port)))
    assert run(command, scene.parent).returncode == 0
    assert nulls(paths(sender.ask("status", command[5])), scene, 12, 47)


@needs("pd")
def test_the_pd_patch(port, scene, tmp_path):
    patch, log = tmp_path / "separate.pd", tmp_path / "pd.log"
    patch.write_text((EXAMPLES / patch.name).read_text().replace("9400", str(port)))
    click = re.search(r"msg \d+ \d+ (separate .*);", patch.read_text())[1]
    command = ["pd", "-nogui", "-nosound", "-noprefs", "-nrt", "-send", f"mmsep {click}", patch]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as pd:
        try:
            wait_for(lambda: re.search("mmsep: (done|error) job1", log.read_text()), 120)
        finally:
            pd.kill()
    assert nulls(re.findall(r"mmsep: stem job1 \w+ (.*)", log.read_text()), scene, 12, 47)


@needs("sclang")
def test_the_supercollider_script(port, short, tmp_path):
    headless = {"HOME": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"}
    headless["QTWEBENGINE_DISABLE_SANDBOX"] = "1"  # It will not start as root otherwise.
    command = "sclang", EXAMPLES / "separate.scd", short, "dog barking", port
    done = run(command, tmp_path, env=os.environ | headless, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout
    assert nulls(set(printed(done.stdout)), short)
    assert ".mix" in done.stdout
