"""Cue sheets and label files, as people save them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import refused
from mmsep_clients.cues import BadCue, Defaults, read_cues
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Generate
from mmsep_protocol.times import parse_time

CLEAN = 'audio,query,start,end\na.wav,"rain, wind",1.5,3\ncafé.wav,dog,,\n'
REUSING_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(folder, text, encoding="utf-8", name="cues.csv", **defaults):
    (folder / name).write_bytes(text.encode(encoding))
    return read_cues(folder / name, Defaults(**defaults))


def meaning(cues):
    return [
        (r.audio.path, r.queries, r.start and parse_time(r.start), r.end and parse_time(r.end))
        for r in (cue.request for cue in cues)
    ]


def faults(cues):
    return {cue.row: cue.error.message for cue in cues if isinstance(cue, BadCue)}


@pytest.mark.parametrize(
    "text",
    [
        "audio\tquery\tstart\tend\na.wav\train, wind\t1.5\t3\ncafé.wav\tdog\n",
        "\ufeffAudio;QUERY;Start;End\r\na.wav;rain, wind;1,5;3\r\ncafé.wav;dog;;\r\n",
        "Reel 1, effects\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        '"Reel 1\n' + CLEAN,
        'end, notes, query, audio, start\r3, x, "rain, wind" , a.wav , 1.5\r, y, dog, café.wav,',
        "sep=;\naudio;query;start;end;mode;;\na.wav;rain, wind;1.5;3;Separate;;\ncafé.wav;dog\n",
        'audio,query,start,end,notes\na.wav,"rain,\nwind",1.5,3,"one\n""two"""\ncafé.wav,dog',
        CLEAN.replace("café", "audio,query,start,end\ncafé"),
    ],
)
def test_a_sheet_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert meaning(read(tmp_path, text)) == meaning(read(tmp_path, CLEAN))


def test_utf_16_is_refused_with_the_way_to_save_it(tmp_path):
    with refused("bad_request", "CSV UTF-8"):
        read(tmp_path, CLEAN, "utf-16")


def test_another_code_page_fails_only_the_rows_that_it_touches(tmp_path):
    cues = read(tmp_path, "audio,query,notes\na.wav,dog,naïve\na.wav,café,\n", "cp1252")
    assert list(faults(cues)) == [3]
    assert "UTF-8" in faults(cues)[3]


def test_a_path_copied_on_windows(tmp_path):
    (tmp_path / "reel 1").mkdir()
    (tmp_path / "reel 1" / "a.wav").touch()
    (cue,) = read(tmp_path, 'audio,query\n"""reel 1\\a.wav""",dog\n')
    assert cue.request.audio.path == str(tmp_path / "reel 1" / "a.wav")


def test_a_bad_row_is_named_and_hides_no_other(tmp_path):
    cues = read(
        tmp_path,
        "audio,query,start,end,mode,notes\n"
        'a.wav,dog,,,,"never closed\n'
        "a.wav,dog,1,5,2,5,,x\n"
        ",dog\n"
        "a.wav,dog,3,2\n"
        "a.wav,dog,soon\n"
        "a.wav,dog,,,remix\n"
        "a.wav,dog,,,generate\n"
        'a.wav,"dog"\n',
    )
    words = ["quote", "more cells", "no audio", "reversed", "not a time", "not a mode", "no audio"]
    assert [cue.row for cue in cues] == list(range(2, 10))
    assert all(word in fault for word, fault in zip(words, faults(cues).values(), strict=True))


def test_video_and_mode(tmp_path):
    text = "audio,query,video,mode\na.wav,,v.mov,\n,steps,v.mov,Generate\na.wav,rain,v.mov,generate"
    by_picture, foley, with_audio = read(tmp_path, text)
    assert (by_picture.request.queries, foley.request.query) == ((), "steps")
    assert by_picture.request.picture == foley.request.picture
    assert foley.request.picture[0].path == str(tmp_path / "v.mov")
    assert (bool(foley.warnings), bool(with_audio.warnings)) == (False, True)


def test_audacity_labels(tmp_path):
    text = '1,500000\t3,000000\t"rain", wind\r\n\\\t100.0\t900.0\r\n4.0\t4.0\tdog\r\nnonsense\r\n'
    with refused("bad_request", "no recordings.*--audio"):
        read(tmp_path, text, name="take.txt")
    (tmp_path / "take.WAV").touch()
    cues = read(tmp_path, text, name="take.txt")
    assert meaning(cues[:1]) == [(str(tmp_path / "take.WAV"), ('"rain", wind',), 1.5, 3)]
    assert "single point" in faults(cues)[3]
    assert "not a label" in faults(cues)[4]
    (tmp_path / "take.flac").touch()
    with refused("bad_request", "2 recordings"):
        read(tmp_path, text, name="take.txt")
    assert read(tmp_path, text, audio=tmp_path / "b.wav")[0].request.audio.path.endswith("b.wav")
    assert isinstance(read(tmp_path, text, mode="generate")[0].request, Generate)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        ("a.wav,dog\n", "no header"),
        ("audio,query\n", "no cues"),
        ("audio,query,Query\na.wav,dog,cat\n", "two columns"),
        ("PK\x03\x04\0", "workbook"),
        ("RIFF\0\0", "not UTF-8 text"),
    ],
)
def test_a_sheet_that_cannot_be_read_says_why(tmp_path, text, words):
    with refused("bad_request", words):
        read(tmp_path, text)


WORDS = st.text("ab é犬,;\"'\t\n", min_size=1).filter(str.strip)
CUES = st.lists(
    st.tuples(st.from_regex(r"\A[a-z][a-z,; é]{0,5}\.wav\Z"), WORDS, st.integers(0, 9999), WORDS),
    min_size=1,
    max_size=5,
)


@REUSING_FOLDER
@given(
    CUES,
    st.permutations(range(4)),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(".,"),
    st.integers(0, 2),
)
def test_any_way_of_saving_gives_the_same_cues_and_the_spreadsheets_row_numbers(
    tmp_path, cues, order, case, separator, line_end, quoting, encoding, point, gap
):
    rows = [["Reel 1, version 2", "", "", ""]] * gap + [
        [*map(case, ("audio", "query", "start", "notes"))]
    ]
    for audio, query, start, notes in cues:
        rows += [[""] * 4] * gap + [[audio, query, f"{start}{point}25", notes]]
    text = io.StringIO()
    for row in rows:
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(row[i] for i in order)
    found = read(tmp_path, text.getvalue().replace("\r\n", line_end), encoding)
    assert meaning(found) == [
        (str(tmp_path / audio), (" ".join(query.split()),), start + 0.25, None)
        for audio, query, start, _ in cues
    ]
    assert [cue.row for cue in found] == [(gap + 1) * (n + 2) for n in range(len(cues))]


@REUSING_FOLDER
@given(
    st.sampled_from([b"", b"audio,query,start,video\n", b"1\t2\t"]),
    st.binary() | st.text('a1.:,;"\t\r\n\\~/').map(str.encode),
)
def test_any_bytes_give_cues_in_order_or_a_refusal(tmp_path, opening, rest):
    (tmp_path / "cues.csv").write_bytes(opening + rest)
    try:
        rows = [cue.row for cue in read_cues(tmp_path / "cues.csv", Defaults(tmp_path / "a.wav"))]
    except MmsepError as error:
        assert error.code == "bad_request"
    else:
        assert rows
        assert rows == sorted(set(rows))
