"""The measure of a separation, for `mmsep demo` and `mmsep eval` alike."""

import numpy as np
from numpy.typing import ArrayLike


def si_sdr(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The part of the estimate that is the truth, at whatever level, over the rest, in dB.

    The small terms keep it finite, and give silence -30 dB.
    """
    found, true = np.asarray(estimate, np.float64), np.asarray(truth, np.float64)
    part = true * np.vdot(found, true) / np.vdot(true, true)
    return float(10 * np.log10((np.sum(part**2) + 1e-12) / (np.sum((found - part) ** 2) + 1e-9)))
