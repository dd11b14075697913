"""HLG and PQ picture, as telephones shoot it, brought to the standard range that models know.

FFmpeg's scaler can do this too, but spends seconds on its tables for each file and shape.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
WHITE_NITS = 203
KNEE = 0.6  # of white; brighter light is rolled off
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def to_standard(pixels: NDArray[np.uint16], transfer: int) -> NDArray[np.uint8]:
    light = np.maximum(_light(transfer)[pixels] @ _BT2020_TO_BT709.T, 0)
    over = np.maximum(light - KNEE, 0)
    rolled = light - over + (1 - KNEE) * over / (over + 1 - KNEE)
    return np.asarray(255 * rolled ** (1 / 2.4) + 0.5, np.uint8)


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit code, in units of white. HLG's display gamma is taken channel by channel."""
    code = np.linspace(0, 1, 1 << 16)
    if transfer == ColorTrc.SMPTE2084:
        power = code ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        nits = 10_000 * ratio ** (8192 / 1305)
    else:
        upper = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(code <= 0.5, code**2 / 3, upper) ** 1.2
    return np.asarray(nits / WHITE_NITS, np.float32)
