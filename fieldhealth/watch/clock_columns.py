"""Find the columns that follow the clock, such as a month or a running id. Their values change for good reasons."""

import re

import numpy as np

from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch.roles import Role
from fieldhealth.watch.summaries import Grid

MOST_VALUES = 3  # In one window. A day on another clock touches two months or years.
LEAST_CHANGES = 3
STEADY_SHARE = 0.9  # A running number moves in one direction in this share of the windows.
LONG_STEP = 7  # In windows.

_CALENDAR_WORD = re.compile(
    r"(?<![a-z])(year|yr|fy|quarter|qtr|month|mon|week|[wy]?day|weekday|weekend|dow|date|dt|ds|hour|period|season)s?"
    r"(?![a-z])|yyyy|dayof|weekof|holiday"
)


def follows_clock(grid: Grid, name: str, role: Role, sound: Flags) -> bool:
    if role.kind == "category":
        counts = grid.series("values", name)[1]
    elif role.bins:
        counts = grid.series("bins", name, *role.bins)[1]
    else:
        return False
    used = sound & (counts.sum(1) > 0)
    if not used.any():
        return False
    counts = counts[used]
    if np.median((counts > 0).sum(1)) <= MOST_VALUES and _is_calendar_part(name, counts):
        return True
    if role.kind != "number":
        return False
    return _runs_on(grid.total("sum", name)[used] / counts.sum(1), role.mostly_distinct)


def _is_calendar_part(name: str, counts: Values) -> bool:
    """It is named like one, or each window has one value, which has changed again and again."""
    if _CALENDAR_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()):
        return True
    is_constant = np.median(counts.max(1) / counts.sum(1)) > 0.95
    return bool(is_constant and np.count_nonzero(np.diff(counts.argmax(1))) >= LEAST_CHANGES)


def _runs_on(means: Values, mostly_distinct: bool) -> bool:
    """A few ids of older rows, as in returns of orders, rise steadily only over several windows."""
    if not mostly_distinct:
        return _is_steady(np.diff(means), 8, STEADY_SHARE)
    long_steps = means[LONG_STEP:] - means[:-LONG_STEP]
    return _is_steady(np.diff(means), 4, STEADY_SHARE) or _is_steady(long_steps, 3 * LONG_STEP, 0.98)


def _is_steady(steps: Values, least: int, share: float) -> bool:
    steps = steps[steps != 0]
    return bool(len(steps) >= least and max((steps > 0).mean(), (steps < 0).mean()) >= share)
