"""The Python client, against the real daemon."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import NULL, ROOT, noise, refused, stems, write
from videos import flashing, write_video


def joined(chunks):
    return np.concatenate([chunk.samples for chunk in chunks], -1)


@pytest.mark.parametrize("bits", [24, 32])
def test_streamed_chunks_equal_the_written_stems(client, tmp_path, bits):
    path = write(tmp_path / "in.wav", noise(3, 21 * 22050), 22050)
    job = client.separate(path, ["rain", "hiss"], start=0.5, keep=6, bits=bits, output=tmp_path)
    chunks = list(job.chunks())
    result = job.wait()
    assert np.array_equal(joined(chunks), stems(result))
    assert [chunk.offset for chunk in chunks[1:]] == np.cumsum(
        [c.samples.shape[-1] for c in chunks[:-1]]
    ).tolist()
    assert [stem.role for stem in chunks[0].stems] == ["target", "target", "residual", "mix"]
    assert np.array_equal(joined(client.job(job.id).chunks(1234)), stems(result)[..., 1234:])
    assert result.model == "builtin"
    assert result.device == client.status().device


def test_chunks_come_while_the_job_runs(client, long_wav):
    job = client.separate(long_wav, "rain")
    assert next(job.chunks()).offset == 0
    assert {info.job: info.state for info in client.jobs()}[job.id] == "running"
    job.cancel()
    with refused("cancelled"):
        job.wait()


def test_samples_give_what_their_file_gives(client, tmp_path):
    source = noise(2, 300_000)
    path = write(tmp_path / "in.wav", source)
    as_soundfile_gives = np.ascontiguousarray(source.T, np.float64)
    sent = client.separate(as_soundfile_gives.T, "rain", rate=np.int64(48000), start=np.float32(1))
    from_file = client.separate(path, "rain", start=1)
    found = joined(sent.chunks())
    assert np.array_equal(found, joined(from_file.chunks()))
    assert np.abs(found.sum(0) - source[:, 48000:]).max() < NULL


@pytest.mark.parametrize(
    ("samples", "options", "code", "words"),
    [
        (noise(2, 99), {}, "bad_request", "rate"),
        (noise(2, 99).T, {"rate": 8000}, "bad_request", "transpose"),
        (np.ones(99, np.int16), {"rate": 8000}, "bad_request", "int16"),
        (noise(1, 0), {"rate": 8000}, "bad_region", "no frames"),
        (noise(1, 99), {"rate": 8000, "keep": 1, "remove": 1}, "bad_request", "contradict"),
        (noise(1, 99), {"rate": 8000, "split": "dme"}, "bad_request", "split"),
        (noise(1, 99), {"rate": 8000, "model": "x"}, "unknown_model", "builtin"),
        (noise(1, 99), {"rate": 8000, "render": "resynth"}, "unsupported", "faithful"),
        (noise(1, 99), {"rate": 8000, "negative": "raining"}, "unknown_query", "both"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, samples, options, code, words):
    with refused(code, words):
        client.separate(samples, "rain", **options).wait()


def test_a_stem_that_was_changed_is_not_streamed(client, tmp_path):
    job = client.separate(noise(1, 9000), "rain", rate=8000, output=tmp_path)
    write(Path(job.wait().stems[0].path), noise(1, 20000))
    with refused("stems_gone"):
        list(job.chunks())


def test_the_documented_examples_run_without_torch(tmp_path):
    write(tmp_path / "scene.wav", noise(2, 50 * 8000), 8000)
    write_video(tmp_path / "scene.mov", flashing(1), 3)
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code += "import sys\nassert not {'torch', 'av', 'mmsep_daemon'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)
    assert len(list((tmp_path / "stems").glob("*.wav"))) == 2
