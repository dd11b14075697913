"""The kit's two cases on picture, through files as a job reads them."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np

import seeded
from videos import FILM, NTSC, PixelEye, number_of, numbered, timeline, write_video

KIT = Path(__file__).parent
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def see(path, eyes, seconds):
    with timeline(path) as strip:
        seen = strip.at(Fraction(0)).see(eyes, seconds, lambda: None)
    return [one.features.numpy() for one in seen]


def test_conformance_image_preprocess(tmp_path):
    expected = np.load(KIT / "vectors/image_preprocess.npz")
    tolerance = json.loads((KIT / "cases.json").read_text())["image_preprocess"]["tolerance"]
    for name, size in (("landscape", (480, 854)), ("portrait", (322, 180))):
        image = seeded.image(f"image_{name}", *size)
        path = tmp_path / f"{name}.mov"
        write_video(path, lambda time, image=image: image, 0.2, codec="png", pix_fmt="rgb24")
        eyes = PixelEye(8, 384, 384), PixelEye(25, 224, 224, "centre")
        clip, sync = (features[0, 0] / 255 for features in see(path, eyes, 0.2))
        found = {
            "clip": ((clip - CLIP_MEAN) / CLIP_STD)[::11, ::11],
            "sync": 2 * sync[::7, ::7] - 1,
        }
        for stream, pixels in found.items():
            error = seeded.relative_l2(pixels.transpose(2, 0, 1), expected[f"{name}_{stream}"])
            assert error < tolerance, (name, stream, error)


def test_conformance_frame_indices(tmp_path):
    expected = np.load(KIT / "vectors/frame_indices.npz")
    for name, fps in (("23976", FILM), ("25", 25), ("2997", NTSC), ("60", 60)):
        for suffix in ("mp4", "mkv", "ts"):
            path = write_video(tmp_path / f"{name}.{suffix}", numbered(fps), 10, fps)
            clip, sync = map(number_of, see(path, [PixelEye(8), PixelEye(span=16, stride=8)], 8))
            assert clip[:, 0].tolist() == expected[f"from_{name}_to_8_exact"].tolist(), path.name
            in_order = [*sync[:, :8].flat, *sync[-1, 8:]]
            assert in_order == expected[f"from_{name}_to_25_exact"].tolist(), path.name
