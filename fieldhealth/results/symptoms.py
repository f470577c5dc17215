"""The ways in which an incident can fail, as far as they point to a cause."""

from typing import Any, Literal

# A table cannot be read, has no rows, has too few rows or has no recent rows. Any other fault is "bad".
Symptom = Literal["unreadable", "empty", "short", "late", "bad"]

MISSING_DATA: tuple[Symptom, ...] = ("empty", "late")


def symptom_of(
    cause: str, has_monitor: bool, has_group: bool, test: str, metric: str, value: Any, lower: Any
) -> Symptom:
    """`test`, `metric`, `value` and `lower` are those of the incident's latest failure."""
    if not has_monitor:
        return "unreadable" if cause == "error" else "empty"
    if cause == "error":
        return "bad"
    if test == "freshness" and not has_group:
        return "late"
    counts_rows = test in ("volume", "watch") and metric == "row_count"
    if counts_rows and not (value or has_group):
        return "empty"
    if counts_rows and lower is not None and float(value or 0) < float(lower):
        return "short"
    return "bad"
