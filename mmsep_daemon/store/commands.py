"""What each action of `mmsep models` does and prints."""

import sys
import textwrap
from argparse import Namespace
from collections.abc import Sequence

from mmsep_daemon.engines import catalogue, published
from mmsep_daemon.engines.families import FAMILIES
from mmsep_daemon.store.add import add, joined
from mmsep_daemon.store.store import Store, delete, size_text
from mmsep_protocol.console import print_json
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import ModelInfo


def list_models(args: Namespace, home: Home) -> None:
    models = catalogue.installed(home)
    for entry in models.values():
        _show(entry.info, args.json)
    _warn([catalogue.unreadable(n) for n, kept in Store(home.models).records().items() if not kept])
    offers = {name: model for name, model in published.MODELS.items() if name not in models}
    if offers and not args.json:
        print('\nNot installed. "mmsep models pull NAME" gets one, with the files that it shares:')
        for name, model in offers.items():
            size = size_text(sum(source.size for source in model.sources))
            print(f"  {name}: {model.about} ({model.source.repository.licence}, {size})")


def pull_model(args: Namespace, home: Home) -> None:
    from mmsep_daemon.store.pull import pull  # The hub's library is slow to import.

    warnings = []
    if args.name != catalogue.BUILTIN:
        store = Store.create(home)
        ask = not args.yes and sys.stdin.isatty() and sys.stderr.isatty()
        with store.locked():
            warnings = pull(store, args.name, ask)
    if not args.json:
        _warn(warnings)
    _show(catalogue.installed(home)[args.name].info, args.json, warnings=warnings)


def add_files(args: Namespace, home: Home) -> None:
    store = Store.create(home)
    with store.locked():
        added = add(store, args.path, args.name, args.mixture)
        models = catalogue.installed(home)
    for name in added.models:
        _show(models[name].info, args.json)
    for part, path in added.companions.items() if not added.models else ():
        if args.json:
            print_json({"part": part, "path": str(path)})
        else:
            print(f'{path} is kept as the part "{part}", for a model that is added later.')
    if added.faults:
        raise joined(added.faults)


def use_model(args: Namespace, home: Home) -> None:
    entry = catalogue.whole(catalogue.named(args.name, catalogue.installed(home), home))
    with Store.create(home).choosing() as choices:
        choices.update(dict.fromkeys(entry.info.tasks, args.name))
    _show(catalogue.installed(home)[args.name].info, args.json)


def remove_model(args: Namespace, home: Home) -> None:
    if (name := args.name) == catalogue.BUILTIN:
        raise MmsepError(
            Code.BAD_REQUEST,
            '"builtin" is a part of mmsep and cannot be removed. To make another model the '
            'default, run "mmsep models use NAME".',
        )
    store = Store.create(home)
    with store.locked():
        if (freed := _remove(store, name)) is None:
            raise catalogue.unknown(name, catalogue.installed(home), home)
    if args.json:
        print_json({"removed": name, "freed_bytes": freed})
    else:
        print(f"Removed {name}, which freed {size_text(freed)}.")


def _remove(store: Store, name: str) -> int | None:
    """The bytes freed, or None if there is nothing of that name, not even the start of a pull."""
    records, model = store.records(), published.MODELS.get(name)
    if name not in records and model is None:
        return None
    store.record_file(name).unlink(missing_ok=True)
    with store.choosing() as choices:
        for task in [task for task in choices if choices[task] == name]:
            del choices[task]
    known = records.get(name) or model
    families = [FAMILIES[known.family]] if known else FAMILIES.values()
    parts = {part for family in families for part in family.parts}
    sources = model.sources if model else [s for p, s in published.COMPANIONS.items() if p in parts]
    freed = store.sweep(parts) + delete([d for s in sources if (d := store.draft(s)).exists()])
    return freed if freed or name in records else None


def _show(info: ModelInfo, as_json: bool, **more: object) -> None:
    if as_json:
        print_json(info, **more)
        return
    print(f"{info.name}: {info.about} ({info.licence})")
    notes = [f"It can {' and '.join(info.tasks)}."]
    if info.chosen:
        notes.append(f"It is chosen to {' and '.join(info.chosen)}.")
    if not info.commercial:
        notes.append("It is for non-commercial work, so it runs only when it is named or chosen.")
    if info.sounds:
        notes.append(f"It knows: {', '.join(info.sounds)}.")
    if info.makes:
        notes.append(f"It makes: {', '.join(info.makes)}.")
    print(textwrap.indent(textwrap.fill(" ".join(notes), 96, break_on_hyphens=False), "  "))
    if info.missing:
        print(f"  {catalogue.incomplete(info)}")


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
