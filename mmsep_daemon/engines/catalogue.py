"""The models that are installed, and which of them takes a request.

It is read afresh each time, so that a running daemon follows `mmsep models`. Reading it does not
import the models, nor torch.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from safetensors import SafetensorError

from mmsep_daemon.engines import published
from mmsep_daemon.engines.builtin.foley.sounds import offered
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.families import FAMILIES, HONOURED, Family, Wish, wishes
from mmsep_daemon.engines.records import Shelf
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, ModelInfo, Separate

BUILTIN = "builtin"
BUILTIN_WEIGHTS = Path(__file__).parent / "builtin" / "weights"


@dataclass(frozen=True)
class Entry:
    info: ModelInfo
    engines: Mapping[str, str]  # for each task, "module:class"
    files: Mapping[str, Path]  # by part
    options: Mapping[str, str] = field(default_factory=dict)
    stamps: tuple[tuple[int, int], ...] = ()  # so that a replaced file makes another entry


def installed(home: Home) -> dict[str, Entry]:
    """By name, `builtin` first. A model whose record is damaged is left out."""
    shelf = Shelf(home.models)
    choices = shelf.choices()
    models = {BUILTIN: _entry(BUILTIN, *_builtin(), {}, choices)}
    for name, record in shelf.records().items():
        if record and name != BUILTIN:
            family = replace(FAMILIES[record.family], about=record.about, licence=record.licence)
            with suppress(OSError):  # it is being removed
                models[name] = _entry(name, family, shelf.present(record), record.options, choices)
    return models


def choose(request: Separate | Generate, home: Home) -> Entry:
    """The model that the request names, else the chosen or best one that can honour all of it."""
    task, asked = type(request).__name__.lower(), wishes(request)
    models = installed(home)
    if request.model:
        candidates = [named(request.model, models, home)]
    else:
        candidates = _defaults(task, models, isinstance(request, Separate) and bool(request.split))
    for entry in candidates:
        if _can(entry.engines, task, asked):
            return whole(entry)
    raise _refusal(candidates[0] if candidates else models[BUILTIN], task, asked, models)


def named(name: str, models: Mapping[str, Entry], home: Home) -> Entry:
    if name not in models:
        raise unknown(name, models, home)
    return models[name]


def unknown(name: str, models: Mapping[str, Entry], home: Home) -> MmsepError:
    if name in Shelf(home.models).records():
        return MmsepError(Code.BAD_MODEL, unreadable(name))
    advice = f"Use one of: {', '.join(models)}."
    if name in published.MODELS:
        advice += f' Or get it with "mmsep models pull {name}".'
    elif name.startswith("mmaudiosep"):
        advice += f" {published.UNPUBLISHED}"
    return MmsepError(Code.UNKNOWN_MODEL, f'No model named "{name}" is installed. {advice}')


def whole(entry: Entry) -> Entry:
    if entry.info.missing:
        raise MmsepError(Code.BAD_MODEL, incomplete(entry.info))
    return entry


def incomplete(info: ModelInfo) -> str:
    return (
        f'"{info.name}" lacks files: {", ".join(info.missing)}. Get them with '
        f'"mmsep models pull {info.name}", or from a folder with "mmsep models add PATH".'
    )


def unreadable(name: str) -> str:
    return (
        f'The record of "{name}" is damaged, or is from a later mmsep. Run '
        f'"mmsep models remove {name}", then pull or add the model again.'
    )


def _builtin() -> tuple[Family, dict[str, Path]]:
    """An install that has lost one of the two files still does the other's task."""
    files, engines = {}, dict[str, str]()
    for part in ("separator", "generator"):
        if (path := BUILTIN_WEIGHTS / f"{part}.safetensors").is_file():
            files[part] = path
            engines |= FAMILIES[f"builtin-{part}"].engines
    about = "The small model that ships with mmsep"
    return Family(about, "CC-BY-SA-4.0", tuple(files), engines), files


def _entry(
    name: str,
    family: Family,
    files: Mapping[str, Path],
    options: Mapping[str, str],
    choices: Mapping[str, str],
) -> Entry:
    info = ModelInfo(
        name=name,
        about=family.about,
        licence=family.licence,
        tasks=tuple(family.engines),
        sounds=tuple(sorted(known_sounds())) if "separator" in family.parts else (),
        makes=_offered(files["generator"]) if "generator" in files else (),
        commercial=family.commercial,
        chosen=tuple(task for task in family.engines if choices.get(task) == name),
        missing=tuple(part for part in family.parts if part not in files),
    )
    stamps = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files.values()))
    return Entry(info, family.engines, files, options, stamps)


def _offered(path: Path) -> tuple[str, ...]:
    with suppress(SafetensorError):  # A job that needs the damaged file says so.
        return offered(path)
    return ()


def _defaults(task: str, models: Mapping[str, Entry], split: bool) -> list[Entry]:
    """The models that may do a task without being named, the first choice first."""

    def rank(entry: Entry) -> tuple[bool, ...]:
        name = entry.info.name
        return (
            task in entry.info.chosen,
            split and name == BUILTIN,  # it was trained on the three classes of a split
            "audiosep" in entry.files,
            name == BUILTIN or name in published.MODELS,
        )

    allowed = [
        entry
        for entry in models.values()
        if task in entry.info.chosen
        or (task in entry.engines and entry.info.commercial and not entry.info.missing)
    ]
    return sorted(allowed, key=rank, reverse=True)


def _can(engines: Mapping[str, str], task: str, asked: list[Wish]) -> bool:
    return task in engines and HONOURED[engines[task]].issuperset(asked)


def _refusal(entry: Entry, task: str, asked: list[Wish], models: Mapping[str, Entry]) -> MmsepError:
    if task in entry.engines:
        unmet = [wish for wish in asked if wish not in HONOURED[entry.engines[task]]]
        fault = ", nor ".join(wish.asks for wish in unmet)
        remedy = f" To stay with it, {' and '.join(wish.without for wish in unmet)}."
    else:
        fault, remedy = task, ""
    return MmsepError(
        Code.UNSUPPORTED,
        f'"{entry.info.name}" cannot {fault}.{remedy} {_able(task, asked, models)}',
    )


def _able(task: str, asked: list[Wish], models: Mapping[str, Entry]) -> str:
    """Names a model that can honour the request, and says how to come by it."""
    for name, entry in sorted(models.items(), key=lambda item: len(item[1].info.missing)):
        if _can(entry.engines, task, asked):
            terms = "" if entry.info.commercial else ", for non-commercial work"
            lack = f" {incomplete(entry.info)}" if entry.info.missing else ""
            return f'"{name}" can{terms}: name it as the model.{lack}'
    for name, model in published.MODELS.items():
        if _can((family := FAMILIES[model.family]).engines, task, asked):
            terms = "" if family.commercial else ", for non-commercial work"
            return f'"{name}" can{terms}: run "mmsep models pull {name}", and name it as the model.'
    if _can(FAMILIES["mmaudiosep"].engines, task, asked):
        return f'An "mmaudiosep" model can. {published.UNPUBLISHED}'
    return "No model can do all of this in one job."
