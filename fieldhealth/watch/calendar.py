"""Which earlier windows a window is compared with."""

from dataclasses import field
from functools import cached_property

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds import Flags, Values

RECENT, SAME_SEASON, SAME_DAY_OF_MONTH = 7, 4, 3  # How many windows each median is taken from.
DAY, WEEK = 86_400, 7 * 86_400

References = tuple[list[Values], Flags]


@value_class
class Calendar:
    """`times` has the start of each window on the table's clock, and `hours` the length of a window if it is fixed."""

    times: Values
    hours: float | None
    holidays: Flags
    _found: dict[tuple[bytes, bytes], References] = field(default_factory=dict)  # Most columns ask for the same.

    @cached_property
    def seasons(self) -> list[Values]:
        """For each rhythm, every window's place in it: the time of day, and the time of the week."""
        seconds = self.times.astype("datetime64[s]").astype(int)
        if not self.hours:  # Scans at irregular times still follow the week.
            return [seconds // DAY % 7]
        return [seconds % length // 3_600 for length in (DAY, WEEK) if self.hours * 3_600 < length]

    @property
    def season(self) -> Values:
        return self.seasons[0] if self.seasons else np.zeros(len(self.times), int)

    def references(self, sound: Flags, scored: Values) -> References:
        """Sets of earlier sound windows for each scored one, padded with -1, and whether it has all its seasons."""
        if (key := (sound.tobytes(), scored.tobytes())) not in self._found:
            self._found[key] = self._references(sound, scored)
        return self._found[key]

    def _references(self, sound: Flags, scored: Values) -> References:
        before = sound & (np.arange(len(sound)) < scored[:, None])
        in_season = [_last(before & (places == places[scored, None]), SAME_SEASON) for places in self.seasons]
        knows_season = np.logical_and.reduce([found[:, 0] >= 0 for found in in_season] if self.hours else [])
        references = [_last(before, RECENT), *in_season]
        if self.hours == 24:
            days = self.times.astype("datetime64[D]")
            edge = (days == days.astype("datetime64[M]")) + 2 * (days + 1 == (days + 1).astype("datetime64[M]"))
            references.append(_last(before & (edge > 0) & (edge == edge[scored, None]), SAME_DAY_OF_MONTH))
        return references, np.broadcast_to(knows_season, scored.shape)


def _last(chosen: Flags, count: int) -> Values:
    """The last so many chosen positions of each row, newest first."""
    positions = np.pad(np.where(chosen, np.arange(chosen.shape[1]), -1), ((0, 0), (count, 0)), constant_values=-1)
    return np.sort(positions, axis=1)[:, : -count - 1 : -1]
