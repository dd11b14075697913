"""The built-in separator's training, on a small corpus made here."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from helpers import entry, noise, separate, stems, write
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.builtin.network import Config
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.training.mixer import Mixer
from mmsep_daemon.training.objective import validate
from mmsep_daemon.training.separator import Recipe, Trainer, train
from mmsep_daemon.training.tapes import read_clips, record_tapes, validation_groups

CPU = torch.device("cpu")
LABELS = {"man speaking": ("speech", 200), "singing": ("music", 700), "siren": ("alarm", 2500)}
SOUNDS = {"speech": ["family:speech"], "music": ["family:music"], "siren": ["siren"]}
SOUNDS["effects"] = ["family:alarm", "family:music"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    rows = ["path\tlabel\tfamily\tgroup\tsource_rate\tsplit", "never.wav\tsiren\talarm\tx\t1\ttest"]
    for label, (family, hertz) in LABELS.items():
        for group in range(10):
            tone = np.sin(2 * np.pi * (hertz + 5 * group) * np.arange(80000) / 16000)
            name = write(folder / f"{label}{group}.wav", tone, 16000).name
            rows.append(f"{name}\t{label}\t{family}\t{label}{group}\t16000\ttrain")
    (folder / "damaged.wav").write_text("not audio")
    rows.append("damaged.wav\train\tnature\tdamaged\t16000\ttrain")
    (folder / "manifest.tsv").write_text("\n".join(rows))
    return read_clips([folder])


@pytest.fixture(scope="module")
def tapes(clips):
    return record_tapes(clips)


def test_only_the_train_split_is_read_and_a_damaged_file_is_named(clips, caplog):
    assert "never.wav" not in {clip.path.name for clip in clips}
    assert len(record_tapes(clips)) == 30
    assert "damaged.wav" in caplog.text
    assert {group[:-1] for group in validation_groups(clips)} == set(LABELS)


def test_a_batch_adds_up_and_obeys_its_queries(tapes):
    torch.manual_seed(0)
    batch = Mixer(tapes, SOUNDS, CPU, augment=True, rooms=1).draw(200, 8)
    total = batch.target + batch.rest + 2 * batch.cross
    assert torch.allclose(total, batch.power[:, None], atol=1e-5 * batch.power.max())
    silent = batch.target.sum((2, 3)) == 0
    assert silent[~batch.present.gather(1, batch.wanted)].all()
    plain = ~batch.unwanted.any(-1) & batch.present.gather(1, batch.wanted)
    assert silent[plain].float().mean() < 0.05
    names = list(SOUNDS)
    excluded = (batch.wanted == names.index("effects")) & batch.unwanted[..., names.index("siren")]
    target, rest = (power[excluded][..., 60:].sum() for power in (batch.target, batch.rest))
    assert target < 0.01 * rest  # Only the sirens are above 1.4 kHz.


def test_a_small_network_learns_to_separate(tapes):
    torch.manual_seed(0)
    mixer = Mixer(tapes, SOUNDS, CPU, augment=False)
    config = Config(tuple(SOUNDS), channels=(8, 8, 16, 64), width=64, rounds=1, dropout=0)
    trainer = Trainer(mixer, config, Recipe(batch=8, frames=8, compiled=False))
    trainer.optimiser.rate.fill_(5e-3)
    for _ in range(80):
        trainer.step()
    assert validate(trainer.network.eval(), [mixer.draw(64, 8)])["dialogue-effects"] > 6


def test_a_run_resumes_and_its_weights_load_as_an_engine(clips, tmp_path):
    def run(minutes):
        recipe = Recipe(minutes, 2, 8, compiled=False, rooms=0, validation_batches=4, validations=1)
        train(clips, tmp_path, recipe, CPU)
        return [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]

    (first,) = run(0.01)
    assert run(0.01) == [first]
    assert run(first["seconds"] / 60 + 0.01)[-1]["steps"] > first["steps"]
    engine = BuiltinEngine(entry(separator=tmp_path / "separator.safetensors"), Pool(CPU))
    assert engine.network.config.sounds == tuple(known_sounds())
    assert stems(separate(write(tmp_path / "in.wav", noise(1, 9000)), engine))[0].any()


def test_training_and_the_engine_import_with_torch_alone():
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['av', 'soundfile', 'soxr', 'zmq', 'msgspec']))\n"
        "import mmsep_daemon.training.separator, mmsep_daemon.engines.builtin.engine"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
