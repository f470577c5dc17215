"""The range in which a signal is expected in a window, from the windows before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch.calendar import RECENT, Calendar
from fieldhealth.watch.signals import Signals
from fieldhealth.watch.swings import Swing

CREEP = 0.05  # Nulls have crept up once their share is this far above where it used to be.
CREEP_WINDOWS = 14


class Windows(NamedTuple):
    """What is known of each window, for one column. The windows from `first_judged` on teach nothing about noise."""

    calendar: Calendar
    rows: Values
    sound: Flags  # It may be learned from.
    excused: Flags  # A person has called it normal.
    accepted: Flags  # It was trained, and is older than a fault is searched for.
    first_judged: int


class Expected(NamedTuple):
    """A row for each scored window and a column for each signal."""

    low: Values
    high: Values
    knows_season: Flags  # For each window, whether earlier ones have shown its weekday and hour.
    has_crept: Flags  # For each signal, whether it has crept up to what it is in the last window.


def expected_range(signals: Sequence[Signals], values: Values, windows: Windows, scored: Values) -> Expected:
    """It reaches from the lowest to the highest of a few medians: of the last windows, and of those of each season."""
    padded = np.vstack([values, np.full_like(values[:1], np.nan)])
    references, knows_season = windows.calendar.references(windows.sound, scored)
    medians = [_median(padded[reference]) for reference in references]
    low, high = np.fmin.reduce(medians), np.fmax.reduce(medians)
    if len(holidays := np.flatnonzero(windows.calendar.holidays[scored])):  # It may look like any of those windows.
        others = padded[np.hstack(references)[holidays]]
        low[holidays], high[holidays] = np.fmin.reduce(others, axis=1), np.fmax.reduce(others, axis=1)
    end, has_crept = 0, np.zeros(values.shape[1], bool)
    for it in signals:
        own = slice(end, end := end + len(it.items))
        if it.swing:
            low[:, own], high[:, own] = _with_swing(it, it.swing, low[:, own], high[:, own])
        elif it.kind == "null" and len(scored) and scored[-1] == len(values) - 1:
            used_to_be = _before_creep(values[:, own.start], windows)
            high[-1, own], has_crept[own] = np.fmin(high[-1, own], used_to_be), used_to_be < np.inf
    for excused in values[windows.excused]:
        low, high = np.fmin(low, excused), np.fmax(high, excused)
    return Expected(low, high, knows_season, has_crept)


def _median(stack: Values) -> Values:
    """Along the second axis, without the NaNs. NumPy's nanmedian takes ten times as long."""
    ordered, size = np.sort(stack, axis=1), stack.shape[1]  # NaNs sort last.
    medians = (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2
    windows, signals = np.nonzero(np.isnan(ordered[:, -1]) & ~np.isnan(ordered[:, 0]))
    known = (~np.isnan(ordered[windows, :, signals])).sum(1)
    lower, upper = (ordered[windows, at // 2, signals] for at in (known - 1, known))
    medians[windows, signals] = (lower + upper) / 2
    return np.asarray(medians)


def _with_swing(signals: Signals, swing: Swing, low: Values, high: Values) -> tuple[Values, Values]:
    """Expect in each bin what is expected in the next ones, and in any that the column's numbers may swing from."""
    if signals.kind == "size":
        return swing.widened(low, high) if swing.amount else (low, high)
    items = signals.items
    first, last = swing.widened(items - 1, items + 1)
    none = np.zeros((len(low), 1))
    if signals.kind == "bin":
        edges = np.column_stack([items.searchsorted(first), items.searchsorted(last, "right")]).ravel()
        return low, np.fmax.reduceat(np.hstack([high, none]), edges, axis=1)[:, ::2]
    below, above = items.searchsorted(first, "right") - 1, items.searchsorted(last)
    return np.hstack([low, none])[:, below], np.hstack([high, none + 1])[:, above]


def _before_creep(shares: Values, windows: Windows) -> float:
    """The share of nulls as it used to be, if it has crept up since. The medians alone would follow it."""
    earlier = shares[windows.sound]
    if len(earlier) < CREEP_WINDOWS or not shares[-1] > CREEP:
        return np.inf
    used_to_be = np.quantile(earlier[: len(earlier) // 2], 0.9)
    if windows.accepted.any():
        used_to_be = max(used_to_be, np.median(shares[windows.accepted][-RECENT:]))
    return float(used_to_be) if np.median([*earlier[-4:], shares[-1]]) > used_to_be + CREEP else np.inf
