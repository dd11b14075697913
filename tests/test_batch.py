"""Cue sheets, and `mmsep batch`."""

import numpy as np
import pytest

from helpers import NULL, lines, mmsep, noise, read, refused, write
from mmsep_clients.cues import read_cues
from mmsep_protocol.times import parse_time

CLEAN = 'audio,query,start,end\na.wav,"rain, wind",1.5,3\ncafé.wav,dog,,\n'


def meaning(sheet, text):
    sheet.write_bytes(text.encode())
    return [
        (cue.audio, cue.query, cue.start and parse_time(cue.start), cue.end, cue.fault)
        for cue in read_cues(sheet)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "audio\tquery\tstart\tend\na.wav\train, wind\t1.5\t3\ncafé.wav\tdog\n",
        "\ufeffAudio;QUERY;Start;End\r\na.wav;rain, wind;1,5;3\r\ncafé.wav;dog;;\r\n",
        "Reel 1, effects\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        'end, notes, query, audio, start\r3, x, "rain, wind", a.wav , 1.5\r, y, dog, café.wav,',
        "sep=;\naudio;query;start;end;mode;;\na.wav;rain, wind;1.5;3;Separate;;\ncafé.wav;dog\n",
    ],
)
def test_a_sheet_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert meaning(tmp_path / "cues.csv", text) == meaning(tmp_path / "cues.csv", CLEAN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a.wav,dog\n", "no header"),
        (b"audio,query\n", "no cues"),
        (b"audio,query,Query\na.wav,dog,cat\n", "two columns"),
        (CLEAN.encode("cp1252"), "UTF-8"),
    ],
)
def test_a_sheet_that_cannot_be_read_says_why(tmp_path, data, words):
    (tmp_path / "cues.csv").write_bytes(data)
    with refused("bad_request", words):
        read_cues(tmp_path / "cues.csv")


def test_each_cue_gets_one_line_in_order_and_a_bad_one_stops_no_other(tmp_path):
    (tmp_path / "reel").mkdir()
    source = noise(1, 40000)
    write(tmp_path / "reel" / "a.wav", source, 8000)
    (tmp_path / "reel" / "cues.csv").write_text(
        "audio,query,negative,start,end,video\n"
        "a.wav,rain,wind,1,2,\n"
        "missing.wav,rain,,,,\n"
        "\n"
        "a.wav,xqzzy,,,,\n"
        "a.wav,rain,,,,a.mov\n"
        "a.wav,rain,,1,5,2,5\n"
        "a.wav,rain,,3,,\n"
    )
    done = mmsep("batch", "reel/cues.csv", "-o", "stems", "--json", cwd=tmp_path)
    first, *failed, last = lines(done)
    assert done.returncode == 1
    assert [(line["row"], line["error"]["code"]) for line in failed] == [
        (3, "file_not_found"), (5, "unknown_query"), (6, "unsupported"), (7, "bad_request"),
    ]  # fmt: skip
    for line, expected in ((first, source[:, 8000:16000]), (last, source[:, 24000:])):
        assert np.abs(sum(read(stem["path"]) for stem in line["stems"]) - expected).max() < NULL
    assert len(list((tmp_path / "stems").iterdir())) == 4
