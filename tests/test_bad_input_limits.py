"""Each limit of docs/limits.md, through a daemon that has little memory and processor time."""

import io
import struct
import zlib
from contextlib import closing

import numpy as np
import psutil
import pytest
from PIL import Image

from daemons import nulls, source
from helpers import ROOT, noise, refused, write
from mmsep_clients import Client, launch
from mmsep_daemon.media import bwf
from mmsep_daemon.media.source import Tags
from mmsep_daemon.service.queue import MAX_OPEN_JOBS
from mmsep_protocol import framing
from mmsep_protocol import messages as m
from sounds import RATE, encode, sweep

SPARE_BYTES, SPARE_S = 768 << 20, 20
SAMPLES = m.Samples(8000, 1, 8000)

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="Only Linux caps another process.")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """The kernel ends a process that goes over, so the same ones must be there at the end."""
    folder = tmp_path_factory.mktemp("limits")
    with Client(folder / "home") as client:
        try:
            path = source(folder)
            client.separate(path, "rain").wait()
            before = client.status()
            for process in map(psutil.Process, (before.pid, before.worker_pid)):
                memory = process.memory_info().data + SPARE_BYTES
                seconds = round(sum(process.cpu_times()[:2])) + SPARE_S
                process.rlimit(psutil.RLIMIT_DATA, (memory, memory))
                process.rlimit(psutil.RLIMIT_CPU, (seconds, seconds))
            yield client
            assert nulls(client.separate(path, "rain", output=folder).wait(), path)
            after = client.status()
            assert (after.pid, after.worker_pid) == (before.pid, before.worker_pid)
        finally:
            client.stop()


@pytest.fixture
def channel(capped):
    with closing(launch.connect(capped.home)) as channel:
        yield channel


@pytest.mark.parametrize(
    ("channels", "rate", "words"),
    [(17, 8000, "17 channels"), (1000, 8000, "1000 ch"), (1, 7999, "7999"), (1, 384000, "384000")],
)
def test_channels_and_rates(capped, tmp_path, channels, rate, words):
    with refused("over_limit", words):
        capped.separate(write(tmp_path / "in.wav", noise(channels, 99), rate), "rain").wait()


@pytest.mark.parametrize(("channels", "rate"), [(16, 8000), (1, 192000)])
def test_audio_at_the_limits_is_taken(capped, tmp_path, channels, rate):
    path = write(tmp_path / "in.wav", noise(channels, 999), rate)
    assert nulls(capped.separate(path, "rain", channels=[1], output=tmp_path).wait(), path)


def test_a_region_over_a_day_is_refused_and_a_part_of_it_is_not(capped, tmp_path):
    frames = 25 * 3600 * 8000
    with (path := tmp_path / "in.wav").open("wb") as file:  # sparse
        file.write(bwf.header(8000, 1, frames, 24, 0, Tags(), {}))
        file.truncate(file.tell() + 3 * frames)
    with refused("over_limit", "24 hours"):
        capped.separate(path, "rain").wait()
    assert capped.separate(path, "rain", start="24:59:59").wait().frames == 8000
    with refused("over_limit", "24 hours"):
        capped.generate(query="rain", duration="25:00:00").wait()


@pytest.mark.parametrize("hours", [23, 25])
def test_a_small_file_whose_sound_starts_hours_late(capped, tmp_path, hours):
    path = encode(tmp_path / "in.mkv", sweep(2, 1), "flac", fps=25, delay=hours * 3600 * RATE)
    if hours > m.MAX_HOURS:
        with refused("over_limit", "24 hours"):
            capped.separate(path, "rain").wait()
    else:
        assert capped.separate(path, "rain", start="22:59:59").wait().frames == 2 * RATE


@pytest.mark.parametrize("time", [1e300, 1.7e308, "9" * 100, "9" * 97 + "smp"])
def test_enormous_times(capped, tmp_path, time):
    for path in (source(tmp_path), encode(tmp_path / "in.mp3", sweep(2, 1), "libmp3lame")):
        with refused("bad_region"):
            capped.separate(path, "rain", start=time, handles=time).wait()
        assert capped.separate(path, "rain", end=time, handles=time).wait().start_frame == 0


def test_a_picture_that_would_fill_the_memory(capped, tmp_path):
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    data = png.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    still = tmp_path / "in.png"
    still.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with refused("over_limit", "12288 x 6912"):
        capped.separate(source(tmp_path), "rain", video=still).wait()


def test_metadata_that_is_huge_or_endless(capped, tmp_path):
    path = source(tmp_path)
    data = path.read_bytes()
    for text in (b"<SYNC_POINT>", b"<NAME>", b"<FILE_UID>", b"<TRACK_LIST><NAME>Aa</NAME>"):
        body = (text * (bwf.MAX_CHUNK_BYTES // len(text)))[: bwf.MAX_CHUNK_BYTES - 100]
        chunks = b"iXML" + struct.pack("<I", len(body)) + body + b"JUNK\0\0\0\0" * 100_000
        path.write_bytes(data + chunks)
        assert capped.separate(path, "rain").wait().frames == 8000


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        (m.Separate(SAMPLES, ("a" * 501,)), "bad_message", "500.*queries"),
        (m.Separate(SAMPLES, ("rain",), negative="a" * 501), "bad_message", "500.*negative"),
        (m.Separate(SAMPLES, tuple("abcdefghi")), "bad_message", "8.*queries"),
        (m.Separate(SAMPLES, ("rain",), start="1" * 101), "bad_message", "100.*start"),
        (m.Separate(SAMPLES, ("rain",), steps=201), "bad_message", "200.*steps"),
        (m.Separate(SAMPLES, ("rain",), guidance=31), "bad_message", "30.*guidance"),
        (m.Separate(m.File("/" * 4097), ("rain",)), "bad_message", "4096.*path"),
        (m.Separate(m.Samples(8000, 17, 1), ("rain",)), "bad_message", "16.*channels"),
        (m.Separate(m.Samples(8000, 16, 2**53), ("rain",)), "over_limit", "24 hours"),
        (m.Generate(query="rain", takes=9), "bad_message", "8.*takes"),
        (m.Generate(query="rain", hits=(1,) * 10_001), "bad_message", "10000.*hits"),
        (m.Generate(picture=(m.Segment("/" * 600),) * 2000), "over_limit", "1048576"),
    ],
)
def test_fields_of_a_request(channel, request_, code, words):
    with refused(code, words):
        channel.ask(request_, m.Accepted)


def test_samples_in_one_message(channel):
    job = channel.ask(m.Separate(m.Samples(8000, 1, 1 << 20), ("rain",)), m.Accepted).job
    samples = np.zeros(framing.chunk_frames(1) + 1, np.float32)
    with refused("bad_message"):
        channel.ask(m.Upload(job, 0), m.Ok, samples.tobytes())
    channel.ask(m.Upload(job, 0), m.Ok, samples[1:].tobytes())
    channel.ask(m.Cancel(job), m.Ok)


def test_the_depth_of_the_queue(channel):
    request = m.Separate(SAMPLES, ("rain",))
    jobs = [channel.ask(request, m.Accepted).job for _ in range(MAX_OPEN_JOBS)]
    with refused("over_limit", f"{MAX_OPEN_JOBS} jobs are waiting"):
        channel.ask(request, m.Accepted)
    channel.ask(m.Cancel(jobs[0]), m.Ok)


def test_the_page_has_the_numbers_of_the_code():
    rows = (ROOT / "docs" / "limits.md").read_text("utf-8").splitlines()
    for what, number in {
        "Channels": m.MAX_CHANNELS, "Sample rate": m.MAX_RATE, "Length": m.MAX_HOURS,
        "Queries": m.MAX_QUERIES, "Segments": m.MAX_SEGMENTS, "Hits": m.MAX_HITS,
        "Takes": m.MAX_TAKES, "Steps": m.MAX_STEPS, "Guidance": m.MAX_GUIDANCE,
        "Header": framing.MAX_HEADER_BYTES, "Unfinished jobs": MAX_OPEN_JOBS,
    }.items():  # fmt: skip
        assert f"{number:,}" in next(row for row in rows if row.startswith(f"| {what}"))
