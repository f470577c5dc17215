"""A table's profiles in the store: windows, their records, and their drift."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from fieldhealth.profile_columns import DRIFT, PROFILE
from fieldhealth.sketches import Commonest, Sketch

SNAPSHOT, BASELINE = "snapshot", "baseline"
Numbers = dict[str, Any]


class Place(NamedTuple):
    slice_key: str | None
    slice_value: str | None
    model: str | None
    column: str


class Record(NamedTuple):
    data_type: str | None
    numbers: Numbers
    sketch: Sketch | None = None
    items: Commonest | None = None


Records = dict[Place, Record]
Drifts = dict[Place, Numbers]


class Shelved(NamedTuple):
    """A row of `profile_windows`."""

    id: int | None
    profile_id: int
    series: str
    granularity: str
    start: int
    end: int
    as_at: int
    stored_at: int
    origin: str | None
    row_count: int
    labelled: int
    compared: bool = False


_PLACE = "slice_key, slice_value, model_id, column_name"
OF_TABLE = "SELECT id FROM profile_windows WHERE profile_id IN (SELECT id FROM profiles WHERE table_name = ?1)"
_dump = json.JSONEncoder(separators=(",", ":")).encode


class Shelf:
    """The windows of one series. It works inside a transaction."""

    def __init__(self, connection: sqlite3.Connection, series: str) -> None:
        self.execute, self.many, self.series = connection.execute, connection.executemany, series

    def enrol(self, table: str, recipe: str, about: Numbers, hides: Callable[[str], bool]) -> int:
        """The id of the profile as it is now. What was kept of a column that it now hides is wiped."""
        query = "SELECT id, version, series, recipe FROM profiles WHERE table_name = ? ORDER BY version"
        known = self.execute(query, [table]).fetchall()
        if known and known[-1][2:] == (self.series, recipe):
            self.execute("UPDATE profiles SET about = ?1 WHERE id = ?2 AND about != ?1", [_dump(about), known[-1][0]])
            return int(known[-1][0])
        self.execute("PRAGMA secure_delete = ON")
        for kept, key in product(("profile_records", "profile_drift"), ("column_name", "slice_key")):
            own = f"FROM {kept} WHERE window_id IN ({OF_TABLE})"
            names = self.execute(f"SELECT DISTINCT {key} {own} AND {key} NOT NULL", [table]).fetchall()
            self.many(f"DELETE {own} AND {key} = ?2", [(table, name) for (name,) in names if hides(name)])
        values = [table, len(known), self.series, recipe, _dump(about)]
        return int(self.execute("INSERT INTO profiles VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid or 0)

    def windows(self, granularity: str | None, where: str = "true", *values: Any, newest: int = -1) -> list[Shelved]:
        """In order."""
        query = f"SELECT * FROM profile_windows WHERE series = ? AND granularity {'=' if granularity else 'IS NOT'} ?"
        rows = self.execute(
            f"{query} AND {where} ORDER BY start DESC LIMIT ?", [self.series, granularity, *values, newest]
        )
        return [Shelved(*row) for row in rows][::-1]

    def window(self, granularity: str, start: int) -> Shelved | None:
        return next(iter(self.windows(granularity, "start = ?", start)), None)

    def before(self, window: Shelved) -> list[Shelved]:
        """The last one before it that had rows, if any: Monday may follow Friday."""
        return self.windows(window.granularity, "start < ?", window.start, newest=1)

    def drop(self, window: Shelved) -> None:
        drop_windows(self.execute, "(?)", [window.id])
        self._outdate_next(window)

    def put(self, window: Shelved, records: Records) -> None:
        """In place of what it had. Its drift, and that of the windows that are compared with it, is out of date."""
        marks = ", ".join("?" * len(window))
        number = self.execute(f"INSERT OR REPLACE INTO profile_windows VALUES ({marks})", window).lastrowid
        self.execute("DELETE FROM profile_records WHERE window_id = ?", [number])
        rows = (
            (
                number,
                *place,
                it.data_type,
                _dump(it.numbers),
                it.items and _dump(it.items),
                it.sketch and it.sketch.packed(),
            )
            for place, it in records.items()
        )
        self.many("INSERT INTO profile_records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._outdate_next(window)

    def _outdate_next(self, window: Shelved) -> None:
        query = """UPDATE profile_windows SET compared = 0 WHERE id = (
                   SELECT id FROM profile_windows WHERE series = ? AND granularity = ? AND start > ? ORDER BY start)"""
        self.execute(query, [self.series, window.granularity, window.start])

    def outdate(self, all: bool) -> None:
        """Unless `all`, only the windows that were never compared with a baseline."""
        query = """UPDATE profile_windows AS w SET compared = 0 WHERE series = ? AND granularity != 'baseline'
                   AND (? OR NOT EXISTS (SELECT 1 FROM profile_drift
                       WHERE window_id = w.id AND column_name = ':table' AND other_start IS NULL))"""
        self.execute(query, [self.series, all])

    def records(self, window: Shelved) -> Records:
        query = f"SELECT {_PLACE}, data_type, numbers, sketch, items FROM profile_records WHERE window_id = ?"
        return {Place(*row[:4]): unpacked(*row[4:]) for row in self.execute(f"{query} ORDER BY rowid", [window.id])}

    def put_drift(self, window: Shelved, records: Records, drifts: Mapping[Shelved, Drifts]) -> None:
        """`drifts` are by the other window. A number that they lack stays, since it is a retired metric's."""
        based = any(other.granularity == BASELINE for other in drifts)
        query = f"""DELETE FROM profile_drift WHERE window_id = ? AND (? OR other_start NOT NULL)
                    RETURNING other_start IS NULL, {_PLACE}, numbers"""
        old = {row[:5]: retired(json.loads(row[5])) for row in self.execute(query, [window.id, based]).fetchall()}
        for other, found in drifts.items():
            edges = (None, None) if other.granularity == BASELINE else (other.start, other.end)
            merged = ((place, old.get((edges[0] is None, *place), {}) | numbers) for place, numbers in found.items())
            rows = ((window.id, *edges, *place, records[place].data_type, _dump(it)) for place, it in merged)
            self.many("INSERT INTO profile_drift VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.execute("UPDATE profile_windows SET compared = 1 WHERE id = ?", [window.id])

    def numbers(self, window: Shelved, column: str | None, against: str | None) -> Iterator[tuple[Place, Numbers]]:
        """Of its records, or of its drift against the previous window or the baseline; of one column, or all."""
        source = "profile_records WHERE"
        if against:
            source = f"profile_drift WHERE other_start IS {'NOT ' * (against != BASELINE)}NULL AND"
        rows = self.execute(
            f"SELECT {_PLACE}, numbers FROM {source} window_id = ? AND column_name {'=' if column else 'IS NOT'} ?",
            [window.id, column],
        )
        return ((Place(*row[:4]), json.loads(row[4])) for row in rows)

    def names(self, window: Shelved) -> list[str]:
        query = "SELECT DISTINCT column_name FROM profile_records WHERE window_id = ?"
        return [name for (name,) in self.execute(query, [window.id])]

    def prune(self, table: str, cutoff: int) -> None:
        """What both ended and was stored before then, but not the newest of its granularity."""
        query = f"""SELECT id FROM profile_windows AS w WHERE id IN ({OF_TABLE}) AND granularity != 'baseline'
                    AND "end" < ?2 AND stored_at < ?2 AND (series != ?3 OR start < (
                        SELECT max(start) FROM profile_windows WHERE series = ?3 AND granularity = w.granularity))"""
        drop_windows(self.execute, f"({query})", [table, cutoff, self.series])


def drop_windows(execute: Any, ids: str, values: list[Any]) -> None:
    for table, key in (("profile_records", "window_id"), ("profile_drift", "window_id"), ("profile_windows", "id")):
        execute(f"DELETE FROM {table} WHERE {key} IN {ids}", values)


def unpacked(data_type: str | None, numbers: str, sketch: bytes | None, items: str | None) -> Record:
    found = (Sketch.unpacked(sketch) if sketch else None, Commonest(*json.loads(items)) if items else None)
    return Record(data_type, json.loads(numbers), *found)


def retired(numbers: Numbers) -> Numbers:
    """Those of custom metrics, which outlive their definitions."""
    return {name: value for name, value in numbers.items() if name not in PROFILE and name not in DRIFT}
