"""The daemon's socket, spoken to with nothing but pyzmq and msgpack."""

import json
import re
import stat
import subprocess
import sys
from contextlib import contextmanager
from typing import get_args

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from helpers import NULL, ROOT, noise, read, write
from mmsep_protocol import framing, messages
from mmsep_protocol.errors import Code, MmsepError

SPECIFICATION = (ROOT / "protocol" / "README.md").read_text("utf-8")
SAMPLES = {"kind": "samples", "rate": 8000, "channels": 2, "frames": 100}


@pytest.fixture
def connection(client, shared_home):
    client.status()
    return json.loads((shared_home / "connection.json").read_text())


@contextmanager
def dealer(connection, keys="given"):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 60_000
        if keys:
            given = connection["client_public"].encode(), connection["client_secret"].encode()
            pair = given if keys == "given" else zmq.curve_keypair()
            socket.curve_publickey, socket.curve_secretkey = pair
            socket.curve_serverkey = connection["server_public"].encode()
        socket.connect(connection["endpoint"])
        yield socket


@pytest.fixture
def socket(connection):
    with dealer(connection) as socket:
        yield socket


def pack(type, **fields):
    return msgpack.packb({"v": 1, "type": type, **fields})


def receive(socket):
    header, *samples = socket.recv_multipart()
    return msgpack.unpackb(header) | {"samples": b"".join(samples)}


def ask(socket, *frames):
    socket.send_multipart(frames)
    return receive(socket)


def until(socket, type):
    replies = [receive(socket)]
    while replies[-1]["type"] not in (type, "error"):
        replies.append(receive(socket))
    return replies


def test_the_client_in_the_specification_completes_a_job(connection):
    (code,) = re.findall(r"```python\n(.*?)```", SPECIFICATION, re.DOTALL)
    assert set(re.findall(r"^import (\w+)", code, re.M)) - sys.stdlib_module_names == {
        "msgpack",
        "zmq",
    }
    assert float(subprocess.check_output([sys.executable, "-c", code], timeout=120)) < NULL


def test_the_specification_names_every_message_field_and_code():
    structs = [*get_args(messages.Request), *get_args(messages.Reply)]
    names = {kind.__struct_config__.tag for kind in structs} | set(Code)
    for kind in (*structs, messages.Result, messages.Stem, messages.JobInfo, messages.ModelInfo):
        names |= set(kind.__struct_fields__)
    assert {name for name in names if f"`{name}`" not in SPECIFICATION} == set()


def test_only_the_owner_of_the_connection_file_gets_in(connection, shared_home):
    assert connection["endpoint"].startswith("tcp://127.0.0.1:")
    for name in ("connection.json", "daemon.log", "mmsep-spool"):
        assert stat.S_IMODE((shared_home / name).stat().st_mode) & 0o077 == 0
    for keys, answered in ((None, False), ("own", False), ("given", True)):
        with dealer(connection, keys) as socket:
            socket.send(pack("status"), zmq.NOBLOCK)
            assert bool(socket.poll(10_000 if answered else 700)) == answered


@pytest.mark.parametrize(
    ("frames", "code", "words"),
    [
        ([b"\xc1"], "bad_message", "not msgpack"),
        ([b""], "bad_message", "not msgpack"),
        ([msgpack.packb([1])], "bad_message", "not a msgpack map"),
        ([msgpack.packb({"type": "status"})], "bad_message", "no version"),
        ([pack("status", v=2, id=5)], "version_mismatch", "version 2"),
        ([pack("dance", id=5)], "bad_message", "dance"),
        ([pack("status", id=5), b"more"], "bad_message", "2 frames"),
        ([pack("status", pad="x" * 2**20)], "over_limit", "1048576"),
        ([pack("separate", id=5)], "bad_message", "audio"),
        ([pack("separate", id=5, audio=SAMPLES, queries="dog")], "bad_message", "queries"),
        ([pack("separate", id=5, audio=SAMPLES, video="a.mov")], "bad_message", "video"),
        ([pack("separate", id=5, audio=SAMPLES, keep_db=float("nan"))], "bad_message", "keep_db"),
        ([pack("separate", id=5, audio=SAMPLES | {"rate": 5})], "bad_message", "rate"),
        ([pack("separate", id=5, audio=SAMPLES, queries=[" "])], "bad_request", "query"),
        (
            [pack("separate", id=5, audio={"kind": "file", "path": "a.wav"}, queries=["dog"])],
            "bad_request",
            "full path",
        ),
        ([pack("attach", id=5, job="nobody")], "unknown_job", "nobody"),
    ],
)
def test_a_malformed_message_is_named_and_the_daemon_carries_on(socket, frames, code, words):
    reply = ask(socket, *frames)
    assert (reply["type"], reply["code"]) == ("error", code)
    assert words in reply["message"]
    assert reply["id"] == (5 if b"\xa2id\x05" in frames[0] else 0)
    assert ask(socket, pack("status"))["type"] == "daemon_status"


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(list(SAMPLES)), inner)
    ),
    max_leaves=5,
)
FIELDS = st.dictionaries(st.sampled_from(messages.Separate.__struct_fields__), VALUES, max_size=3)


@given(st.binary() | FIELDS.map(lambda fields: pack("separate", **{"audio": SAMPLES, **fields})))
def test_any_header_is_decoded_or_refused(header):
    assert 0 <= framing.request_id(header) <= 2**53
    try:
        assert isinstance(framing.decode_request(header), messages.Request)
    except MmsepError as error:
        assert error.code in ("bad_message", "version_mismatch")


def test_an_upload_takes_only_whole_frames_in_order(socket):
    job = ask(socket, pack("separate", id=1, audio=SAMPLES, queries=["dog"]))["job"]
    for offset, size in ((0, 7), (5, 80), (0, 808), (0, 0)):
        assert (
            ask(socket, pack("upload", job=job, offset=offset), bytes(size))["code"]
            == "bad_message"
        )
    assert ask(socket, pack("upload", job=job, offset=0), bytes(800))["type"] == "ok"
    assert until(socket, "done")[-1]["result"]["frames"] == 100


def test_a_stream_keeps_to_its_credit_and_resumes_on_a_new_connection(connection, client, tmp_path):
    audio = {"kind": "file", "path": str(write(tmp_path / "in.wav", noise(2, 12 * 48000)))}
    with dealer(connection) as socket:
        job = ask(socket, pack("separate", audio=audio, queries=["rain"], credit=2))["job"]
        result = client.job(job).wait()  # It ends although this client reads nothing.
        replies = until(socket, "chunk") + until(socket, "chunk")
        while socket.poll(500):
            assert receive(socket)["type"] == "progress"
    assert replies[0]["type"] == "started"
    offset = replies[-1]["offset"] + replies[-1]["frames"]
    with dealer(connection) as socket:
        ask(socket, pack("attach", id=9, job=job, offset=offset, credit=16))
        replies += until(socket, "done")
        assert replies[-1]["type"] == "done"
        assert not socket.poll(300)
    chunks = [np.frombuffer(r["samples"], "<f4").reshape(2, 2, -1) for r in replies if r["samples"]]
    assert np.array_equal(np.concatenate(chunks, -1), [read(stem.path) for stem in result.stems])
