"""From files as people save them to the frames that an eye is given."""

import math
import os
import random
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import noise, refused, write
from videos import (
    FILM,
    NTSC,
    PixelEye,
    flashing,
    flat,
    number_of,
    numbered,
    numbers,
    pixels,
    timeline,
    write_video,
)

OPEN_GOP = {"x264-params": "open-gop=1:keyint=24:min-keyint=24:bframes=3:b-adapt=0:scenecut=0"}
MPEG2 = {"codec": "mpeg2video", "options": {"g": "12", "bf": "2", "qmax": "3"}}
PRORES = {"codec": "prores_ks", "pix_fmt": "yuv422p10le"}
DNXHR = {"codec": "dnxhd", "pix_fmt": "yuv422p10le", "options": {"profile": "dnxhr_hqx"}}
FAST_START = {"muxer": {"movflags": "faststart"}}
FORMATS = {
    "plain.mp4": {},
    "open.mp4": {"options": OPEN_GOP},
    "late.mp4": {"options": OPEN_GOP, "start": 2},
    "fragments.mp4": {"options": OPEN_GOP, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "coarse.mov": {"muxer": {"video_track_timescale": "600"}},
    "late.mkv": {"options": OPEN_GOP, "start": 3},
    "unindexed.mkv": {"options": OPEN_GOP, "muxer": {"live": "1"}},
    "late.ts": {"options": OPEN_GOP, "start": 11},
    "wrapping.ts": {"options": OPEN_GOP, "start": 95441},
    "refreshed.ts": {"options": {"x264-params": "intra-refresh=1:keyint=24"}},
    "counted.avi": {"options": OPEN_GOP},
    "counted.mxf": {"options": OPEN_GOP},
    "mpeg2.ts": MPEG2,
    "mpeg2.mxf": MPEG2,
    "prores.mov": PRORES,
    "dnxhr.mov": DNXHR,
    "dnxhr.mxf": DNXHR,
}
COLOURS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [200, 200, 40]]], np.uint8)
QUARTERS = COLOURS.repeat(32, 0).repeat(48, 1)


def counting(path, **options):
    return write_video(path, numbered(NTSC, width=256, height=128), 120 / NTSC, NTSC, **options)


def quarters(path, **options):
    return pixels(path, PixelEye(8, 8, 8), **options)[1::5, 1::5]


def alike(found, expected, within=6):
    return np.abs(found - np.asarray(expected, float)).max() <= within


@pytest.mark.parametrize("name", FORMATS)
def test_each_time_gets_its_frame_in_any_order(tmp_path, name):
    starts = list(range(0, 100, 5))
    random.Random(0).shuffle(starts)
    with timeline(counting(tmp_path / name, **FORMATS[name])) as strip:
        assert (strip.start_s, strip.end_s, strip.warnings) == (0, 120 / NTSC, [])
        for start in starts:
            expected = [min(119, math.ceil(NTSC * step / 25)) for step in range(start, start + 5)]
            assert numbers(strip, Fraction(start, 25), 0.2) == expected


@pytest.mark.parametrize("options", [{"options": OPEN_GOP}, PRORES])
def test_an_edit_list_hides_the_frames_before_it(tmp_path, options):
    with timeline(counting(tmp_path / "in.mov", start=-30 / NTSC, **options)) as strip:
        assert strip.end_s == 90 / NTSC
        assert numbers(strip, 0, 0.08) == [30, 32]


def test_a_broadcast_that_starts_between_key_frames(tmp_path):
    path = counting(tmp_path / "in.ts", options=OPEN_GOP)
    whole = path.read_bytes()
    path.write_bytes(whole[len(whole) // 188 // 3 * 188 :])
    with timeline(path) as strip:
        assert (numbers(strip, 0, 0.08), strip.end_s) == ([48, 50], 72 / NTSC)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_held_frame_is_not_replaced_by_one_from_the_future(tmp_path, suffix):
    times = [Fraction(step, 25) for step in (*range(25), *range(500, 525))]
    path = write_video(tmp_path / f"in.{suffix}", numbered(), times=times)
    with timeline(path) as strip:
        assert numbers(strip, 10, 0.08) == [24, 24]
        assert numbers(strip, Fraction("19.92"), 0.16) == [24, 24, 500, 501]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_flips(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    path = write_video(tmp_path / "in.mp4", lambda time: QUARTERS, 0.2, setup=turn)
    expected = np.rot90(COLOURS, degrees // 90)[:, :: -1 if mirrored else 1]
    assert alike(quarters(path), expected)
    assert alike(quarters(path, crop=(0.55, 0.05, 0.4, 0.4)), expected[0, 1])


@pytest.mark.parametrize("left", [1, 2, 3, 47, 95])
def test_a_crop_of_deep_colour_may_start_on_any_pixel(tmp_path, left):
    path = write_video(tmp_path / "in.mov", lambda time: flat(COLOURS[0, 0], 96), 0.2, **PRORES)
    assert alike(quarters(path, crop=(left / 96, 0, 0.001, 1)), COLOURS[0, 0])


def test_pixels_that_are_not_square(tmp_path):
    def stretch(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    frame = flat(200, 64, 64)
    frame[:, 16:48] = 80  # a square, as displayed
    path = write_video(tmp_path / "in.mp4", lambda time: frame, 0.2, setup=stretch)
    assert alike(pixels(path, PixelEye(8, 32, 32, "centre"))[:, 2:-2], 80)


def test_the_centre_of_a_sliver(tmp_path):
    frame = flat(200, 4000, 64)
    frame[:, 1990:2010] = 80
    Image.fromarray(frame).save(path := tmp_path / "in.png")
    assert alike(pixels(path, PixelEye(8, 384, 384, "centre"), crop=(0, 0.5, 1, 0.001)), 80)


def test_interlaced_frames_show_one_moment(tmp_path):
    frame = flat(200, 64, 64)
    frame[1::2] = 60
    options = {"x264-params": "tff=1", "crf": "5"}
    path = write_video(tmp_path / "in.mp4", lambda time: frame, 0.2, options=options)
    assert alike(pixels(path, PixelEye(8, 16, 16)), 200)


@pytest.mark.parametrize(
    ("matrix", "stated", "colour_range", "width"),
    [("itu709", 1, 1, 96), ("itu709", 1, 2, 96), ("itu601", 6, 1, 1280), ("bt2020", 9, 1, 96),
     ("itu601", 2, 1, 96), ("itu709", 2, 1, 1280)],
)  # fmt: skip
def test_colour_matrix_and_range(tmp_path, matrix, stated, colour_range, width):
    def state(stream):
        stream.cctx.colorspace, stream.cctx.color_range = stated, colour_range

    frame = COLOURS.repeat(32, 0).repeat(width // 2, 1)
    convert = {"dst_colorspace": matrix, "dst_color_range": colour_range}
    path = write_video(tmp_path / "in.mp4", lambda time: frame, 0.2, setup=state, convert=convert)
    assert alike(quarters(path), COLOURS, 4)


@pytest.mark.parametrize(("transfer", "white"), [(16, 148), (18, 191)])
def test_hdr_is_brought_to_the_standard_range(tmp_path, transfer, white):
    """PQ and HLG both put an 18% grey card at 38% of their range."""

    def state(stream):
        stream.cctx.color_trc, stream.cctx.color_primaries = transfer, 9

    frame = np.concatenate([flat(97), flat(white)], 1)
    path = write_video(tmp_path / "in.mp4", lambda time: frame, 0.2, setup=state)
    assert alike(quarters(path)[0, :, 1], [109, 232])


def boxed(picture, rows, columns):
    return np.pad(picture, ((rows, rows), (columns, columns), (0, 0)))


@pytest.mark.parametrize(("rows", "columns"), [(22, 0), (0, 80), (8, 14)])
@pytest.mark.parametrize("options", [{}, PRORES])
def test_bars_are_left_out_despite_a_fade_in(tmp_path, rows, columns, options):
    frame = boxed(QUARTERS, rows, columns)
    path = write_video(tmp_path / "in.mov", lambda time: frame * (time >= 0.5), **options)
    assert alike(pixels(path, PixelEye(8, 24, 16), 1)[::15, ::23], COLOURS, 12)
    assert alike(pixels(path, PixelEye(8, 24, 16), 1, crop=(0, 0, 1, 1))[0, 0], 0)


def test_timecode_burnt_into_a_bar_goes_with_it(tmp_path):
    frame = boxed(QUARTERS, 22, 0)
    frame[-12:-6, 34:62] = 255
    path = write_video(tmp_path / "in.mp4", lambda time: frame)
    assert alike(pixels(path, PixelEye(8, 24, 16))[::15, ::23], COLOURS, 12)


def lamp():
    rows, columns = np.ogrid[-45:45, -80:80]
    glow = np.clip(400 - 6 * np.hypot(rows * 1.8, columns), 0, 255)
    return glow.astype(np.uint8)[..., None].repeat(3, 2)


@pytest.mark.parametrize(
    "frame_at",
    [
        lambda time: flat(0, 160, 90),
        lambda time: boxed(flat(255, 20, 20), 35, 70),
        lambda time: boxed(flat(255, 100, 50), 20, 30),
        lambda time: boxed(flat(255, 10, 90), 0, 75),
        lambda time: np.pad(flat(90, 160, 60), ((30, 0), (0, 0), (0, 0))),
        lambda time: lamp(),
        lambda time: boxed(flat(90, 160, 60), 15, 0) if time < 1.5 else flat(90, 160, 90),
    ],
    ids=["black", "ball", "card", "pole", "night sky", "lamp", "dark at first"],
)
def test_what_is_not_a_bar(tmp_path, frame_at):
    path, eye = write_video(tmp_path / "in.mp4", frame_at), PixelEye(8, 32, 18)
    assert np.array_equal(pixels(path, eye), pixels(path, eye, crop=(0, 0, 1, 1)))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_still_is_turned_as_its_exif_says(tmp_path, suffix):
    exif = Image.Exif()
    for exif[0x0112] in range(1, 9):
        Image.fromarray(QUARTERS).save(path := tmp_path / f"100%d.{suffix}", exif=exif)
        with Image.open(path) as image:
            assert alike(quarters(path), np.asarray(ImageOps.exif_transpose(image))[8::48, 8::48])


def test_stills_with_16_bits_or_transparency(tmp_path):
    Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (9, 9), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    assert alike(quarters(tmp_path / "deep.png"), 100, 1)
    assert alike(quarters(tmp_path / "clear.png"), 128, 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [("in.mp4", FAST_START), ("in.mov", PRORES | FAST_START), ("in.mkv", {}), ("in.mxf", DNXHR),
     ("in.ts", MPEG2)],
)  # fmt: skip
def test_a_file_that_is_cut_short_ends_at_its_last_whole_frame(tmp_path, name, options):
    path = counting(tmp_path / name, **options)
    with av.open(str(path)) as container:
        torn = max(list(container.demux(video=0))[60:80], key=lambda packet: packet.size)
    os.truncate(path, torn.pos + torn.size // 2)
    with timeline(path) as strip:
        assert 1 < strip.end_s < 3 and f"ends at {float(strip.end_s):.3f} s" in strip.warnings[0]
        last = strip.end_s * NTSC - 1
        steps = range(math.ceil(strip.end_s * 25))
        assert numbers(strip, 0, 4)[: len(steps)] == [
            min(last, math.ceil(NTSC * step / 25)) for step in steps
        ]


@pytest.mark.parametrize(
    "name", ["open.mp4", "late.mkv", "late.ts", "mpeg2.mxf", "prores.mov", "dnxhr.mxf"]
)
def test_damage_is_refused_where_it_is_needed(tmp_path, name):
    path = counting(tmp_path / name, **FORMATS[name])
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    with path.open("r+b") as file:
        file.seek(places[60] + 20)
        file.write(bytes(places[70] - places[60]))
    with timeline(path) as strip:
        with refused("unreadable_picture", "damaged near"):
            numbers(strip, 0, 4)
        assert numbers(strip, 0, 0.08) == [0, 2]


def test_what_is_not_picture(tmp_path):
    real = write_video(tmp_path / "real.ts", flashing())
    Image.fromarray(QUARTERS).save(tmp_path / "whole.jpg")
    Image.new("RGB", (8, 8)).save(
        tmp_path / "moving.png", append_images=[Image.new("L", (8, 8), 9)]
    )
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{real}\n#EXT-X-ENDLIST"
    contents = {
        "empty.mp4": b"",
        "text.mp4": b"not a film" * 99,
        "script.mp4": b"ffconcat version 1.0\nfile real.ts\n",
        "list.m3u8": playlist.encode(),
        "half.jpg": (tmp_path / "whole.jpg").read_bytes()[:-200],
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.mp4")
    write(tmp_path / "sound.wav", noise(1, 800))
    for name in (*contents, "pipe.mp4", "sound.wav", "moving.png"):
        with refused("unreadable_picture", name):
            quarters(tmp_path / name)
    with refused("file_not_found", "gone.mp4"):
        quarters(tmp_path / "gone.mp4")


def test_cover_art_is_no_picture(tmp_path):
    def cover(stream):
        stream.disposition = av.stream.Disposition.attached_pic

    options = {"pix_fmt": "rgb24", "setup": cover, "audio": noise(1, 9600), "audio_codec": "flac"}
    path = write_video(tmp_path / "song.flac", flashing(), 0.04, codec="png", **options)
    with av.open(str(path)) as container:
        assert container.streams.video
    with refused("unreadable_picture", "no picture track"):
        quarters(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_picture_over_the_limit_is_refused_unread(tmp_path, side):
    Image.new("L", (8, 8)).save(path := tmp_path / "in.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with refused("over_limit", "12288 x 6912"):
        quarters(path)


def test_a_stream_may_change_its_size(tmp_path):
    small = write_video(tmp_path / "a.ts", numbered(FILM), 24 / FILM, FILM, start=1)
    frame_at = numbered(FILM, 24, 128, 64)
    large = write_video(tmp_path / "b.ts", frame_at, 24 / FILM, FILM, start=1 + 24 / FILM)
    small.write_bytes(small.read_bytes() + large.read_bytes())
    assert number_of(pixels(small, PixelEye(8), Fraction(3, 2))) == 36
    with timeline(small) as strip:
        assert numbers(strip, 0, 2) == [min(47, math.ceil(FILM * step / 25)) for step in range(50)]
