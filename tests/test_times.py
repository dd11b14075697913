from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import refused
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.times import SampleCount, format_timecode, parse_fps, parse_offset, parse_time


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (12.5, 12.5), ("12.5", 12.5), (" 12,5 ", 12.5), ("12.5s", 12.5), (".5", 0.5), ("90", 90),
        ("1:02.5", 62.5), ("90:00", 5400), ("1:00:02", 3602), (0.1, Fraction(1, 10)),
    ],
)  # fmt: skip
def test_seconds_and_clock_times(typed, seconds):
    assert parse_time(typed) == seconds


def test_samples():
    assert parse_time("48000smp") == parse_time("48000 SMP") == SampleCount(48000)


@pytest.mark.parametrize(
    "typed", ["", "-1", "1:75", "1:60:00", "1.5smp", "nan", "soon", -1.0, float("inf"), "1,000.5"]
)
def test_what_is_not_a_time(typed):
    with refused("bad_region", "is not a time"):
        parse_time(typed)


@pytest.mark.parametrize(
    ("label", "fps", "seconds"),
    [
        ("01:00:12:05", "25", 3612.2),
        ("01:00:00:00", "23.976", 3603.6),
        ("01:00:00:00", "23.98", 3603.6),
        ("01:00:00;00", "29.97", 3599.9964),
        ("00:01:00;02", "30000/1001", 60.06),
        ("00:10:00;00", "59.94", 599.9994),
    ],
)
def test_timecode(label, fps, seconds):
    assert float(parse_time(label).to_seconds(parse_fps(fps))) == pytest.approx(seconds, abs=1e-9)


@pytest.mark.parametrize(
    ("label", "fps"), [("00:01:00;00", "29.97"), ("00:00:00:25", "25"), ("00:00:01;00", "25")]
)
def test_labels_that_do_not_exist(label, fps):
    with refused("bad_region", label):
        parse_time(label).to_seconds(parse_fps(fps))


@given(st.text("0123456789:;.,/smp -٣", max_size=14))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_time, parse_fps):
        try:
            parse(text)
        except MmsepError as error:
            assert text in error.message


@pytest.mark.parametrize(
    ("typed", "sign", "value"),
    [(-1.5, -1, 1.5), (" -1:02", -1, 62), ("+2", 1, 2), ("2", 1, 2), ("-9smp", -1, SampleCount(9))],
)
def test_offsets(typed, sign, value):
    assert parse_offset(typed) == (sign, value)


@pytest.mark.parametrize("typed", ["", "-", "--1", "-soon", float("nan")])
def test_what_is_not_an_offset(typed):
    with refused("bad_region", f'"{typed}" is not a time'):
        parse_offset(typed)


@given(
    st.integers(0, 2_000_000), st.sampled_from(["23.976", "25", "29.97", "59.94"]), st.booleans()
)
def test_a_label_reads_back_as_its_frame(frame, rate, drop):
    fps = parse_fps(rate)
    label = format_timecode(frame / fps, fps, drop and round(fps) % 30 == 0)
    assert parse_time(label).to_seconds(fps) == frame / fps
