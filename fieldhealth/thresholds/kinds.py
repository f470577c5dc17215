"""What the detector knows about each kind of metric before it has seen a value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fieldhealth.thresholds.bands import Values

Curve = Callable[[Values], Values]


@dataclass(frozen=True)
class Kind:
    """Values are followed on a scale on which their noise is about the same at every level.

    However steady a series has been, the band reaches `chance(rows)` plus `share` of the forecast to each side.
    """

    share: float
    chance: Curve = np.zeros_like
    scale: Curve | None = None
    unscale: Curve = np.positive
    sides: tuple[float, float] = (1, 1)  # Factors for the width below and above.
    skew: float = 0  # How much farther a noisy series reaches away from zero than towards it.
    sampled: bool = True  # It is noisier when there are fewer rows.
    whole: bool = False


RATE = Kind(
    share=0.01,
    chance=lambda rows: 0.4 / np.cbrt(rows),
    scale=lambda percent: np.arcsin(np.sqrt(percent / 100)),
    unscale=lambda angle: 100 * np.sin(np.clip(angle, 0, np.pi / 2)) ** 2,
    sides=(1.8, 1),  # Fewer bad rows are seldom bad news.
)
COUNT = Kind(
    share=0.02,
    chance=lambda rows: np.full_like(rows, 0.6),
    scale=np.sqrt,
    unscale=lambda root: np.maximum(root, 0) ** 2,
    sides=(1.25, 1.25),
    sampled=False,
    whole=True,
)
MEAN = Kind(share=0.03, skew=3)
EXTREME = replace(MEAN, share=0.5, skew=5)
MEAN_LENGTH = replace(MEAN, unscale=lambda length: np.maximum(length, 0))
LENGTH = replace(MEAN_LENGTH, share=0.002, whole=True)  # A code that grows by one character has changed.
