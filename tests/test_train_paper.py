"""`mmsep train mmaudiosep` at tiny size, as a user runs it."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import mmaudio_files
from helpers import MMSEP, NULL, lines, mmsep, noise, read, refused, stems, wait_for, write
from mmsep_clients import Client
from mmsep_daemon.engines.flow.transformer import Features, Transformer
from mmsep_daemon.engines.mmaudio import vae
from mmsep_daemon.engines.mmaudio.mel import log_mel
from mmsep_daemon.engines.mmaudio.parts import Parts
from mmsep_daemon.engines.mmaudio.sampler import picture_features
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.weights import Weights
from mmsep_daemon.store.add import add
from mmsep_daemon.store.store import Store
from mmsep_daemon.training.paper import command, start
from mmsep_daemon.training.paper.learner import Loss
from mmsep_daemon.training.paper.prepared import Prepared
from mmsep_daemon.training.paper.recipe import Recipe, ema_decay
from mmsep_protocol.home import Home
from videos import flashing, see, timeline, write_video

CPU = torch.device("cpu")
MODEL = "mmaudiosep.safetensors"
RECIPE = "--steps", 20, "--batch", 3, "--rate", 0.002, "--held-out", 0.2, "--validate-every", 10
BRIEF = "--steps", 3, "--batch", 5, "--rate", 0.002, "--held-out", 0.2, "--no-mixed-precision"


def tone(hertz, seconds):
    return 0.2 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * 48000)) / 48000)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A library with damaged files in it, and an unbroken run on it."""
    folder = tmp_path_factory.mktemp("paper")
    files = mmaudio_files.write(folder / "files", separates=False)
    add(Store.create(Home(folder / "home")), folder / "files", "gen", None)
    library = folder / "my sounds"
    for name, hertz in (("hum", 100), ("whistle", 2000), ("door_slam", 500)):
        (library / name).mkdir(parents=True)
        for index in range(3):
            write(library / name / f"{index}.wav", tone(hertz * (1 + index / 9), 0.5 + index / 2))
    write_video(library / "door_slam/shot.mov", flashing(0.2), 1, audio=noise(2, 48000))
    (library / "hum/broken.wav").write_bytes(b"RIFF" + bytes(range(200)))
    os.truncate(write(library / "hum/cut.wav", tone(100, 1)), 50_000)
    write(library / "hum/nan.wav", np.full(100, np.nan))
    write(library / "hum/silent.wav", np.zeros(48000))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("MMSEP_HOME", folder / "home"), ("OMP_NUM_THREADS", 1)):
            patch.setenv(name, str(value))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        run, data = folder / "run", (library, "--seconds", 0.7)
        done = mmsep("train", "mmaudiosep", *data, "-o", run, *RECIPE, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        yield SimpleNamespace(
            files=files, library=library, data=data, run=run, prepared=run / "prepared", done=done
        )


def train(*args):
    """In this process, where a second start of torch would show nothing more."""
    command.main([*map(str, args), "--no-deterministic"])


def weights(run):
    return Weights.read(run / MODEL).tensors


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def changed(run, since):
    before = Weights.read(since).tensors
    return {key for key, tensor in weights(run).items() if not torch.equal(tensor, before[key])}


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_damaged_files_are_named_and_skipped(first):
    (result,) = lines(first.done)
    assert result["model"] == str(first.run / MODEL)
    for name, warning in zip(("broken", "cut", "nan", "silent"), result["warnings"], strict=True):
        assert warning.startswith(f"Skipped: {first.library / 'hum' / name}.wav")
        assert warning in first.done.stderr
    assert len({clip.key for clip in Prepared.open(first.prepared).index.clips}) == 10


def test_the_stored_features_are_those_that_a_job_computes(first):
    data = Prepared.open(first.prepared)
    parts = Parts("gen", first.files, Pool(CPU))
    (filmed,) = [clip for clip in data.index.clips if data.picture(clip)]
    with timeline(first.library / "door_slam/shot.mov") as strip:
        seen = [see(strip, eye, 0, 0.7) for eye in parts.eyes]
    computed = [*picture_features(parts.config, 0.7, seen), parts.text("Door slam")]
    stored = [*data.picture(filmed), data.text(*filmed.captions)]
    assert stored[1].all() and stored[3].all()
    for ours, theirs in zip(stored, computed, strict=True):
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=0.01, atol=0.01)


def test_the_loss_falls_and_is_drawn(first):
    figures = log(first.run)
    assert [line["step"] for line in figures] == list(range(21))
    before, _, after = (line["validation"] for line in figures if "validation" in line)
    assert after < 0.9 * before
    losses = [line["loss"] for line in figures[1:]]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    curves = ElementTree.parse(first.run / "loss.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [20, 3]


def test_frozen_tensors_do_not_change_and_the_others_do(first):
    before = Weights.read(first.files["transformer"]).tensors
    assert weights(first.run).keys() == before.keys()
    unused = {f"joint_blocks.1.{s}_block.attn.q_norm.weight" for s in ("clip", "text")}
    learning = {key for key in before if key.startswith(("audio_input_proj.", "joint_blocks."))}
    assert changed(first.run, first.files["transformer"]) == learning - unused
    assert weights(first.run)[start.INPUT][:, 40:].any()


def test_everything_learns_in_the_full_setup(first, tmp_path):
    source = first.files["transformer"]
    train(first.prepared, "-o", tmp_path, "--setup", "full", "--from", source, *BRIEF, "--batch", 9)
    kept = {key for key in weights(tmp_path).keys() - changed(tmp_path, source) if "q_n" not in key}
    assert kept == {"latent_mean", "latent_std", "empty_string_feat"}


def test_a_killed_run_resumes_to_the_same_weights(first, tmp_path):
    shutil.copytree(first.prepared, tmp_path / "prepared")
    (tmp_path / "prepared/prepared.json").unlink()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("prepared/*/*")}
    arguments = "train", "mmaudiosep", *first.data, "-o", tmp_path, *RECIPE, "--save-every", 4
    journal = tmp_path / "log.jsonl"
    with running(MMSEP, *arguments):
        wait_for(lambda: journal.exists() and journal.read_text().count("\n") > 6)
    saved = int(Weights.read(tmp_path / "state.safetensors").metadata["step"])
    assert 0 < saved < 20
    assert f"Training from step {saved} " in mmsep(*arguments).stderr
    assert not changed(tmp_path, first.run / MODEL)
    assert log(tmp_path) == log(first.run)
    assert kept == {path: path.stat().st_mtime_ns for path in tmp_path.glob("prepared/*/*")}


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_and_accumulation_and_checkpointing_agree_with_one(first, tmp_path):
    train(first.prepared, "-o", tmp_path / "one", *BRIEF)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = Path(sys.executable).with_name("torchrun"), "--nproc-per-node", 2, "--no-python"
    loopback = "--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port
    shutil.copytree(first.prepared / "captions", tmp_path / "two/prepared/captions")
    arguments = *first.data, "-o", tmp_path / "two", *BRIEF, "--micro-batch", 2, "--checkpointing"
    done = subprocess.run(
        list(map(str, (*torchrun, *loopback, MMSEP, "train", "mmaudiosep", *arguments))),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "in 2 x cpu" in done.stderr
    assert done.stderr.count("broken.wav") == 1
    assert log(tmp_path / "two") == [pytest.approx(f, rel=1e-4) for f in log(tmp_path / "one")]
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    before = Weights.read(first.files["transformer"]).tensors
    keys = one.keys() - {start.INPUT}
    moved = sum((one[key] - before[key]).square().sum() for key in keys)
    assert sum((one[key] - two[key]).square().sum() for key in keys) < 1e-5 * moved


def test_the_trained_file_separates_through_the_daemon(first, tmp_path):
    metadata = Weights.read(first.run / MODEL).metadata
    assert [metadata[k] for k in ("mixture", "format_version", "step")] == ["normalised", "1", "20"]
    assert json.loads(metadata["settings"]).items() >= {"setup": "partial", "batch": 3}.items()
    add(Store(Home.find().models), first.run / MODEL, "mine", None)
    audio = write(tmp_path / "mix.wav", noise(1, 9 * 48000))
    with Client() as client:
        try:
            result = client.separate(audio, "hum", model="mine", steps=2).wait()
            made = stems(result)
        finally:
            client.stop()
    assert result.model == "mine"
    assert np.abs(made[0]).max() > 1e-3
    assert np.abs(made.sum(0) - read(audio)).max() < NULL


def test_training_starts_exactly_at_mmaudio_unless_told_not_to(first):
    source = Weights.read(first.files["transformer"])
    mmaudio = Transformer.load(source, CPU, torch.float32)
    torch.manual_seed(0)
    picture = (field[None] for field in picture_features(mmaudio.config, 1, None))
    features = Features(*picture, torch.randn(1, 77, 64), torch.tensor([True]))
    (x, mixture), t = torch.randn(2, 1, 44, 40), torch.tensor([0.3])
    expected = mmaudio(x, t, mmaudio.conditions(features, 44))
    widened, reset = (start.from_checkpoint(source, Recipe(widen=w), CPU) for w in (True, False))
    velocity = widened(x, t, widened.conditions(features, 44), mixture)
    torch.testing.assert_close(velocity, expected, rtol=0, atol=1e-5)
    for key, tensor in reset.state_dict().items():
        assert torch.equal(tensor, widened.state_dict()[key]) != key.startswith("audio_input_proj")


def test_from_scratch_has_the_papers_start_and_the_datas_statistics(first, tmp_path):
    arguments = "--setup", "scratch", "--size", "tiny", *BRIEF, "--held-out", 0
    train(first.prepared, "-o", tmp_path, *arguments)
    data, trained = (
        Prepared.open(first.prepared),
        Transformer.fitting(Weights.read(tmp_path / MODEL)),
    )
    encoder = vae.Encoder.load(Weights.read(first.files["vae"]), CPU, torch.float32)
    clips = [data.samples(clip)[:31744] for clip in data.index.clips]
    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    deviation, mean = torch.std_mean(encoder(log_mel(padded[:, None]))[0], (0, 1), correction=0)
    torch.testing.assert_close(weights(tmp_path)["latent_mean"][0, 0], mean, rtol=0, atol=1e-4)
    torch.testing.assert_close(weights(tmp_path)["latent_std"][0, 0], deviation, rtol=0, atol=1e-4)
    assert torch.equal(weights(tmp_path)["empty_string_feat"], data.text("").float())

    fresh = start.from_scratch(trained.config, data.text(""), Recipe("scratch"), CPU).state_dict()
    for key, tensor in fresh.items():
        if any(name in key for name in ("adaLN", "final_layer", "pos_emb", "y_clip", "y_sync")):
            assert not tensor.any(), key
        elif key.startswith("t_embed") and key.endswith("weight"):
            assert float(tensor.std()) == pytest.approx(0.02, rel=0.05)
        elif key.endswith("weight") and tensor.dim() > 1:
            xavier, default = (6 / sum(tensor.shape)) ** 0.5, tensor[0].numel() ** -0.5
            bound = xavier if tensor.dim() == 2 else default
            assert float(tensor.abs().max()) == pytest.approx(bound, rel=0.01), key


def test_the_schedule_and_the_average_are_the_papers():
    steps = 0, 999, 1000, 240_999, 241_000, 270_999, 271_000
    rates = [1e-4 / 1001, 1e-1 / 1001, 1e-4, 1e-4, 1e-5, 1e-5, 1e-6]
    assert [Recipe().rate_at(step) for step in steps] == pytest.approx(rates)
    assert [Recipe(steps=60_000).rate_at(s) for s in (200, 48_200)] == pytest.approx([1e-4, 1e-5])
    shares = [1.0]  # of each step's weights in the average
    for step in range(2, 1001):
        shares = [share * ema_decay(step) for share in shares] + [1 - ema_decay(step)]
    assert np.cov(np.arange(1000) / 1000, aweights=shares) ** 0.5 == pytest.approx(0.05, abs=0.001)


def test_a_run_is_never_resumed_with_other_settings_or_overwritten(first, tmp_path):
    run = shutil.copytree(first.run, tmp_path / "run")
    with refused("bad_request", "batch was 3 and is now 4; seed was 0 and is now 1"):
        train(*first.data, "-o", run, *RECIPE, "--batch", 4, "--seed", 1)
    with refused("bad_request", "recordings or captions have changed"):
        (sheet := tmp_path / "two.csv").write_text(
            f"path,caption\n{first.library}/hum/0.wav,hum\n{first.library}/whistle/0.wav,whistle"
        )
        train(sheet, "--seconds", 0.7, "-o", run, *RECIPE)
    train(run / "prepared", "-o", run, *RECIPE, "--micro-batch", 1)
    assert not changed(run, first.run / MODEL)
    os.truncate(run / "state.safetensors", 1000)
    with refused("bad_request", "is damaged"):
        train(first.prepared, "-o", run, *RECIPE)
    (run / "state.safetensors").unlink()
    with refused("bad_request", "holds a trained model"):
        train(first.prepared, "-o", run, *RECIPE)
    os.truncate(next(shutil.copytree(first.prepared, tmp_path / "copy").glob("clips/*")), 1000)
    with refused("bad_request", "Copy the prepared set again"):
        train(tmp_path / "copy", "-o", tmp_path / "new", *RECIPE)


def test_running_out_of_memory_says_what_to_change(first, tmp_path, monkeypatch):
    monkeypatch.setattr(Loss, "forward", lambda *_: torch.empty(1 << 58))
    with refused("out_of_memory", "--micro-batch 2 or --checkpointing"):
        train(first.prepared, "-o", tmp_path, *BRIEF)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (("--from", "nobody"), "unknown_model", "gen"),
        (("--from", "builtin"), "bad_request", "is not MMAudio"),
        (("--from", "no/file.pth"), "file_not_found", "is not a file"),
        (("--size", "small"), "bad_request", "--setup scratch"),
        (("--rate", "nan"), "bad_request", "must be from"),
        (("--seconds", 8), "bad_request", "prepared at 0.7 s"),
    ],
)
def test_bad_options_are_refused(first, tmp_path, options, code, words):
    with refused(code, words):
        train(first.prepared, "-o", tmp_path, *options)


def test_the_loop_needs_no_media_library_and_loads_no_tower(first, tmp_path):
    absent = "av", "soundfile", "soxr", "zmq", "open_clip", "PIL", "rich"
    script = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent}))
from mmsep_daemon.engines.mmaudio.parts import Parts
del Parts.get
runpy.run_module("mmsep_daemon.training", run_name="__main__")
"""
    arguments = "mmaudiosep", first.prepared, "-o", tmp_path, "--steps", 1, "--batch", 1
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=True, timeout=300)
    assert changed(tmp_path, first.files["transformer"])


def test_a_kind_must_be_named():
    (refusal,) = lines(mmsep("train", "everything", "--json"))
    assert all(kind in refusal["error"]["message"] for kind in ("mmaudiosep", "separator", "foley"))


def test_a_run_keeps_a_gpus_rules_and_ends_as_on_the_cpu(gpu, first, tmp_path, monkeypatch):
    with gpu:
        train(*first.data, "-o", tmp_path / "there", *BRIEF)
    assert gpu.calls > 100
    monkeypatch.setattr("mmsep_daemon.training.paper.team.choose_device", lambda: CPU)
    train(*first.data, "-o", tmp_path / "here", *BRIEF)
    there, here = weights(tmp_path / "there"), weights(tmp_path / "here")
    torch.testing.assert_close(there, here, rtol=0, atol=1e-4)
