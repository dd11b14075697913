"""`mmsep models pull`: fetches the files that a model lacks, or whose copies are damaged."""

import sys
from collections.abc import Sequence

from mmsep_daemon.engines import catalogue, published
from mmsep_daemon.engines.families import FAMILIES
from mmsep_daemon.engines.published import Source
from mmsep_daemon.engines.records import Record
from mmsep_daemon.store.candidate import Candidate, Sums, bad_file, examine
from mmsep_daemon.store.hub import Download, online
from mmsep_daemon.store.store import Store, size_text, with_files
from mmsep_protocol.errors import Code, MmsepError


def pull(store: Store, name: str, ask: bool) -> list[str]:
    """Returns warnings. The record grows with each file, so an interrupted pull loses none."""
    record = _record(store, name)
    record, wanted = _take_stock(store, name, record)
    placed = [source for source in wanted if (store.downloads / source.name).is_file()]
    wanted = [source for source in wanted if source not in placed]
    warnings: list[str] = []

    def install(candidate: Candidate, source: Source) -> None:
        nonlocal record
        if candidate.digest != source.sha256 and not candidate.sums.match(source):
            warnings.append(
                f"{source.name} passed its checks, but its SHA-256 is {candidate.digest}, "
                f"where other projects list {source.sha256}."
            )
        record = with_files(record, {source.part: store.keep(candidate, True, move=True)})
        store.save(name, record)

    for source in placed:
        install(_check_placed(Sums(store.downloads / source.name), source), source)
    with online(wanted, store.downloads, name):
        downloads = [Download.find(source, store.draft(source)) for source in wanted]
    if downloads:
        _announce(store, name, record, downloads, ask)
    for index, download in enumerate(downloads):
        with online(wanted[index:], store.downloads, name):
            download.run()
        install(_check_download(download), download.source)
    store.save(name, record)
    return warnings


def _record(store: Store, name: str) -> Record:
    records = store.records()
    if record := records.get(name):
        return record
    if name in records:
        raise MmsepError(Code.BAD_MODEL, catalogue.unreadable(name))
    if model := published.MODELS.get(name):
        licence = model.source.repository.licence
        return Record(family=model.family, about=model.about, licence=licence, files={})
    if name.startswith("mmaudiosep"):
        raise MmsepError(Code.UNKNOWN_MODEL, published.UNPUBLISHED)
    raise MmsepError(
        Code.UNKNOWN_MODEL,
        f'No model named "{name}" can be pulled. Name one of: {", ".join(published.MODELS)}.',
    )


def _take_stock(store: Store, name: str, record: Record) -> tuple[Record, list[Source]]:
    """The record with the companions that are here already, and what is still to be fetched."""
    own, *companions = FAMILIES[record.family].parts
    wanted = []
    if own not in record.files or not store.holds(record.files[own]):
        was_added = own in record.files and "-published-" not in record.files[own]
        if was_added or name not in published.MODELS:
            raise MmsepError(
                Code.BAD_MODEL,
                f'The checkpoint of "{name}" is missing or damaged, and was added from a file. '
                f'Install it again with "mmsep models add PATH --name {name}".',
            )
        wanted.append(published.MODELS[name].source)
    for part in companions:
        if part in record.files and store.holds(record.files[part]):
            continue
        if shared := store.companion(part, published=True):
            record = with_files(record, {part: shared})
        else:
            wanted.append(published.COMPANIONS[part])
    return record, wanted


def _announce(
    store: Store, name: str, record: Record, downloads: Sequence[Download], ask: bool
) -> None:
    left = sum(download.size - download.done for download in downloads)
    lines = [f"{name} needs {size_text(left)} from the Hugging Face Hub:"]
    for download in downloads:
        source, size = download.source, size_text(download.size)
        origin = f"from {source.repository.name} ({source.repository.licence})"
        lines.append(f"  {size:>9}  {source.name}, {origin}")
    if not FAMILIES[record.family].commercial:
        lines.append("These licences do not allow commercial use.")
    print(*lines, sep="\n", file=sys.stderr)
    store.check_space(left)
    if ask:
        print("Download? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise MmsepError(Code.CANCELLED, "Nothing was downloaded.")


def _check_download(download: Download) -> Candidate:
    """The authors' sum decides. Without one, the hub's own for the pinned revision will do."""
    source, sums = download.source, Sums(download.draft)
    try:
        if not (sums.match(source) or (source.md5 is None and download.vouches_for(sums))):
            whose = "its authors give" if source.md5 else "the hub gives"
            raise MmsepError(
                Code.DOWNLOAD_FAILED,
                f"{source.name} arrived without the checksum that {whose}, and was deleted. "
                "Pull again; if it happens again, check any proxy or mirror (HF_ENDPOINT).",
            )
        return _examine_as(sums, source)
    except MmsepError:
        download.draft.unlink()
        raise


def _check_placed(sums: Sums, source: Source) -> Candidate:
    """A file that the user put there may be their only copy, so a refused one is left alone."""
    candidate = _examine_as(sums, source)
    if not candidate.is_from(source):
        raise bad_file(sums.path, f"does not have the checksum that its authors give, {source.md5}")
    if not sums.match(source):
        candidate.check_archive()
    return candidate


def _examine_as(sums: Sums, source: Source) -> Candidate:
    if (candidate := examine(sums)).part != source.part:
        raise bad_file(sums.path, f'holds the part "{candidate.part}", not "{source.part}"')
    return candidate
