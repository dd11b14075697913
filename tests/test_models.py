"""`mmsep models add`, `use` and `remove`."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

import audiosep_files
import mmaudio_files
from helpers import lines, mmsep, noise, refused, write
from mmsep_daemon.engines import catalogue
from mmsep_daemon.store.__main__ import main
from mmsep_daemon.store.candidate import ROBERTA_FIRST_MERGES
from mmsep_protocol.errors import Code
from mmsep_protocol.home import Home

SEPARATOR = catalogue.BUILTIN_WEIGHTS / "separator.safetensors"


@pytest.fixture(scope="module")
def audiosep(tmp_path_factory):
    return audiosep_files.write(tmp_path_factory.mktemp("audiosep"))


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    return mmaudio_files.write(tmp_path_factory.mktemp("flow"))


@pytest.fixture
def models(own_home, monkeypatch, capsys):
    """Runs the command in this process, which has torch loaded already."""
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
        monkeypatch.setenv(name, "1")  # as the command does, but only for this test

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["models", *map(str, args), "--json"])
        main()
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def entries():
    return catalogue.installed(Home.find())


def kept():
    return sorted(path.name.partition("-")[0] for path in Home.find().models.glob("files/*"))


def test_a_running_daemon_follows_add_use_and_remove(own_home, audiosep, tmp_path):
    source = write(tmp_path / "mix.wav", noise(1, 16000), 16000)

    def separated_by():
        (line,) = lines(mmsep("separate", source, "-q", "dog", "-o", tmp_path, "--json"))
        return line["model"]

    assert separated_by() == "builtin"
    folder = shutil.copytree(audiosep["audiosep"].parent, tmp_path / "stick")
    assert "mine: " in mmsep("models", "add", folder, "--name", "mine").stdout
    shutil.rmtree(folder)
    assert separated_by() == "mine"
    assert mmsep("models", "use", "builtin").returncode == 0
    assert separated_by() == "builtin"
    assert mmsep("models", "use", "mine").returncode == 0
    assert mmsep("models", "remove", "mine").returncode == 0
    assert separated_by() == "builtin"
    done = mmsep("models", "remove", "builtin")
    assert done.returncode == 1 and done.stderr.startswith('error: "builtin" is a part of mmsep')


def test_companions_may_come_before_or_after_their_model(models, flow):
    assert models("add", flow["vae"]) == [{"part": "vae", "path": str(flow["vae"])}]
    (line,) = models("add", flow["transformer"], "--mixture", "raw")
    assert (line["name"], line["commercial"]) == ("mmaudiosep-custom", False)
    assert line["missing"] == ["vocoder", "clip", "synchformer"]
    with refused(Code.BAD_MODEL, "lacks files: vocoder, clip, synchformer"):
        models("use", "mmaudiosep-custom")
    for part in line["missing"]:
        (line,) = models("add", flow[part])
    entry = entries()["mmaudiosep-custom"]
    assert line["missing"] == [] and entry.options == {"mixture": "raw"}
    for part, path in flow.items():
        assert entry.files[part].read_bytes() == path.read_bytes()


def test_a_trained_checkpoint_takes_the_companions_that_it_names(models, flow, tmp_path):
    models("add", flow["vae"].parent, "--name", "first", "--mixture", "raw")
    used = entries()["first"].files["vae"]
    torch.save({k: t * 2 for k, t in torch.load(flow["vae"]).items()}, tmp_path / "newer.pth")
    models("add", tmp_path / "newer.pth")
    named = {"mixture": "normalised", "companions": json.dumps({"vae": used.name[-16:]})}
    save_file(torch.load(flow["transformer"]), tmp_path / "trained.safetensors", named)
    models("add", tmp_path / "trained.safetensors", "--name", "second")
    assert entries()["second"].files["vae"] == used


def test_a_retrained_generator_becomes_a_model(models):
    (line,) = models("add", SEPARATOR.with_name("generator.safetensors"), "--name", "stage")
    assert line["tasks"] == ["generate"]
    assert "footsteps" in models("list")[0]["makes"]


def test_shared_files_go_with_their_last_user(models, flow):
    models("add", flow["vae"].parent, "--name", "raw", "--mixture", "raw")
    models("add", flow["transformer"], "--name", "other", "--mixture", "normalised")
    assert kept() == sorted(flow)
    assert models("remove", "raw") == [{"removed": "raw", "freed_bytes": 0}]
    assert entries()["other"].info.missing == ()
    models("remove", "other")
    assert kept() == [] and all(path.exists() for path in flow.values())
    with refused(Code.UNKNOWN_MODEL):
        models("remove", "other")


def test_the_mixture_form_is_never_guessed(models, flow, audiosep, tmp_path):
    with refused(Code.BAD_REQUEST, "--mixture normalised.*trains on.*--mixture raw"):
        models("add", flow["transformer"])
    with refused(Code.BAD_REQUEST, "Leave --mixture out"):
        models("add", audiosep["audiosep"], "--mixture", "raw")
    trained = tmp_path / "trained.safetensors"
    save_file(torch.load(flow["transformer"]), trained, {"mixture": "normalised"})
    with refused(Code.BAD_REQUEST, "trained on the normalised"):
        models("add", trained, "--mixture", "raw")
    assert kept() == []
    models("add", trained, "--name", "trained")
    assert entries()["trained"].options == {"mixture": "normalised"}


def test_use_leaves_the_other_task_alone(models, flow):
    models("add", flow["vae"].parent, "--name", "both", "--mixture", "raw")
    (line,) = models("add", SEPARATOR)
    assert (line["name"], line["tasks"]) == ("builtin-separator", ["separate"])
    assert line["sounds"] == list(entries()["builtin"].info.sounds)
    models("use", "both")
    models("use", "builtin-separator")
    chosen = {line["name"]: line["chosen"] for line in models("list")}
    assert chosen == {"builtin": [], "both": ["generate"], "builtin-separator": ["separate"]}
    models("remove", "both")
    models("add", flow["vae"].parent, "--name", "both", "--mixture", "raw")
    assert entries()["both"].info.chosen == ()


def test_only_a_published_file_gets_a_published_name(models, audiosep, tmp_path):
    assert models("add", audiosep["audiosep"])[0]["name"] == "audiosep-added"
    hive = shutil.copy(audiosep["audiosep"], tmp_path / "audiosep_hive.ckpt")
    (line,) = models("add", hive)
    assert (line["name"], line["licence"]) == ("audiosep-hive", "Apache-2.0")
    with refused(Code.BAD_REQUEST, "another published model"):
        models("add", SEPARATOR, "--name", "audiosep")


def test_a_model_is_never_replaced_but_can_be_repaired(models, audiosep):
    models("add", SEPARATOR, "--name", "mine")
    for name in ("mine", "MINE"):
        with refused(Code.BAD_REQUEST, 'Another model is named "mine"'):
            models("add", audiosep["audiosep"], "--name", name)
    entries()["mine"].files["separator"].write_bytes(b"damaged")
    with refused(Code.BAD_MODEL, "mmsep models add PATH --name mine"):
        models("pull", "mine")
    models("add", SEPARATOR, "--name", "mine")
    assert entries()["mine"].files["separator"].read_bytes() == SEPARATOR.read_bytes()


def test_a_companion_is_replaced_only_in_the_model_that_is_named(models, audiosep, tmp_path):
    models("add", audiosep["vocab"].parent, "--name", "mine")
    before = entries()["mine"]
    (other := tmp_path / "other.json").write_text('{"<s>": 0}')
    models("add", other)
    assert entries()["mine"] == before
    with refused(Code.BAD_REQUEST, 'No installed model named "yours" takes vocab'):
        models("add", other, "--name", "yours")
    models("add", other, "--name", "mine")
    assert entries()["mine"].files["vocab"].read_text() == other.read_text()


@pytest.mark.parametrize(
    "name", ["../up", "a/b", "a\\b", ".hidden", "", "Builtin", "x" * 65, "a\n"]
)
def test_a_name_cannot_steer_a_path(models, name):
    with refused(Code.BAD_REQUEST, "cannot be the name"):
        models("add", SEPARATOR, "--name", name)
    with refused(Code.UNKNOWN_MODEL):
        models("remove", name)


def test_tokenizer_files_saved_on_windows_are_the_same(models, audiosep, tmp_path):
    folder = shutil.copytree(audiosep["vocab"].parent, tmp_path / "stick")
    for path in (folder / "vocab.json", folder / "merges.txt"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    (folder / "._audiosep.ckpt").write_bytes(b"\0\5\x16\7")
    (folder / "README.md").write_text("Models for stage 2")
    models("add", folder, "--name", "mine")
    for part, path in entries()["mine"].files.items():
        assert path.read_bytes() == audiosep[part].read_bytes()


def test_bad_files_are_refused_with_their_cause(models, audiosep, tmp_path):
    whole, state = audiosep["audiosep"].read_bytes(), audiosep_files.tiny()
    key = "ss_model.base.after_conv.weight"
    at = whole.index(state.pop(key).numpy().tobytes())
    lacking = audiosep_files.write(tmp_path / "lacking", state)["audiosep"].read_bytes()
    for data, words in [
        (lacking, key),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:at] + b"flip" + whole[at + 4 :], "is damaged"),
        (b"", "neither a checkpoint"),
        (audiosep["vocab"].read_bytes()[:-9], "cut short"),
        ("\n".join(["#version: 0.2", *ROBERTA_FIRST_MERGES]).encode(), "at merge 6 of 50000"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        (tmp_path / "file").write_bytes(data)
        with refused(Code.BAD_MODEL, words):
            models("add", tmp_path / "file")
    (tmp_path / "empty").mkdir()
    for name in ("absent", "empty"):
        with refused(Code.FILE_NOT_FOUND):
            models("add", tmp_path / name)
    assert kept() == []


def test_a_bad_file_in_a_folder_is_reported_and_the_rest_installed(models, audiosep, tmp_path):
    folder = shutil.copytree(audiosep["vocab"].parent, tmp_path / "stick" / "nested").parent
    torch.save({"other": torch.ones(1)}, folder / "other.pt")
    with refused(Code.BAD_MODEL, r"other\.pt"):
        models("add", folder, "--name", "mine")
    assert entries()["mine"].info.missing == ()


def test_a_damaged_record_keeps_its_files_until_it_is_removed(models, audiosep):
    models("add", audiosep["vocab"].parent, "--name", "damaged")
    models("add", audiosep["audiosep"], "--name", "sound")
    (Home.find().models / "records" / "damaged.json").write_text("{")
    assert [line["name"] for line in models("list")] == ["builtin", "sound"]
    models("remove", "sound")
    assert kept() == sorted(audiosep)
    models("remove", "damaged")
    assert kept() == []
