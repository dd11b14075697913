"""Finds the recordings that a user means, and their captions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mmsep_daemon.training.paper.manifest import (
    TRAINING,
    Recording,
    Warn,
    manifest_rows,
    read_manifest,
    tidy,
)
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.tables import read_lines

MEDIA = frozenset(
    ".aac .ac3 .aif .aifc .aiff .ape .avi .bwf .caf .dv .flac .flv .m2ts .m4a .m4v .mka .mkv .mov "  # noqa: SIM905
    ".mp2 .mp3 .mp4 .mpeg .mpg .mts .mxf .oga .ogg .ogv .opus .rf64 .ts .w64 .wav .webm .wma .wmv "
    ".wv".split()
)
SHEETS = (".csv", ".tsv")
MANIFESTS = ("manifest", "metadata")
WITHHELD = ("test", "val", "valid", "validation", "dev", "eval", "evaluation")


def find_recordings(sources: Sequence[Path], warn: Warn) -> list[Recording]:
    """In an order that no disk decides. One that is listed twice has both captions."""
    found: dict[Path, Recording] = {}
    for source in sources:
        listed: list[Recording] = []
        if source.is_dir():
            listed += _in_folder(source, "", set(), warn)
        elif source.suffix.lower() not in MEDIA:
            listed += read_manifest(source, warn)
        if not listed:
            raise MmsepError(
                Code.BAD_REQUEST,
                f"{source} gives nothing to train on. Name a folder of audio or video files, "
                "or a CSV or TSV manifest of them.",
            )
        for recording in listed:
            path = recording.path.absolute()
            first = found.get(path, recording)
            captions = tuple(dict.fromkeys(first.captions + recording.captions))
            found[path] = replace(first, path=path, captions=captions)
    return list(found.values())


def _in_folder(folder: Path, label: str, seen: set[Path], warn: Warn) -> Iterator[Recording]:
    if folder.resolve() in seen:  # A link may lead back up.
        return
    seen.add(folder.resolve())
    try:
        entries = sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    except OSError as error:
        warn(f"Skipped: {folder} cannot be opened ({error.strerror}).")
        return
    if manifest := _manifest_among(entries):
        yield from read_manifest(manifest, warn)
        return
    is_split = any(path.name.lower() in TRAINING and path.is_dir() for path in entries)
    is_split &= any(path.name.lower() in WITHHELD and path.is_dir() for path in entries)
    sidecars = {path.stem: path for path in entries if path.suffix.lower() == ".txt"}
    for path in entries:
        name = path.name.lower()
        if path.is_dir():
            if not (is_split and name in WITHHELD):
                inner = label if is_split and name in TRAINING else path.name.replace("_", " ")
                yield from _in_folder(path, inner, seen, warn)
        elif path.suffix.lower() in MEDIA:
            sidecar = sidecars.get(path.name) or sidecars.get(path.stem)
            try:
                caption = tidy(_read_caption(sidecar) if sidecar else label)
            except MmsepError as error:
                warn(f"Skipped: {path}, for its caption. {error}")
                continue
            yield Recording(path, (caption,) if caption else ())


def _read_caption(sidecar: Path) -> str:
    if "\N{REPLACEMENT CHARACTER}" in (text := "".join(read_lines(sidecar))):
        raise MmsepError(Code.BAD_REQUEST, f"{sidecar.name} is not UTF-8. Save it as that.")
    return text


def _manifest_among(entries: Sequence[Path]) -> Path | None:
    """The sheet that is named as one or, failing that, laid out as one."""
    sheets = [path for path in entries if path.suffix.lower() in SHEETS]
    manifests = [path for path in sheets if path.stem.lower() in MANIFESTS] or [
        path for path in sheets if manifest_rows(path) is not None
    ]
    if len(manifests) > 1:
        raise MmsepError(
            Code.BAD_REQUEST,
            f"{manifests[0]} and {manifests[1].name} are both manifests. Name the one to train on.",
        )
    return next(iter(manifests), None)
