"""`mmsep install reaper`: copies the actions into Reaper's resource folder, and lists them."""

import hashlib
import shutil
import sys
from pathlib import Path

import platformdirs

from mmsep_clients.reaper import lua
from mmsep_protocol.console import Parser, print_json, run_command
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home

FOLDER = "mmsep"
COMPANION = "mmsep_clients.reaper.companion"


def main() -> None:
    parser = Parser(prog="mmsep install", description="Put mmsep's actions into Reaper.")
    parser.add_argument("editor", choices=["reaper"])
    parser.add_argument(
        "--portable", type=Path, metavar="DIR", help="the folder that holds reaper.ini"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    folder = install(resource_folder(args.portable))
    actions = [script.stem for script in _actions()]
    if args.json:
        print_json({"folder": str(folder), "actions": actions})
    else:
        print(f"Installed in {folder}:", *actions, sep="\n  ")
        print("Start Reaper, or restart it, and find them under Actions > Show action list.")


def resource_folder(portable: Path | None) -> Path:
    usual = platformdirs.user_config_path("REAPER", False, roaming=True)
    return (portable or usual).expanduser().absolute()


def install(resources: Path) -> Path:
    """Returns the scripts' folder. It may be repeated, and keeps the user's shortcuts."""
    if not (resources / "reaper.ini").is_file():
        raise MmsepError(
            Code.FILE_NOT_FOUND,
            f"There is no reaper.ini in {resources}. Start Reaper once, or give --portable the "
            'folder that its "Options > Show REAPER resource path" opens.',
        )
    python = Path(sys.executable)
    if sys.platform == "win32":
        python = python.with_name("pythonw.exe")  # opens no console
    for path in (python, resources):
        if '"' in str(path):
            raise MmsepError(
                Code.BAD_REQUEST,
                f"Reaper cannot start a program with {path} on its command line. "
                "Take the double quote out of the folder's name.",
            )
    # Reaper has neither the terminal's PATH nor its MMSEP_HOME.
    config = {
        "python": str(python),
        "module": COMPANION,
        "home": str(Home.find().path),
        "stamp": lua.stamp(),
    }
    folder = resources / "Scripts" / FOLDER
    try:
        for script in lua.SCRIPTS.rglob("*.lua"):
            copy = folder / script.relative_to(lua.SCRIPTS)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(script, copy)
        (folder / "lib" / "config.lua").write_text(f"return {lua.literal(config)}\n", "ascii")
        _register(resources / "reaper-kb.ini")
    except OSError as error:
        raise MmsepError(
            Code.UNWRITABLE_OUTPUT,
            f"{error.filename or folder} cannot be written ({error.strerror}). "
            "Check its permissions, and run this again.",
        ) from None
    return folder


def _actions() -> list[Path]:
    return sorted(lua.SCRIPTS.glob("*.lua"))


def _register(keymap: Path) -> None:
    """Only appends: the file holds all of the user's shortcuts, in an encoding of its own."""
    with keymap.open("a+b") as file:
        file.seek(0)
        known = file.read()
        newline = b"\r\n" if b"\r\n" in known else b"\n"
        listed = [line for line in known.splitlines() if line.startswith(b"SCR ")]
        lines = [b""] if known and not known.endswith(b"\n") else []
        for name in (script.name.encode() for script in _actions()):
            path = b"%s/%s" % (FOLDER.encode(), name)
            if not any(path in line.replace(b"\\", b"/") for line in listed):
                command = hashlib.sha1(path, usedforsecurity=False).hexdigest().encode()
                lines.append(b'SCR 4 0 RS%s "Custom: %s" "%s"' % (command, name, path))
        file.write(b"".join(line + newline for line in lines))


if __name__ == "__main__":
    sys.exit(run_command(main))
