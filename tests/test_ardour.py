"""A real editor, headless, reads stems at their length and timecode. It needs Ardour installed."""

import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from helpers import noise, separate
from videos import flashing, write_video

LUA = next(filter(None, (shutil.which(f"ardour{n}-lua") for n in (9, 8, 7))), None)
CREATE = 'create_session("session", "reel", 48000):save_state("")'
READ = """
local session = load_session("session", "reel")
local channels = ARDOUR.Readable.load(session, os.getenv("STEM"))
local position = session:source_by_id(PBD.ID("9999")):natural_position()
print("READ", channels:size(), channels:at(0):readable_length(), position:samples())
"""


@pytest.mark.skipif(not LUA, reason="Ardour is not installed.")
def test_ardour_reads_a_stem_at_its_exact_length_and_timecode(tmp_path):
    sound = noise(2, 3 * 48000)
    film = write_video(tmp_path / "a.mov", flashing(), 3, timecode="10:00:00:05", audio=sound)
    stem = separate(film, start="12345smp", end=2).stems[0].path

    def run(script):
        (tmp_path / "script.lua").write_text(
            f'AudioEngine:set_backend("None (Dummy)", "", "")\n{script}'
        )
        env = {"HOME": str(tmp_path), "STEM": stem, "PATH": os.defpath}
        command = [LUA, "script.lua"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=120)

    run(CREATE)
    project = ElementTree.parse(path := tmp_path / "session" / "reel.ardour")
    source = {"name": stem, "type": "audio", "flags": "", "id": "9999", "channel": "0"}
    ElementTree.SubElement(project.find("Sources"), "Source", source)
    project.write(path)
    found = run(READ).partition("READ")[2].split()[:3]
    assert list(map(int, found)) == [2, 96000 - 12345, 36000 * 48000 + 9600 + 12345]
