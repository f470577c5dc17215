"""Score the signals of one column in each window, by how far they are from what was expected."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch.expectation import Windows, expected_range
from fieldhealth.watch.signals import BAD_ROWS, Kind, Signals

LEAST_WINDOWS = 5
NOISE_WINDOWS = 56  # A signal's usual miss is taken from so many windows.
MOST_ROWS = 5_000  # More rows than this hardly make a share more certain, since rows are not independent.
REGULAR = 0.85  # A slice is judged if it has rows in this share of the windows.
SHARED_NOISE = 0.6  # A signal's usual miss is at least this part of the largest among the signals of its kind.
UNUSUAL = 4  # Rows are of an unusual sort if their share is this many times what was expected.

# How plainly a miss is a fault: the mix of the rows has changed, rows of an unusual sort have come, or a share is at
# nothing or at all for the first time.
MIX, UNUSUAL_ROWS, TOTAL = GRADES = range(3)
KINDS = get_args(Kind)

# A finding needs surprise. It is so many times the usual miss, by its grade, and less for what is bad in any amount.
SURPRISE = np.array([(5, 5, 3.3) if kind in BAD_ROWS else (6.5, 7, 3.5) for kind in KINDS])
COLUMN_MARGIN = 1.4  # It also beats the column's second worst earlier window by this factor,
TABLE_MARGIN = 1.3  # and the third worst of all columns together by this one.
HOLIDAY_MARGIN = 2

# A finding needs size. It concerns this share of the window's rows if the mix has changed, or else the second one.
LEAST_SHARES: dict[Kind, tuple[float, float]] = {
    "below": (0.2, 0.03),
    "size": (0.04, 0.03),
    "repeats": (0.04, 0.03),
    "null in slice": (0.04, 0.02),
}
LEAST_SHARES |= dict.fromkeys(("band", "gap"), (0.1, 0.05))
LEAST_SHARES |= dict.fromkeys((*BAD_ROWS, "new values", "number kind", "outside", "not ascii"), (0.025, 0.005))
OTHER_LEAST_SHARES = 0.09, 0.03
LEAST_ROWS = 5
LEAST_SIZE_CHANGE = 4  # In bins, for the mean of a slice.


class Miss(NamedTuple):
    """One signal in one window."""

    signals: Signals
    position: int
    score: float
    value: float
    expected: float
    rows: float
    grade: int

    @property
    def item(self) -> int:
        return int(self.signals.items[self.position])

    @property
    def excess(self) -> float:
        """How many more rows it has than were expected."""
        return (self.value - self.expected) * self.rows


@value_class
class Scores:
    """Each array has a row for each of the `scored` windows and a column for each signal. A finding scores 1."""

    signals: Sequence[Signals]
    scored: Values
    scores: Values
    values: Values
    expected: Values
    rows: Values
    grades: Values
    kinds: Values  # Of each signal, as a position in KINDS.
    worst: Values  # For each window, kind and grade, the highest score of at least that grade.

    def fails(self, limits: Values) -> Flags:
        return np.asarray((self.worst >= limits).any(axis=(1, 2)))

    def misses(self, window: int, limits: Values) -> list[Miss]:
        """The signals that reach the limit of their kind and grade, worst first. Their scores are relative to it."""
        if window not in self.scored or not (self.worst[window] >= limits).any():
            return []
        at = self.scored.searchsorted(window)
        scores = self.scores[at] / limits[self.kinds, self.grades[at]]
        owners = [(signals, position) for signals in self.signals for position in range(len(signals.items))]
        arrays = scores, self.values[at], self.expected[at], self.rows[at], self.grades[at]
        found = np.flatnonzero(scores >= 1).tolist()
        misses = [Miss(*owners[signal], *(array[signal].item() for array in arrays)) for signal in found]
        return sorted(misses, key=lambda miss: -miss.score)


def table_limits(columns: Sequence[Scores], first_judged: int) -> Values:
    """The score that a finding needs, by kind and grade. The more a table's columns stray, the higher it is."""
    worst = np.maximum.reduce([scores.worst[:first_judged] for scores in columns])
    return np.maximum(TABLE_MARGIN * _nth_largest(worst, 2), 1)


def score(signals: Sequence[Signals], windows: Windows) -> Scores:
    table = _SignalTable(signals, windows)
    past = table.past_windows
    misses = table.misses()
    scores = np.where(table.is_large_enough(), misses / table.usual_misses(misses[:past]), 0)
    is_mix, knows_season = table.grades == MIX, table.knows_season[:, None]
    scores *= np.where(knows_season, 1, ~is_mix / 1.5)
    scores /= np.where(windows.calendar.holidays[table.scored, None] & is_mix, HOLIDAY_MARGIN, 1)
    limits = np.maximum(SURPRISE, COLUMN_MARGIN * _nth_largest(table.worst(scores)[table.scored[:past]], 1))
    scores /= limits[table.kinds, table.grades] * (1 + 4 / (past + 4) ** 1.2)  # Few windows show too little noise.
    if table.has_crept.any():  # The creep itself has raised the usual miss and the limit.
        scores[-1] = np.where(table.has_crept & (scores[-1] > 0), misses[-1] / SURPRISE.min(), scores[-1])
    arrays = table.values, table.expected, table.rows, table.grades, table.kinds
    return Scores(signals, table.scored, scores, *arrays, table.worst(scores))


class _SignalTable:
    """A column's signals side by side, in the windows that show their noise and then in those that are judged."""

    def __init__(self, signals: Sequence[Signals], windows: Windows) -> None:
        self._signals, self._widths = signals, [len(it.items) for it in signals]
        hits = np.concatenate([it.hits for it in signals], axis=1, dtype=np.float32)
        rows = np.concatenate([np.broadcast_to(it.rows, it.hits.shape) for it in signals], axis=1, dtype=np.float32)
        values = hits / np.where(rows > 0, rows, np.nan)
        has_rows = (rows > 0).any(1)
        self._windows = windows = windows._replace(sound=windows.sound & has_rows)
        earlier: Values = np.cumsum(windows.sound) - windows.sound
        judged = np.arange(len(rows)) >= windows.first_judged
        learned = windows.sound & ~judged
        past = np.flatnonzero(learned & (earlier >= 2))[-NOISE_WINDOWS:]
        self.past_windows = len(past)
        self.scored = np.concatenate([past, np.flatnonzero(judged & has_rows & (earlier >= LEAST_WINDOWS))])
        self.values, self.rows = values[self.scored], rows[self.scored]
        self.kinds = self._each([KINDS.index(it.kind) for it in signals])
        self._spread = self._each([it.spread or np.nan for it in signals]).astype(np.float32)
        self._is_share = np.isnan(self._spread)

        all_hits, all_rows = hits[learned].sum(0), rows[learned].sum(0) + 1
        self._is_common = np.minimum(all_hits, all_rows - all_hits) > 10 * learned.sum()
        self._is_regular = (rows[learned] > 0).sum(0) >= REGULAR * learned.sum()
        low, high, self.knows_season, self.has_crept = expected_range(signals, values, windows, self.scored)
        # A median of small counts is often 0, so the share in all earlier windows may add up to one row.
        overall, one_row = (all_hits + 0.5) / all_rows, self._is_share / np.maximum(self.rows, 1)
        low, high = np.fmin(low, np.maximum(overall, low - one_row)), np.fmax(high, np.minimum(overall, high + one_row))
        self.expected = np.minimum(np.maximum(self.values, low), high)
        self._change = np.abs(self.values - self.expected)
        self.grades = self._grades(values, rows)

    def misses(self) -> Values:
        """How far each signal is from its expected range, in units of its sampling noise."""
        of_one_row = np.where(self._is_share, _surprise(self.values, self.expected), self._change / self._spread)
        return np.asarray(np.fmax(of_one_row * np.sqrt(self.rows / (1 + self.rows / MOST_ROWS)), 0))

    def usual_misses(self, past: Values) -> Values:
        """It is 1 for rows that are drawn at random. Real rows come in clusters, or else as a fixed set."""
        usual = _nth_largest(past, len(past) // 10) / 1.3
        may_be_steadier = ((usual < 0.3) & self._is_common) | ~self._is_share
        usual = np.maximum(usual, np.where(may_be_steadier, 0.6, 1))
        largest = np.maximum.reduceat(usual, np.cumsum(self._widths) - self._widths)
        return np.asarray(np.maximum(usual, SHARED_NOISE * self._each(largest)))

    def is_large_enough(self) -> Flags:
        shares = self._each([LEAST_SHARES.get(it.kind, OTHER_LEAST_SHARES) for it in self._signals])
        all_rows = self._windows.rows[self.scored, None]
        least = np.where(self.grades == MIX, shares[:, 0], shares[:, 1]) * all_rows
        has_moved = self._change >= np.maximum(LEAST_SIZE_CHANGE, 0.7 * self._spread)
        concerned = self.rows * np.where(self._is_share, self._change, has_moved)
        is_wrong_way = self._each([it.direction for it in self._signals]) * (self.values - self.expected) < 0
        is_large = concerned >= np.maximum(least, np.minimum(LEAST_ROWS, 0.9 * all_rows))
        return np.asarray(is_large & self._is_regular & ~is_wrong_way)

    def worst(self, scores: Values) -> Values:
        found = np.zeros((len(self._windows.rows), len(KINDS), len(GRADES)))
        at, signal = np.nonzero(scores)
        np.maximum.at(found, (self.scored[at], self.kinds[signal], self.grades[at, signal]), scores[at, signal])
        return np.maximum.accumulate(found[..., ::-1], axis=2)[..., ::-1]

    def _grades(self, all_values: Values, all_rows: Values) -> Values:
        values, expected, sound = self.values, self.expected, self._windows.sound[:, None]
        is_unusual = (values > UNUSUAL * expected) | (1 - values > UNUSUAL * (1 - expected))
        is_unusual = np.where(self._is_share, is_unusual, self._change > 2 * self._spread)
        # A histogram's tail grows and shrinks with the mix, so its rows are unusual only far beyond its record.
        edges = self.kinds == KINDS.index("below")
        earlier = np.where(sound, all_values[:, edges], np.nan)
        most, least = (it.accumulate(earlier)[self.scored - 1] for it in (np.fmax, np.fmin))
        is_unusual[:, edges] &= (values[:, edges] > 2 * most) | (1 - values[:, edges] > 2 * (1 - least))
        is_total = np.zeros(values.shape, bool)
        has_enough = all_rows >= np.minimum(LEAST_ROWS, self._windows.rows)[:, None]
        for at_end in ((all_values <= 0.001) & has_enough, (all_values >= 0.98) & has_enough):
            first = np.where((at_end & sound).any(0), (at_end & sound).argmax(0), len(sound))
            is_total |= at_end[self.scored] & (self.scored[:, None] <= first)
        is_total &= (self.kinds != KINDS.index("repeats")) | (values > 0.5)  # Few rows may well have no repeats.
        return np.where(is_total & self._is_share & (self._change > 0.04), TOTAL, is_unusual)

    def _each(self, of_sets: Values | Sequence[object]) -> Values:
        """Spread a value for each set of signals over its signals."""
        return np.repeat(np.array(of_sets), self._widths, axis=0)


def _surprise(shares: Values, expected: Values) -> Values:
    """The root of the binomial deviance of one row. Times the root of the rows, it is close to a z-score."""
    shares, expected = shares.clip(0, 1), expected.clip(1e-6, 1 - 1e-6)
    parts = [(shares, expected), (1 - shares, 1 - expected)]
    deviance = sum(found * np.log(np.maximum(found, 1e-12) / usual) for found, usual in parts)
    return np.asarray(np.sqrt(2 * np.maximum(deviance, 0)))


def _nth_largest(values: Values, skipped: int) -> Values:
    """Of each column, after skipping so many. It is the smallest if there are too few, and 0 if there is none."""
    return np.sort(values, axis=0)[-min(skipped + 1, len(values))] if len(values) else np.zeros(values.shape[1:])
