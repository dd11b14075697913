"""The generator's data and training, on made-up recordings."""

import numpy as np
import pytest
import torch

from helpers import write
from mmsep_daemon.engines.builtin.foley import checkpoint, mel
from mmsep_daemon.engines.builtin.foley.network import Config, Network
from mmsep_daemon.engines.builtin.foley.sketch import SPREAD
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS, offered
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.training.foley import main
from mmsep_daemon.training.foley.bank import Bank
from mmsep_daemon.training.foley.scenes import Planner, realise
from mmsep_daemon.training.foley.trainer import Trainer
from mmsep_daemon.training.library import read_clips

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    time = np.arange(4 * mel.RATE) / mel.RATE
    hiss = np.random.default_rng(0).normal(0, 0.1, len(time))
    write(folder / "knock.wav", hiss * (np.exp(-40 * ((time - 0.3) % 1)) + 1e-3))
    write(folder / "rain.wav", hiss)
    write(folder / "wind.wav", hiss)
    (folder / "damaged.wav").write_bytes(b"RIFF")
    (folder / "manifest.tsv").write_text(
        "path\tlabel\tfamily\tgroup\tsource_rate\tsplit\n"
        "knock.wav\tdoor knock\tfoley\ta\t48000\ttrain\n"
        "rain.wav\train\tnature\tb\t16000\ttrain\n"
        "damaged.wav\train\tnature\tc\t48000\ttrain\n"
        "wind.wav\twind\tnature\td\t48000\ttest\n"
    )
    return folder


@pytest.fixture(scope="module")
def bank(corpus):
    return Bank.of(read_clips([corpus]), 3, CPU)


def test_every_sound_is_one_that_the_lexicon_knows():
    assert set(SOUNDS) <= set(known_sounds())


def test_recordings_are_cut_into_their_events(bank):
    assert [(v.sound, v.bandwidth_hz) for v in bank.voices] == [
        ("door knock", 20000),
        ("rain", 8000),
    ]
    assert [pieces.shape for pieces in bank.pieces] == [(4, 3, 2), (1, 3, 2)]


def test_scenes_sound_exactly_where_their_curves_say(bank):
    plan = Planner(bank, 640, 0).draw(24)
    x, prompt = realise(bank, plan)
    assert x.square().mean() < 1  # The sketch is close.
    loud = (prompt.sketch + SPREAD * x).amax(2) > mel.SILENCE + 1e-3
    timed = plan.curves.any(2).any(1)
    assert 0 < timed.sum() < 24
    assert loud[~timed].all()
    assert not loud[timed][plan.curves[timed, :, 0] == 0].any()
    assert loud[plan.curves[..., 1] == 3].all()


def test_the_loss_falls(bank):
    torch.manual_seed(0)
    planner = Planner(bank, 32, 0)
    network = Network(Config(2, 2, width=64, blocks=1, channels=16))
    trainer = Trainer(network, bank, planner.draw(4), compiled=False, graph=False)
    first = float(trainer.mean_loss)
    for _ in range(60):
        trainer.step(planner.draw(4), 5e-3)
    assert trainer.mean_loss < 0.7 * first


def test_the_command_writes_weights_that_load_and_resumes(corpus, tmp_path, caplog):
    command = [
        str(corpus),
        "-o",
        str(tmp_path),
        "--minutes=0",
        "--batch=1",
        "--frames=32",
        "--width=64",
    ]
    main([*command, "--speeds=1"])
    path = tmp_path / "generator.safetensors"
    assert offered(path) == ("door knock", "rain")
    assert checkpoint.read_network(path).head.weight.any()
    assert "damaged.wav" in caplog.text
    steps = checkpoint.read_contents(path).training["steps"]
    with caplog.at_level("INFO"):
        main([*command, "--speeds=1"])
    assert f"Training from step {steps:.0f}" in caplog.text


def test_it_trains_by_a_gpus_rules(gpu, corpus, tmp_path):
    small = "--width 64 --blocks 1 --channels 8 --batch 2 --frames 32 --speeds 1 --no-compiled"
    with gpu:
        main([str(corpus), "-o", str(tmp_path), "--minutes", "0.01", *small.split()])
    assert gpu.calls > 100
    assert bool(gpu.recordings) == (gpu.device.type == "cuda")
    network = checkpoint.read_network(tmp_path / "generator.safetensors")
    assert all(weight.isfinite().all() for weight in network.parameters())
