"""Ways to bring real faults on a test's own daemon and files.

`sow` has the daemon's processes import this module as they start, which plants the faults that no
file can cause on demand. Each is set off by the name of a job's source.
"""

import ctypes
import mmap
import os
import signal
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil


def sow(folder, monkeypatch):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("import mishaps; mishaps.plant()")
    paths = [folder / "site", Path(__file__).parent, os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))


def plant():
    if "mmsep_daemon.worker" not in sys.orig_argv:
        return
    from mmsep_daemon.media import audio

    open_audio = audio.open_audio

    def open_with_fault(path):
        path.with_suffix(".opened").touch()
        FAULTS.get(path.stem, lambda: None)()
        source = open_audio(path)
        if path.stem == "decodes":
            source.prepare = _decode_for_ever
        elif path.stem == "paced":
            source.read = partial(_read_when_let, path, source.read)
        return source

    audio.open_audio = open_with_fault


def _decode_for_ever(start, end, check):
    while True:
        check()
        time.sleep(0.01)


def _read_when_let(path, read, *arguments):
    """One window for each time that the test makes the `.go` file."""
    path.with_suffix(".waiting").touch()
    while not path.with_suffix(".go").exists():
        time.sleep(0.01)
    path.with_suffix(".go").unlink()
    return read(*arguments)


def _block():
    """In native code that holds the interpreter's lock, as a decoder may."""
    ctypes.PyDLL(None).sleep(600)


def _compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def _load_slowly():
    held = []
    for _ in range(35):
        held.append(mmap.mmap(-1, 1 << 20))
        held[-1].write(bytes(1 << 20))
        time.sleep(0.2)


def _spoil_the_device():
    import torch

    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: device-side assert triggered")

    torch.ones = fail
    fail()


def _raise(error):
    raise error


def _die_between_names(service_too, hard_links=True):
    link, rename = os.link, os.rename

    def then_die(give_name):
        def give(*paths):
            give_name(*paths)
            if service_too:
                os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

        return give

    os.link = then_die(link) if hard_links else lambda *_: _raise(OSError("as on exFAT"))
    os.rename = then_die(rename)


FAULTS = {
    "blocks": _block,
    "spins": lambda: _compute(600),
    "computes": lambda: _compute(3.5),
    "loads": _load_slowly,
    "spoils": _spoil_the_device,
    "exhausts": lambda: bytearray(1 << 60),
    "garbles": lambda: _raise(ValueError("a\n2030-01-01 service forged \x1b[2J")),
    "floods": lambda: print(*["x" * 1023] * 3000, "the end", sep="\n", flush=True),
    "half-renames": lambda: _die_between_names(service_too=False, hard_links=False),
    "half-links": lambda: _die_between_names(service_too=True),
}


@contextmanager
def stalled(path):
    """Whoever opens the file waits in the kernel, as on a lost share. Linux only."""
    import fcntl

    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


@contextmanager
def frozen(*pids):
    processes = [psutil.Process(pid) for pid in pids]
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            if not gone(process):
                process.resume()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
