"""What the detector knows about each kind of metric before it has seen a value."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.bands import Values

Curve = Callable[[Values], Values]


@value_class
class Kind:
    """`scale` transforms the values so that their noise is about the same at every level, and `unscale` undoes that.

    However steady a series has been, the band reaches `chance(rows)` plus `share` of the forecast to each side.
    """

    share: float
    chance: Curve = np.zeros_like
    scale: Curve | None = None
    unscale: Curve = np.positive
    sides: tuple[float, float] = (1, 1)  # The widths below and above the forecast are multiplied by these.
    skew: float = 0  # How much farther a noisy series reaches away from zero than towards it.
    sampled: bool = True  # It is noisier when there are fewer rows.
    whole: bool = False  # Its values are whole numbers.
    proportional: bool = True  # At twice the level, its noise and its seasons are twice as large.
    step: float = 0  # A miss this small is worth learning from, however narrow the band.
    noise_weight: float = 1  # It is lower where large misses are rare.
    counts_rows: bool = False  # A 0 where none is expected is a closed hour or day.
    has_ceiling: bool = False  # It is a share of bad rows, which is never learned far above its best level.

    def floor(self, level: Values, rows: Values) -> Values:
        return np.asarray(self.chance(rows) + self.share * np.abs(level))


def _sampling_noise(rows: Values) -> Values:
    return np.asarray(0.5 / np.cbrt(rows))


def _count_noise(rows: Values) -> Values:
    return np.full_like(rows, 0.55)


def _age_noise(rows: Values) -> Values:
    return np.full_like(rows, 10)


def to_angle(percent: Values) -> Values:
    return np.asarray(np.arcsin(np.sqrt(np.minimum(percent, 100) / 100)))


def to_percent(angle: Values) -> Values:
    return np.asarray(100 * np.sin(np.clip(angle, 0, np.pi / 2)) ** 2)


def _not_negative(values: Values) -> Values:
    return np.asarray(np.maximum(values, 0))


def _squared(root: Values) -> Values:
    return _not_negative(root) ** 2


def _signed_root(values: Values) -> Values:
    return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))


def _signed_square(root: Values) -> Values:
    return np.asarray(root * np.abs(root))


# Fewer bad rows are seldom bad news.
RATE = Kind(
    0.01, _sampling_noise, to_angle, to_percent, sides=(4, 1), noise_weight=0.65, proportional=False, has_ceiling=True
)
COUNT = Kind(
    0.015,
    _count_noise,
    np.sqrt,
    _squared,
    sides=(1.25, 1.25),
    noise_weight=0.6,
    sampled=False,
    whole=True,
    counts_rows=True,
)
# No table is too fresh, and most keep to a timetable.
AGE = Kind(0.1, _age_noise, np.sqrt, _squared, sides=(1e6, 1.25), noise_weight=0.35, sampled=False)
# No window is too like the last.
DISTANCE = Kind(0.1, _sampling_noise, np.sqrt, _squared, sides=(1e6, 1.25), noise_weight=0.4)
MEAN = Kind(0.03, noise_weight=0.85)
# Its noise grows with the rows as that of a count does, but it may be below zero.
SUM = Kind(0.025, scale=_signed_root, unscale=_signed_square, noise_weight=0.7, sampled=False)
EXTREME = Kind(0.4, skew=3)
MEAN_LENGTH = Kind(0.015, scale=np.positive, unscale=_not_negative, sides=(1, 2.5), noise_weight=0.5)
# A code that grows by one character has changed.
LENGTH = replace(MEAN_LENGTH, share=0.002, whole=True, step=1.5, sides=(1, 1), noise_weight=1)
