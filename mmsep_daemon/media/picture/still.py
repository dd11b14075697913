"""Still images, through Pillow."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mmsep_daemon.media.picture.pixels import Display
from mmsep_daemon.media.picture.reader import MAX_PIXELS, Check, Facts, too_large, unreadable

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
BACKDROP = (128, 128, 128, 255)  # Neither black nor white artwork is lost against it.


class Still:
    def __init__(self, image: Image.Image) -> None:
        self._frame = av.VideoFrame.from_ndarray(np.asarray(_as_rgb(image)), "rgb24")
        turn = image.getexif().get(ExifTags.Base.Orientation)  # Loading a TIFF has turned it.
        transpose = turn in (5, 6, 7, 8)
        width, height = image.size[::-1] if transpose else image.size
        flips = turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)
        self.facts = Facts(Display(width, height, transpose, *flips))

    @classmethod
    def open(cls, path: Path) -> "Still | None":
        """None for a file of another kind."""
        try:
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large(path)
                if image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False):
                    raise unreadable(path, "it is an animated image")
                return cls(image)
        except UnidentifiedImageError:
            return None
        except Image.DecompressionBombError:
            raise too_large(path) from None
        except (OSError, SyntaxError, ValueError, IndexError) as error:
            raise unreadable(path, f"it is damaged ({error})") from None

    def frame(self, time: Fraction, check: Check) -> av.VideoFrame:
        return self._frame

    key_frame = frame

    def close(self) -> None:
        pass


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow would clip these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKDROP)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image.convert("RGB")
