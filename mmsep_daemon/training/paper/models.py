"""Finds the checkpoint that a run starts from and its companions, among the installed models."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mmsep_daemon.engines import catalogue
from mmsep_daemon.engines.flow.transformer import Config, Transformer
from mmsep_daemon.engines.mmaudio.synchformer import PREFIX
from mmsep_daemon.engines.records import Shelf
from mmsep_daemon.engines.weights import Weights
from mmsep_daemon.training.paper.prepared import Towers
from mmsep_daemon.training.paper.recipe import SIZES
from mmsep_daemon.training.paper.run import Origin
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home

TOWERS = ("clip", "synchformer")
GET_ONE = 'Run "mmsep models pull mmaudio-small", or "mmsep models add PATH".'


class Files(dict[str, Path]):
    """By part. Asking for one that is not installed tells the user how to get it."""

    def __missing__(self, part: str) -> Path:
        raise MmsepError(
            Code.BAD_MODEL, f'Training needs MMAudio\'s "{part}", which is not installed. {GET_ONE}'
        )


def find_files(start: str | None, scratch: bool, home: Home) -> Files:
    """A model has its own companions. A file takes those that `mmsep models add` would give it."""
    models = catalogue.installed(home)
    files = Files()
    for part in ("vae", *TOWERS):
        if found := list(Shelf(home.models).files.glob(f"{part}-*")):
            files[part] = max(found, key=lambda p: ("-published-" in p.name, p.stat().st_mtime))
    if start is None:
        if scratch:
            return files
        start = _only_generator(models)
    if start not in models and Path(start).is_file():
        files["transformer"] = Path(start)
    elif start not in models and ("/" in start or Path(start).exists()):
        raise MmsepError(Code.FILE_NOT_FOUND, f"{start} is not a file. Check the name.")
    elif "transformer" in (entry := catalogue.named(start, models, home)).files:
        files.update(entry.files)
    else:
        catalogue.whole(entry)
        raise MmsepError(Code.BAD_REQUEST, f'"{start}" is not MMAudio or MMAudioSep. {GET_ONE}')
    return files


def towers_of(files: Files) -> Towers:
    clip, sync = (Weights.read(files[part]) for part in TOWERS)
    return Towers(
        clip=clip.size("visual.proj", 1),
        sync=sync.size(PREFIX + "cls_token", -1),
        text=clip.size("ln_final.weight"),
        files={part: _digest(files[part]) for part in TOWERS},
    )


def origin_of(files: Files, towers: Towers, scratch: bool, size: str | None) -> Origin:
    """From scratch, a checkpoint gives only its shape, and a size replaces that."""
    for part in TOWERS:
        if part in files and _digest(files[part]) != towers.files[part]:
            raise MmsepError(
                Code.BAD_REQUEST,
                f'The set was prepared with another "{part}" than this model has. Prepare it '
                "again from the recordings, or start --from the model that it was prepared with.",
            )
    latent = Weights.read(files["vae"]).size("decoder.conv_in.weight", 1)
    widths = {"latent": latent, "clip": towers.clip, "sync": towers.sync, "text": towers.text}
    digests = {"vae": _digest(files["vae"])}
    if size or "transformer" not in files:
        config = Config(*SIZES[size or "small"], separates=True, **widths)  # type: ignore[arg-type]
        return Origin(config, None, files["vae"], digests)
    path = files["transformer"]
    config = replace(Transformer.fitting(Weights.read(path)).config, separates=True)
    for name, width in widths.items():
        if getattr(config, name) != width:
            raise MmsepError(
                Code.BAD_MODEL,
                f"{path} takes {name} features {getattr(config, name)} wide, and the installed "
                f'companions give {width}. Add it with its own through "mmsep models add".',
            )
    if scratch:
        return Origin(config, None, files["vae"], digests)
    with path.open("rb") as file:
        digests["transformer"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return Origin(config, path, files["vae"], digests)


def _digest(installed: Path) -> str:
    """The start of its SHA-256, with which its name ends."""
    return installed.name.rpartition("-")[2]


def _only_generator(models: Mapping[str, catalogue.Entry]) -> str:
    names = [
        name
        for name, entry in models.items()
        if "transformer" in entry.files and "separate" not in entry.engines
    ]
    if len(names) == 1:
        return names[0]
    advice = f"Give --from and one of: {', '.join(names)}." if names else GET_ONE
    raise MmsepError(
        Code.BAD_REQUEST,
        f"Training starts from MMAudio, and {len(names) or 'none'} of its models are installed. "
        + advice,
    )
