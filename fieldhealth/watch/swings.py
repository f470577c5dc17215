"""How far all of a column's numbers may move together from one window to the next, as temperatures or prices do."""

from typing import NamedTuple

import numpy as np

from fieldhealth.core.codes import Bins
from fieldhealth.thresholds import Values

MARGIN = 4  # Times the move that one window in ten makes.


class Swing(NamedTuple):
    """`amount` is in the column's own unit."""

    bins: Bins
    amount: float

    def widened(self, low: Values, high: Values) -> tuple[Values, Values]:
        """The bins that values can reach from these."""
        bins, amount = self
        lowest, highest = bins.position(bins.start(low + 0.5) - amount), bins.position(bins.start(high + 0.5) + amount)
        return np.floor(lowest), np.floor(highest)


def usual_swing(bins: Bins, numbers: Values, counts: Values, runs_on: bool) -> Swing:
    """`counts` has the rows in each of the bins `numbers`, for each sound window.

    What sampling explains is no swing. A number that `runs_on`, such as an id, may go as far again as it has come.
    """
    counts = counts[counts.sum(1) > 0]
    if len(counts) < 2:
        return Swing(bins, 0)
    rows, so_far = counts.sum(1), counts.cumsum(1)
    first, median, third = (numbers[(so_far >= share * rows[:, None]).argmax(1)] for share in (0.25, 0.5, 0.75))
    if runs_on:
        return Swing(bins, float(bins.start(third.max() + 1) - bins.start(first.min())))
    noise = (bins.start(third + 1) - bins.start(first)) / np.sqrt(rows)
    noise = np.maximum(3 * noise, bins.start(median + 1) - bins.start(median))
    moves = np.abs(np.diff(bins.start(median + 0.5))) - np.maximum(noise[1:], noise[:-1])
    return Swing(bins, MARGIN * max(float(np.quantile(moves, 0.9)), 0))
