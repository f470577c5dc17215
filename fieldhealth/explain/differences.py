"""The rows of a compare incident, with the values of both tables, and what their changes have in common."""

import polars as pl

from fieldhealth.comparing import DIFFERENCE, describe_changes
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import counted
from fieldhealth.explain.incident_rows import IncidentRows, Row
from fieldhealth.scanning.compare_step import differing_rows
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot


def rows_that_differ(case: IncidentRows) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows of all the windows that still fail, and notes on them."""
    parts = [_of_window(case, scan.slot)[0] for scan in case.failures()]
    rows = pl.concat(parts, how="diagonal_relaxed")
    if case.monitor.span:  # Such windows overlap.
        rows = rows.unique(maintain_order=True)
    return rows, [] if rows.height else ["the tables no longer differ"]


def explain_differences(case: IncidentRows, slot: Slot) -> Row:
    rows, changes = _of_window(case, slot)
    counts = {kind: int((rows[DIFFERENCE] == kind).sum()) for kind in ("missing", "extra", "changed")}
    found = ", ".join(f"{counted(count, 'row')} {kind}" for kind, count in counts.items() if count)
    text = " ".join([f"{found or 'The tables no longer differ'}.", *changes])
    return {"text": text, "conditions": [], **counts}


def _of_window(case: IncidentRows, slot: Slot) -> tuple[pl.DataFrame, list[str]]:
    if not case.monitor.key:
        hint = "Give it or its table a key, and it will pair the rows."
        raise ConfigError.of(Code.NOT_FOUND, f"{case.monitor.title} compares only totals, so it has no rows", hint)
    comparison, rows = differing_rows(Task(case.monitor, [slot]), case.source)
    return rows, describe_changes(comparison, rows)
