"""Who can read what, what a path or a name can reach, and what leaves the machine.

The keys are tested in `test_protocol.py`, and checkpoints in `test_loading.py`.
"""

import ast
import os
import socket
import stat
from pathlib import Path

import psutil
import pytest

from daemons import cancel, daemon, source, under_way
from helpers import ROOT, mmsep, noise, refused, wait_for
from mmsep_protocol import messages as m


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its home was there before it, and is open to all, as is whatever it makes by default."""
    folder, umask = tmp_path_factory.mktemp("daemon"), os.umask(0)
    (folder / "home").mkdir(0o755)
    try:
        with daemon(folder) as client:
            client.status()
            os.umask(umask)
            yield client
    finally:
        os.umask(umask)


@pytest.mark.skipif(psutil.WINDOWS, reason="There, the folder's ACL decides.")
def test_all_that_the_daemon_keeps_is_its_owners_alone(client, tmp_path):
    client.separate(source(tmp_path, "floods"), "rain").wait()
    wait_for((client.home.path / "daemon.log.1").exists)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in client.home.path.iterdir()}
    assert {"connection.json", "daemon.log", "mmsep-spool", "mmsep-jobs"} <= set(modes)
    assert {name for name, mode in modes.items() if mode & 0o077} == set()


def test_the_daemon_and_its_workers_have_no_socket_off_loopback(client, long_wav):
    job, status = under_way(client, long_wav), client.status()
    service = psutil.Process(status.pid)
    ends = [end for found in service.net_connections() for end in (found.laddr, found.raddr) if end]
    assert {end.ip for end in ends} == {"127.0.0.1"}
    assert [child.net_connections() for child in service.children()] == [[], []]
    cancel(job)


@pytest.mark.parametrize(
    "script",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {url}\n",
        None,
    ],
)
def test_no_path_fetches_a_url(client, tmp_path, script):
    with socket.create_server(("127.0.0.1", 0)) as server:
        path = url = f"http://127.0.0.1:{server.getsockname()[1]}/in.wav"
        if script:
            (path := tmp_path / "in.m3u8").write_text(script.format(url=url))
        with refused("unreadable_audio" if script else "file_not_found"):
            client.separate(path, "rain").wait()
        with refused("unreadable_picture" if script else "file_not_found"):
            client.separate(source(tmp_path), "rain", video=path).wait()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("../../up", "_.._up."),
        ("/abs", "_abs."),
        ("C:\\a", "C__a."),
        ("nul", "_nul."),
        ("COM1 .x", "_COM1 .x."),
        ("a\n\u202evaw", "a__vaw."),
    ],
)
def test_a_name_cannot_steer_a_stem_out_of_its_folder(client, tmp_path, name, start):
    job = client._start(m.Separate(m.Samples(8000, 1, 99, name), ("rain",), output=str(tmp_path)))
    client._connected().ask(m.Upload(job.id, 0), m.Ok, noise(1, 99).tobytes())
    assert Path(job.wait().stems[0].path) == tmp_path / f"{start}rain.target.wav"


def test_users_text_cannot_forge_a_line_of_the_log_or_of_the_list(client, tmp_path):
    with refused("internal"):
        client.separate(source(tmp_path, "garbles"), "rain\n\x1b").wait()
    log = client.home.log_file.read_text()
    assert "\n    2030-01-01 service forged \\x1b[2J" in log
    assert mmsep("jobs").stdout.endswith("garbles.wav: rain\\n\\x1b\n")


def test_nothing_unpickles_and_only_the_store_can_download():
    found = set()
    for folder in ("mmsep_daemon", "clients", "protocol"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                text = (
                    ast.unparse(node)
                    if isinstance(node, ast.Call | ast.Import | ast.ImportFrom)
                    else ""
                )
                if isinstance(node, ast.Call):
                    called = ast.unparse(node.func)
                    unsafe = called == "torch.load" and "weights_only=True" not in text
                    unsafe |= called.startswith(("pickle.", "marshal.", "shelve."))
                    unsafe |= called.endswith(("_pyobj", "_object", "_object_list"))
                    if unsafe or "allow_pickle=True" in text:
                        found.add((path.name, called))
                elif text and path.parent.name != "store":
                    module = text.split()[1]
                    if module.startswith(("huggingface_hub", "http", "urllib.request", "requests")):
                        found.add((path.name, module))
    assert found == set()
