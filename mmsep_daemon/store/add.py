"""`mmsep models add`: installs copies of checkpoints and companions, from a file or a folder."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mmsep_daemon.engines import catalogue, published
from mmsep_daemon.engines.families import FAMILIES
from mmsep_daemon.engines.records import NAME, Record
from mmsep_daemon.store.candidate import Candidate, Sums, examine
from mmsep_daemon.store.store import Store, with_files
from mmsep_protocol.errors import Code, MmsepError

SUFFIXES = {".bin", ".ckpt", ".pt", ".pth", ".safetensors"}
MIXTURES = ("raw", "normalised")


@dataclass
class Added:
    models: list[str] = field(default_factory=list)  # that are new, or gained a file
    companions: dict[str, Path] = field(default_factory=dict)
    faults: list[MmsepError] = field(default_factory=list)  # of the files that were left out


def add(store: Store, path: Path, name: str | None, mixture: str | None) -> Added:
    """Everything is checked before anything is copied. A bad file does not stop a folder's rest."""
    if name is not None and (not NAME.fullmatch(name) or name.lower() == catalogue.BUILTIN):
        raise _bad_request(
            f'"{name}" cannot be the name. Use up to 64 letters, digits, dots, dashes and '
            'underscores, starting with a letter or digit, and not "builtin".'
        )
    added = Added()
    candidates = _examine_all(path, added.faults)
    checkpoints = [candidate for candidate in candidates if candidate.family]
    companions = _by_part([candidate for candidate in candidates if not candidate.family])
    if name and len(checkpoints) > 1:
        raise _bad_request(f"{path} holds several models. Add them one by one to name them.")
    if mixture and not any(candidate.family == "mmaudiosep" for candidate in checkpoints):
        raise _bad_request(f"{path} holds no MMAudioSep checkpoint. Leave --mixture out.")
    records = store.records()
    new: dict[str, Candidate] = {}
    for candidate in checkpoints:
        model, record = _plan(candidate, name, mixture, records)
        records[model], new[model] = record, candidate
    if name and not checkpoints:
        _check_takes(name, records.get(name), companions)
    store.check_space(sum(c.path.stat().st_size for c in (*new.values(), *companions.values())))

    for candidate in new.values():
        store.keep(candidate, _published_as(candidate) is not None)
    given = {
        part: store.keep(candidate, candidate.is_from(published.COMPANIONS[part]))
        for part, candidate in companions.items()
    }
    added.companions = {part: candidate.path for part, candidate in companions.items()}
    for model, found in records.items():
        if found is None:
            continue
        files = _companions_of(store, found, given, model in new or model == name)
        if model in new:
            files |= _trained_with(store, new[model], found)
        if files or model in new:
            store.save(model, with_files(found, files))
            added.models.append(model)
    return added


def _examine_all(path: Path, faults: list[MmsepError]) -> list[Candidate]:
    if not path.exists():
        raise MmsepError(Code.FILE_NOT_FOUND, f"{path} does not exist. Check the name.")
    paths = [path] if path.is_file() else sorted(_model_files(path))
    if not paths:
        raise MmsepError(
            Code.FILE_NOT_FOUND,
            f"{path} is no file, nor a folder with checkpoints ({', '.join(sorted(SUFFIXES))}), "
            "vocab.json or merges.txt in it. Name the file itself.",
        )
    candidates = {}
    for file in paths:
        try:
            candidate = examine(Sums(file))
            if not any(candidate.sums.sha256 == source.sha256 for source in published.SOURCES):
                candidate.check_archive()
            candidates[candidate.digest] = candidate
        except MmsepError as error:
            faults.append(error)
    if not candidates:
        raise joined(faults)
    return list(candidates.values())


def joined(faults: Sequence[MmsepError]) -> MmsepError:
    return MmsepError(faults[0].code, "\n".join(fault.message for fault in faults))


def _model_files(folder: Path) -> list[Path]:
    names = {source.name for source in published.SOURCES}
    return [
        path
        for path in folder.rglob("*")
        if (path.suffix.lower() in SUFFIXES or path.name.lower() in names)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def _by_part(companions: Sequence[Candidate]) -> dict[str, Candidate]:
    found: dict[str, Candidate] = {}
    for candidate in companions:
        if (first := found.setdefault(candidate.part, candidate)) is not candidate:
            raise _bad_request(
                f'{first.path} and {candidate.path} are both the part "{candidate.part}". '
                "Move one out of the folder, or add the files one by one."
            )
    return found


def _plan(
    candidate: Candidate,
    name: str | None,
    mixture: str | None,
    records: Mapping[str, Record | None],
) -> tuple[str, Record]:
    """The checkpoint's name and record. Adding the same file again only repairs its model."""
    assert candidate.family
    known = _published_as(candidate)
    family = FAMILIES[candidate.family]
    name = name or known or _default_name(candidate)
    record = Record(
        family=candidate.family,
        about=published.MODELS[known].about if known else family.about,
        licence=published.MODELS[known].source.repository.licence if known else family.licence,
        files={candidate.part: candidate.stored_name(known is not None)},
        options={"mixture": _mixture(candidate, mixture)}
        if candidate.family == "mmaudiosep"
        else {},
    )
    reserved = published.MODELS.get(name.lower())
    if reserved and (reserved.family != record.family or known not in (None, name)):
        raise _bad_request(f'"{name}" is the name of another published model. Give another --name.')
    for taken, other in records.items():
        if taken.lower() != name.lower():  # Some disks do not tell them apart.
            continue
        if other is None:
            raise MmsepError(Code.BAD_MODEL, catalogue.unreadable(taken))
        kept = other.files.get(candidate.part)  # A pull may have brought only companions so far.
        same_file = kept in (None, candidate.stored_name(True), candidate.stored_name(False))
        if not same_file or (taken, other.family, other.options) != (
            name,
            record.family,
            record.options,
        ):
            raise _bad_request(
                f'Another model is named "{taken}". Add {candidate.path} with another --name, '
                f'or first run "mmsep models remove {taken}".'
            )
        record = with_files(other, record.files)
    return name, record


def _published_as(candidate: Candidate) -> str | None:
    models = published.MODELS.items()
    return next((name for name, model in models if candidate.is_from(model.source)), None)


def _default_name(candidate: Candidate) -> str:
    """Never that of a published model, since every result names the model that made it."""
    if candidate.family == "mmaudiosep":
        return f"mmaudiosep-{candidate.size}"
    family = str(candidate.family).partition("-")[0]
    words = re.findall(r"[a-z0-9]+", candidate.path.stem.lower())
    name = "-".join(words if words[:1] == [family] else [family, *words])[:56]
    return f"{name}-added" if name in (*published.MODELS, catalogue.BUILTIN) else name


def _mixture(candidate: Candidate, given: str | None) -> str:
    stated = candidate.metadata.get("mixture")
    if stated in MIXTURES and given not in (None, stated):
        raise _bad_request(
            f"{candidate.path} says that it was trained on the {stated} mixture. "
            "Leave --mixture out."
        )
    if (form := given or stated) in MIXTURES:
        return str(form)
    raise _bad_request(
        f"{candidate.path} does not say which form of the mixture it takes. Give --mixture "
        "normalised, the form that the MMAudioSep authors' code trains on, or --mixture raw, the "
        "form that their demos and evaluation use. To compare them, add it under two names."
    )


def _check_takes(name: str, record: Record | None, companions: Mapping[str, Candidate]) -> None:
    if record is None or not companions.keys() <= set(FAMILIES[record.family].parts):
        raise _bad_request(
            f'No installed model named "{name}" takes {" and ".join(companions)}. With a '
            "companion, --name says which model is to use it. Leave it out to share the file."
        )


def _companions_of(
    store: Store, record: Record, given: Mapping[str, str], is_meant: bool
) -> dict[str, str]:
    """What a model gains. Only one that the command is about gives up a companion that it has."""
    present, files = store.present(record), {}
    for part in FAMILIES[record.family].parts[1:]:
        if part in given and (is_meant or part not in present):
            files[part] = given[part]
        elif is_meant and part not in present and (shared := store.companion(part, False)):
            files[part] = shared
    return files


def _trained_with(store: Store, candidate: Candidate, record: Record) -> dict[str, str]:
    """The installed companions that `mmsep train` names in its checkpoints."""
    with suppress(msgspec.DecodeError):
        named = msgspec.json.decode(candidate.metadata.get("companions", ""), type=dict[str, str])
        return {
            part: path.name
            for part in FAMILIES[record.family].parts[1:]
            for path in store.files.glob(f"{part}-*")
            if path.name.rpartition("-")[2] == named.get(part)
        }
    return {}


def _bad_request(message: str) -> MmsepError:
    return MmsepError(Code.BAD_REQUEST, message)
