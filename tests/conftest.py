import os
import signal

import pytest
from hypothesis import settings

from mmsep_clients import Client

# A run in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    """One daemon serves every test that does not harm it. No test sees the user's own."""
    home = tmp_path_factory.mktemp("home")
    os.environ["MMSEP_HOME"] = str(home)
    yield home
    Client(home).stop()


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("MMSEP_HOME", str(home))
    yield home
    Client(home).stop()


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture(scope="session")
def long_wav(tmp_path_factory):
    """Long enough to be still running when a test acts on its job, and small on disk."""
    from helpers import noise, write

    path = tmp_path_factory.mktemp("long") / "long.wav"
    return write(path, noise(1, 30 * 60 * 8000), 8000, "PCM_16")


@pytest.fixture(params=["cuda", "mps"])
def gpu(request, monkeypatch):
    """A pretended one, for use inside `with gpu`."""
    from pretend_gpu import PretendGpu

    return PretendGpu(request.param).stand_in(monkeypatch)
