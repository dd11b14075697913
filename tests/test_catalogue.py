"""Which model takes a request. The catalogue opens no weights, so these files hold none."""

import pkgutil
import subprocess
import sys

import pytest

from helpers import refused
from mmsep_daemon.engines import catalogue, published
from mmsep_daemon.engines.families import FAMILIES, HONOURED
from mmsep_daemon.engines.records import Record
from mmsep_daemon.store.store import Store
from mmsep_protocol.errors import Code
from mmsep_protocol.home import Home
from mmsep_protocol.messages import File, Generate, Segment, Separate

PICTURE = (Segment("/shot.mov"),)


@pytest.fixture
def home(tmp_path, monkeypatch):
    for part in ("separator", "generator"):
        (tmp_path / f"{part}.safetensors").touch()
    monkeypatch.setattr(catalogue, "BUILTIN_WEIGHTS", tmp_path)
    return Home(tmp_path / "home")


def install(home, name, family, without=()):
    store = Store.create(home)
    files = {part: f"{part}-{'0' * 16}" for part in FAMILIES[family].parts if part not in without}
    for file in files.values():
        (store.files / file).touch()
    store.save(name, Record(family=family, about="", licence="", files=files))
    return store


def use(home, **models):
    with Store.create(home).choosing() as choices:
        choices.update(models)


def separation(queries=("dog",), **options):
    return Separate(File("/mix.wav"), queries, **options)


def chosen(request, home):
    return catalogue.choose(request, home).info.name


@pytest.mark.parametrize(
    ("request_", "model"),
    [
        (separation(), "audiosep"),
        (separation(model="audiosep-hive"), "audiosep-hive"),
        (separation(negative="rain"), "builtin"),
        (separation(picture=PICTURE), "builtin"),
        (separation((), picture=PICTURE), "builtin"),
        (separation((), split="dme"), "builtin"),
        (separation((), split="dme", model="audiosep"), "audiosep"),
        (separation(model="mmaudiosep-small", render="resynth", steps=4), "mmaudiosep-small"),
        (Generate(query="steps", picture=PICTURE, hits=(1.0,), steps=4, guidance=2), "builtin"),
        (Generate(picture=PICTURE, model="mmaudio-small"), "mmaudio-small"),
    ],
)
def test_the_best_commercial_model_that_can_is_the_default(home, request_, model):
    for name in ("audiosep", "audiosep-hive", "mmaudio-small"):
        install(home, name, published.MODELS[name].family)
    install(home, "mmaudiosep-small", "mmaudiosep")
    install(home, "a-retrained", "builtin-separator")
    install(home, "a-foley", "builtin-generator")
    assert chosen(request_, home) == model


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (separation(model="audiosep", negative="rain"), 'negative prompt.*"builtin" can:'),
        (separation(model="audiosep", picture=PICTURE), 'use a picture.*"builtin" can:'),
        (separation(steps=4, guidance=0.0), "steps.*nor take a guidance.*not published"),
        (separation(render="resynth"), '"resynth".*"faithful".*"mmaudiosep" model can'),
        (Generate(query="rain", model="audiosep"), '"audiosep" cannot generate. "builtin" can'),
        (Generate(picture=PICTURE), "what a picture shows.*mmsep models pull mmaudio-large-v2"),
        (Generate(picture=PICTURE, hits=()), "No model can"),
    ],
)
def test_no_part_of_a_request_is_dropped(home, request_, words):
    install(home, "audiosep", "audiosep")
    with refused(Code.UNSUPPORTED, words):
        catalogue.choose(request_, home)


def test_a_non_commercial_model_runs_only_when_named_or_chosen(home):
    install(home, "mmaudio-small", "mmaudio")
    with refused(Code.UNSUPPORTED, '"mmaudio-small" can, for non-commercial work'):
        catalogue.choose(Generate(picture=PICTURE), home)
    use(home, generate="mmaudio-small")
    assert chosen(Generate(picture=PICTURE), home) == "mmaudio-small"
    assert chosen(Generate(query="steps", hits=(1.0,)), home) == "builtin"
    assert chosen(separation(), home) == "builtin"


def test_a_model_that_lacks_files_is_no_default_and_says_so_when_asked_for(home):
    install(home, "audiosep", "audiosep", without=["merges"])
    assert chosen(separation(), home) == "builtin"
    with refused(Code.BAD_MODEL, 'lacks files: merges.*"mmsep models pull audiosep"'):
        catalogue.choose(separation(model="audiosep"), home)
    use(home, separate="audiosep")
    with refused(Code.BAD_MODEL, "lacks files"):
        catalogue.choose(separation(), home)


def test_an_unknown_model_is_told_from_one_that_can_be_pulled(home):
    for name, words in [
        ("../x", "Use one of: builtin.$"),
        ("audiosep", "mmsep models pull audiosep"),
        ("mmaudiosep-large", "not published"),
    ]:
        with refused(Code.UNKNOWN_MODEL, words):
            catalogue.choose(separation(model=name), home)


def test_builtin_still_separates_without_its_generator(home):
    (catalogue.BUILTIN_WEIGHTS / "generator.safetensors").unlink()
    assert catalogue.installed(home)["builtin"].info.tasks == ("separate",)
    with refused(Code.UNSUPPORTED, "cannot generate.*pull mmaudio"):
        catalogue.choose(Generate(query="rain"), home)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: b"\xff" + text[:20],
        lambda text: text.replace(b'"format":1', b'"format":2'),
        lambda text: text.replace(b'"family":"audiosep"', b'"family":"other"'),
        lambda text: text.replace(b"vocab-", b"../vocab-"),
    ],
)
def test_a_damaged_record_stops_only_its_own_model(home, damage):
    store = install(home, "audiosep", "audiosep")
    use(home, separate="audiosep")
    for path in (store.record_file("audiosep"), store.choices_file):
        path.write_bytes(damage(path.read_bytes()))
    assert chosen(separation(), home) == "builtin"
    with refused(Code.BAD_MODEL, "mmsep models remove audiosep"):
        catalogue.choose(separation(model="audiosep"), home)


def test_an_entry_changes_with_its_files(home):
    install(home, "audiosep", "audiosep")
    before = catalogue.choose(separation(), home)
    assert catalogue.choose(separation(), home) == before
    before.files["vocab"].write_text("other")
    assert catalogue.choose(separation(), home) != before


@pytest.mark.parametrize("engine", HONOURED)
def test_every_engine_exists(engine):
    assert hasattr(pkgutil.resolve_name(engine), "open")


def test_listing_loads_neither_torch_nor_the_hub():
    command = [sys.executable, "-X", "importtime", "-m", "mmsep_daemon.store", "list"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported and not imported & {"torch", "huggingface_hub"}
    assert "dog barking" in " ".join(done.stdout.split()) and "audiosep-hive" in done.stdout
