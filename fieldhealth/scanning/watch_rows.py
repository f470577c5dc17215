"""Go back to the rows of a watched table's findings."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from fieldhealth import metrics as m
from fieldhealth.checks.watch import CONTENTS
from fieldhealth.core import codes
from fieldhealth.core.groups import spelling
from fieldhealth.core.windows import point_of
from fieldhealth.engines import Reader, RowFilter, Rule, code_name
from fieldhealth.scanning.rows import MonitorRows
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.timing import Slot
from fieldhealth.scanning.watch_history import incident_groups, stored_verdict
from fieldhealth.watch.measuring import NAMED_ROWS, NAMED_SHARE, add_struct_fields, binned_lengths
from fieldhealth.watch.row_tests import RowTest
from fieldhealth.watch.summaries import RARE, item_of


class StoredFinding(NamedTuple):
    message: str
    test: RowTest | None  # It has none if rows are missing, or if it is about the table as a whole.


def stored_findings(source: OpenSource, incident_id: int, slots: Sequence[Slot]) -> list[list[StoredFinding]]:
    """What an incident's scans found in each slot. The list is empty once a window is repaired or forgotten."""
    assert source.context.store
    with source.context.store.read() as tx:
        incident, history = tx.incidents.find(incident_id), tx.table(source.job.table).history
        assert incident

        def of_slot(point: int) -> Iterator[StoredFinding]:
            for entry in history.entries(incident.series, CONTENTS, point, 1):
                for it in stored_verdict(entry).failures if entry.point == point else ():
                    if it.message and history.groups.ids(incident_groups(it.incident_key)) == [incident.group_id]:
                        yield StoredFinding(it.message, RowTest(*it.row_test) if it.row_test else None)

        return [list(of_slot(point_of(slot.at) if slot.window else incident.last_point)) for slot in slots]


def locate(scope: MonitorRows, test: RowTest) -> tuple[MonitorRows, RowFilter]:
    """Return a scope that has the columns which the test needs, and the filter that finds the test's rows in it."""
    add_struct_fields(scope.reader.table)
    reader, column = copy(scope.reader), test.columns[0]
    if test.kind != "redelivered":
        reader.earlier = None
    rule: Rule
    match test.kind:
        case "null":
            rule = m.IsNull(column)
        case "duplicate" | "redelivered":
            rule = m.Duplicate(tuple(test.columns))
        case "values":
            rule = m.Among(column, _values_of(reader, column, test.items))
        case _:
            is_text = test.kind in ("lengths", "characters", "not ascii")
            reader.table.column(column, "text" if is_text else "time" if _is_time(reader, column) else "number")
            code = codes.TextCode(column) if is_text else codes.NumberCode(column, codes.Bins(*test.detail))
            reader = reader.with_codes([code])
            present = np.array(list(_counts(reader, code_name(code))), np.int64)
            rule = m.Among(code_name(code), tuple(present[_has_items(test, present)].tolist()))
    focus = RowFilter([rule], (), ())
    if test.slice:
        by, item = test.slice
        groups = [(value,) for value in _values_of(reader, by, [item])]
        focus = RowFilter([rule] if groups else [], [by], groups)
    return MonitorRows(scope.monitor, reader), focus


def _is_time(reader: Reader, column: str) -> bool:
    return reader.table.column(column).dtype.is_temporal()


def _counts(reader: Reader, column: str) -> dict[Any, int]:
    """The rows of each of a column's values."""
    found = reader.measure({(column,): [m.Rows()]}, lambda rows: None)[column,]
    pairs = zip(found.groups.keys, found.values[m.Rows()].tolist(), strict=True)
    return {value: rows for (value,), rows in pairs if value is not None}


def _values_of(reader: Reader, column: str, items: Sequence[int]) -> tuple[Any, ...]:
    counts = _counts(reader, column)
    common = max(NAMED_SHARE * sum(counts.values()), NAMED_ROWS) if RARE in items else 0
    return tuple(value for value, rows in counts.items() if rows < common or item_of(spelling(value)) in items)


def _has_items(test: RowTest, found: np.ndarray) -> np.ndarray:
    """Whether each of these codes is one that the test means."""
    bins, kinds = np.divmod(found, codes.NUMBER_KINDS)
    lengths, shapes = np.divmod(found, codes.PER_CHARACTER)
    match test.kind:
        case "bins" | "lengths":
            items = bins if test.kind == "bins" else binned_lengths(lengths)
            return np.asarray((test.items[0] <= items) & (items <= test.items[1]))
        case "kinds":
            return np.isin(kinds, test.items)
        case "characters":
            digit = codes.PLACES[::-1].index(test.detail)
            characters = shapes // codes.CHARACTER_KINDS**digit % codes.CHARACTER_KINDS
            return np.asarray(np.isin(characters, test.items) & (shapes != codes.NOT_ASCII))
        case "not ascii":
            return np.asarray(shapes == codes.NOT_ASCII)
    return np.ones(len(found), bool)  # All its values have risen or fallen.
