"""What a summary keeps of how its window was judged, and what that means for the windows after it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fieldhealth.thresholds import Flags

# A finding's subject is a column's name, or one of these.
ROWS, TIMELINE, KEY, SCHEMA = "\0rows", "\0timeline", "\0key", "\0schema"
NEW_VALUE = "new value"  # This kind of finding fails once, and is then normal.
LONGEST_ODDITY = 2  # In windows.


class Failure(NamedTuple):
    """Failures with the same `incident_key` share an incident."""

    subject: str
    kind: str
    is_certain: bool  # It is too clear to be an oddity of the real data.
    incident_key: str = ""
    message: str = ""  # It is empty if the failure is not reported.
    row_test: Sequence[Any] | None = None


class WindowVerdict(NamedTuple):
    failures: Sequence[Failure] = ()
    fault_began: int | None = None  # The point of the first window of the oldest fault that goes on.

    @classmethod
    def from_list(cls, stored: Sequence[Any]) -> Self:
        return cls([Failure(*it) for it in stored[0]], *stored[1:]) if stored else cls()


class Feedback(NamedTuple):
    """For one subject, a flag for each window."""

    faults: Flags
    excused: Flags


def feedback_by_subject(
    verdicts: Sequence[WindowVerdict], excused_keys: Sequence[set[str]], has_rows: Flags
) -> dict[str, Feedback]:
    """The last window is the one to judge. `excused_keys` has each window's incidents that a person has called normal.

    A slight change in the mix that soon ended by itself is learned from, so that a table's oddities page less often.
    """
    marks: dict[str, Flags] = {}
    for at, verdict in enumerate(verdicts[:-1]):
        for failure in verdict.failures:
            if failure.kind != NEW_VALUE:
                failed, certain, excused = marks.setdefault(failure.subject, np.zeros((3, len(verdicts)), bool))
                (excused if failure.incident_key in excused_keys[at] else failed)[at] = True
                certain[at] |= failure.is_certain
    found = {}
    for subject, (failed, certain, excused) in marks.items():
        runs = np.cumsum(~failed & has_rows & (np.arange(len(failed)) < len(failed) - 1))
        lasts = (np.bincount(runs, failed)[runs] > LONGEST_ODDITY) | (runs == runs[-1])
        found[subject] = Feedback(failed & (certain | lasts), excused & ~failed)
    return found
