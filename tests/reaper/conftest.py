import pytest
from daw import scene
from standin import Reaper

from helpers import write
from mmsep_clients.reaper.install import install
from videos import flashing, write_video


@pytest.fixture
def resources(tmp_path):
    folder = tmp_path / "Zoë's REAPER; v7? (100%)"
    folder.mkdir()
    (folder / "reaper.ini").write_text("[REAPER]\n")
    return folder


@pytest.fixture
def reaper(request, resources, tmp_path):
    """Reaper 7 on Lua 5.4, or with `BOTH` also Reaper 6 on Lua 5.3."""
    install(resources)
    reaper = Reaper(resources, tmp_path / "Médias, reel 1", getattr(request, "param", 7))
    yield reaper
    for process in reaper.processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def stereo(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sound") / "scène 1, 'take' 2.wav", scene(2, 6))


@pytest.fixture(scope="session")
def shot(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("picture") / "shot.mov", flashing(1, 2.5), 4)
