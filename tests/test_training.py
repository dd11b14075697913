"""The built-in separator's training, on a small corpus made here."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers import entry, noise, refused, separate, stems, write
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.engine import BuiltinEngine
from mmsep_daemon.engines.builtin.following import Follower
from mmsep_daemon.engines.builtin.network import Config, Separator
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.training import follower
from mmsep_daemon.training.library import read_clips, validation_groups
from mmsep_daemon.training.mixer import Mixer
from mmsep_daemon.training.objective import Exam
from mmsep_daemon.training.separator import Recipe, Trainer, main, train
from mmsep_daemon.training.tapes import record_tapes

CPU = torch.device("cpu")
LABELS = {"man speaking": ("speech", 200), "singing": ("music", 700), "siren": ("alarm", 2500)}
SOUNDS = {"speech": ["family:speech"], "music": ["family:music"], "siren": ["siren"]}
SOUNDS["effects"] = ["family:alarm", "family:music"]
SMALL = {"channels": (8, 8, 16, 64), "width": 64, "rounds": 1, "dropout": 0}
BRIEF = "--minutes 0.01 --batch 2 --frames 8 --validation-batches 4 --validations 1 --no-compiled"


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


def test_a_manifest_as_people_save_it_lists_the_same_clips(tmp_path):
    def read(text):
        (tmp_path / "manifest.tsv").write_text(text)
        return read_clips([tmp_path])

    clean = read("path\tlabel\tfamily\tsplit\nfx/a.wav\train\tnature\ttrain\n")
    assert len(clean) == 1
    assert clean == read(
        "Our library\n\nLabel;Path;Family;Split\nRain; fx/a.wav;Nature;Train\n;;;\nx;b.wav;y;Test\n"
    )


def test_a_batch_adds_up_and_obeys_its_queries(tapes):
    torch.manual_seed(0)
    batch = Mixer(tapes, SOUNDS, CPU, augment=True, rooms=1).draw(400, 8)
    total = batch.target + batch.rest + 2 * batch.cross
    assert torch.allclose(total, batch.power[:, None], atol=1e-5 * batch.power.max())
    silent = batch.target.sum((2, 3)) == 0
    absent = ~batch.present.gather(1, batch.wanted)
    assert absent.sum() > 5
    assert silent[absent].all()
    plain = ~batch.unwanted.any(-1) & batch.present.gather(1, batch.wanted)
    assert silent[plain].float().mean() < 0.05
    names = list(SOUNDS)
    excluded = (batch.wanted == names.index("effects")) & batch.unwanted[..., names.index("siren")]
    target, rest = (power[excluded][..., 60:].sum() for power in (batch.target, batch.rest))
    assert target < 0.01 * rest  # Only the sirens are above 1.4 kHz.


def test_twins_share_a_label(tapes):
    torch.manual_seed(0)
    first, second = Mixer(tapes, SOUNDS, CPU, augment=False).twins(30, 8).sum(2).argmax(2).T
    assert (first - second).abs().max() <= 3  # The labels are 20 bands or more apart.
    assert first.max() - first.min() > 20
    assert not torch.equal(first, second)


def test_a_small_network_learns_to_separate(tapes):
    torch.manual_seed(0)
    mixer = Mixer(tapes, SOUNDS, CPU, augment=False)
    network = Separator(Config(tuple(SOUNDS), **SMALL, spots=True))
    trainer = Trainer(mixer, network, Recipe(batch=8, frames=8, compiled=False))
    trainer.optimiser.rate.fill_(5e-3)
    for _ in range(80):
        trainer.step()
    assert Exam(mixer, 1, 64, 8).score(trainer.network.eval())["dialogue-effects"] > 6
    batch = mixer.draw(32, 8)
    spotted = trainer.network.listen(batch.power).spots[..., :3].argmax(-1)
    power, loudest = batch.coarse.max(-1)
    truth = batch.member[torch.arange(32)[:, None, None], loudest][..., :3].int().argmax(-1)
    assert power[spotted == truth].sum() > 0.8 * power.sum()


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


@pytest.mark.parametrize("sighted", [False, True])
def test_a_run_of_an_earlier_format_resumes_with_its_weights_and_progress(clips, tmp_path, sighted):
    config = Config(tuple(known_sounds()), **SMALL, deep=sighted, sighted=sighted)
    best, current, average = (Separator(config) for _ in range(3))
    Checkpoint(best, 0.0).save(tmp_path / "separator.safetensors", {})
    tensors = [torch.tensor(70.0), *current.state_dict().values(), *average.state_dict().values()]
    state = {str(index): tensor for index, tensor in enumerate([*tensors, torch.zeros(9)])}
    save_file(state | {"seconds": torch.tensor(59.5)}, tmp_path / "state.safetensors")
    recipe = Recipe(1, 2, 8, 1e-9, compiled=False, rooms=0, validation_batches=4, validations=1)
    train(clips, tmp_path, recipe, CPU)
    resumed = load_file(tmp_path / "state.safetensors")
    assert resumed["0"] > 70
    for tensor in current.wanted_embedding, current.output.weight:
        assert any(t.shape == tensor.shape and t.allclose(tensor) for t in resumed.values())


def library(folder, *rows, header="path\tlabel\tfamily"):
    """A studio's own, saved by a spreadsheet: each row is a label, a family and a pitch."""
    lines = [header]
    for label, family, hertz in rows:
        write(folder / f"{hertz}.wav", np.sin(2 * np.pi * hertz * np.arange(8000) / 16000), 16000)
        lines.append(f"{hertz}.wav\t{label}\t{family}")
    (folder / "manifest.tsv").write_text("\r\n".join([*lines, "\t\t"]), "utf-8-sig")
    return [str(folder), "-o", str(folder / "run"), *BRIEF.split()]


EFFECTS_ONLY = [("Siren ", "alarm", hertz) for hertz in (2000, 2100)]
EFFECTS_ONLY += [("ray gun", "weapon", hertz) for hertz in (300, 320, 340)]


@pytest.mark.parametrize("sighted", [False, True])
def test_fine_tuning_on_a_few_effects_keeps_every_sound_and_its_gate(tmp_path, sighted):
    torch.manual_seed(0)
    network = Separator(Config(tuple(known_sounds())[::-1], **SMALL, deep=sighted, sighted=sighted))
    Checkpoint(network, -50.0).save(start := tmp_path / "start.safetensors", {})
    main([*library(tmp_path, *EFFECTS_ONLY), "--from", str(start)])
    tuned = Checkpoint.load(tmp_path / "run" / "separator.safetensors")
    assert tuned.network.config.sounds == network.config.sounds
    assert (tuned.network.config.spots, tuned.network.config.deep) == (True, sighted)
    assert tuned.absent_below == -50
    assert torch.allclose(tuned.network.wanted_embedding, network.wanted_embedding, atol=0.01)
    scores = json.loads((tmp_path / "run" / "log.jsonl").read_text())
    assert scores["steps"] > 1
    assert "effects" in scores
    assert "dialogue-music" not in scores


@pytest.mark.parametrize(
    ("rows", "more", "code", "words"),
    [
        (EFFECTS_ONLY[1:], [], "bad_request", "two labels, each with readable clips of two"),
        ([*EFFECTS_ONLY, ("zap", "sci-fi", 90)], [], "bad_request", '"sci-fi". Use one of: alarm'),
        ([("", "alarm", 90)], [], "bad_request", "Row 2 of .* needs a path, a label"),
        (EFFECTS_ONLY, ["--frames", "10"], "bad_request", "multiple of 4"),
        (EFFECTS_ONLY, ["--minutes", "0"], "bad_request", "out of range"),
        (EFFECTS_ONLY, ["--from", __file__], "bad_model", "cannot be read as"),
    ],
)
def test_what_cannot_be_trained_is_refused(tmp_path, rows, more, code, words):
    with refused(code, words):
        main([*library(tmp_path, *rows), *more])


def test_the_follower_trains_on_the_same_library_and_replaces_no_file(tmp_path):
    folder, path = library(tmp_path, *EFFECTS_ONLY)[0], tmp_path / "follower.safetensors"
    follower.main(arguments := [folder, "-o", str(path), "--steps", "1", "--pairs", "4"])
    gains = Follower.load(path).gains(torch.rand(64, 256), torch.rand(16, 3), named=False)
    assert 0 < gains.min() < gains.max() < 1
    with refused("bad_request", "must be a new file"):
        follower.main(arguments)


def test_a_folder_without_a_manifest_is_refused(tmp_path):
    with refused("bad_request", "manifest.tsv cannot be read"):
        main([str(tmp_path), "-o", str(tmp_path)])


def test_training_and_the_engine_import_without_media_libraries():
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['av', 'soundfile', 'soxr', 'zmq']))\n"
        "import mmsep_daemon.training.separator, mmsep_daemon.training.follower\n"
        "import mmsep_daemon.engines.builtin.engine"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_separator_trains_and_resumes_by_a_gpus_rules(gpu, clips, tmp_path):
    for minutes in 0.001, 0.05:
        recipe = Recipe(minutes, 2, 8, compiled=False, rooms=1, validation_batches=2, validations=1)
        with gpu:
            train(clips[:2] + clips[10:12], tmp_path, recipe, gpu.device)
    cuda = gpu.device.type == "cuda"
    assert Checkpoint.load(tmp_path / "separator.safetensors").network.config.deep == cuda
    assert bool(gpu.recordings) == cuda


def test_the_follower_trains_by_a_gpus_rules(gpu, clips, tmp_path):
    with gpu:
        brief = "--steps", "1", "--pairs", "4"
        follower.main([str(clips[0].path.parent), "-o", str(tmp_path / "out"), *brief])
    assert gpu.calls > 100
    assert Follower.load(tmp_path / "out").output.weight.isfinite().all()
