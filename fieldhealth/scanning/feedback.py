"""Apply incidents and people's feedback to a history, before a band is learned from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.store.feedback import FailedSpan, FeedbackRepository
from fieldhealth.store.history import positions_among
from fieldhealth.thresholds import Auto, AutoVolume, Flags, History, LearnedThreshold
from fieldhealth.thresholds.normal import at_new_level, lasting_faults


def with_feedback(
    history: History, feedback: FeedbackRepository, series: str, measure: Measure, points: list[int], ids: list[int]
) -> History:
    """Mark the faults, and move what came before an accepted change to its level. `points` are those of the scans."""
    threshold = measure.threshold
    assert isinstance(threshold, LearnedThreshold)
    spans = feedback.failed_spans(series, points[0])
    changes = by_position(feedback.accepted_changes(series, measure.name, points[0]), ids)
    if not (spans or changes):
        return history
    values, failed = history.values.copy(), _covered(spans, points, ids)
    for column, first, last, expected, accepted in changes:
        start, end = np.searchsorted(points, first), np.searchsorted(points, last, side="right")
        if start < len(points):
            kind = threshold.kind if isinstance(threshold, Auto) else None
            values[:start, column] = at_new_level(values[:start, column], kind, expected, float(accepted))
            if kind and kind.has_ceiling and accepted > expected:  # The start of a creep must not be the best level.
                values[start:end, column] = np.maximum(values[start:end, column], float(accepted))
            failed[start:end, column] = False
    faults = lasting_faults(failed, values, threshold.shortest_fault)
    if isinstance(threshold, AutoVolume):  # It has its own rule for empty windows, which can tell a closed day.
        faults &= history.rows > 0
    return replace(history, values=values, faults=faults | _covered([it for it in spans if it.confirmed], points, ids))


def by_position(rows: Sequence[Sequence[Any]], ids: list[int]) -> list[Any]:
    """Put a group's position among `ids` in place of its id, which starts each row. Other groups' rows are left out."""
    if not rows:
        return []
    positions = positions_among(ids, np.array([group for group, *_ in rows], int)).tolist()
    return [(at, *rest) for at, (_, *rest) in zip(positions, rows, strict=True) if at >= 0]


def _covered(spans: Sequence[FailedSpan], points: list[int], ids: list[int]) -> Flags:
    """For each scan and group, whether it lies in one of the spans."""
    groups, firsts, lasts, _ = np.array(spans, int).reshape(-1, len(FailedSpan._fields)).T
    columns = positions_among(ids, groups)
    edges = np.zeros((len(points) + 1, len(ids) + 1), np.int32)  # The spare last column takes the other groups.
    np.add.at(edges, (np.searchsorted(points, firsts), columns), 1)
    np.add.at(edges, (np.searchsorted(points, lasts, side="right"), columns), -1)
    return np.asarray(edges.cumsum(0)[:-1, :-1] > 0)
