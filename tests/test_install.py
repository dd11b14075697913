"""`mmsep demo`, from installs outside the checkout. They borrow this environment's dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from PIL import Image

from helpers import ROOT, read
from mmsep_clients.cli.demo import si_sdr, siren

PROJECT = ["mmsep_daemon", "protocol", "clients", "pyproject.toml", "README.md", "LICENSE"]


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, own_home, route):
    (copy := tmp_path / "copy").mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    shutil.copy(ROOT / ".gitignore", copy)
    pip, offline = (sys.executable, "-m", "pip", "-q"), ("--no-deps", "--no-build-isolation")
    if route == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, copy)
        (package,) = tmp_path.glob("mmsep-*.whl")
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "All", "--no-gpg-sign")):
            run(*git, *arguments)
        package = f"git+{copy.as_uri()}"

    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv" / "bin" / "python"
    site = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(python, *pip[1:], "install", "--ignore-installed", *offline, package)
    shutil.rmtree(copy)
    assert str(site) in run(python, "-c", "import mmsep_daemon as d; print(d)", cwd=tmp_path)

    bare = os.environ | {"PATH": ""}
    line = json.loads(run(python.with_name("mmsep"), "demo", "--json", cwd=tmp_path, env=bare))
    target, scene = read(line["stems"][0]["path"]).T, read(line["scene"]).T
    measured = si_sdr(target, siren()) - si_sdr(scene, siren())
    assert line["gain_db"] == pytest.approx(measured, abs=0.01)
    assert measured > 10
    with Image.open(line["picture"]) as picture:
        assert len(picture.getcolors(1 << 20)) > 100
