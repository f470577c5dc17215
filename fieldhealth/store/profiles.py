"""A table's profile in the store: its windows, their records, and their drift."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fieldhealth.core.profile_columns import DRIFT, PROFILE
from fieldhealth.core.sketches import FrequentItems, Sketch
from fieldhealth.store.connection import Connection, as_limit
from fieldhealth.store.tables import StoredTable

SNAPSHOT, BASELINE = "snapshot", "baseline"
VALUE_COUNTS = ":values"  # No metric can have this name.
Numbers = dict[str, Any]


class RecordKey(NamedTuple):
    slice_key: str | None
    slice_value: str | None
    model_id: str | None
    column_name: str


class Record(NamedTuple):
    """The statistics of one column in one window and slice."""

    data_type: str | None
    numbers: Numbers
    sketch: Sketch | None = None
    items: FrequentItems | None = None

    @classmethod
    def from_stored(cls, row: Mapping[str, Any]) -> "Record":
        sketch = Sketch.unpacked(row["sketch"]) if row["sketch"] else None
        items = FrequentItems(*json.loads(row["items"])) if row["items"] else None
        return cls(row["data_type"], json.loads(row["numbers"]), sketch, items)


Records = dict[RecordKey, Record]
Drifts = dict[RecordKey, Numbers]


class ProfileWindow(NamedTuple):
    """A row of `profile_windows`. Its times are points."""

    granularity: str
    start: int = 0
    end: int = 0
    as_at: int = 0
    stored_at: int = 0
    origin: str | None = None
    row_count: int = 0
    labelled: int = 0
    compared: bool = False
    profile_id: int | None = None
    id: int | None = None


_KEY = ", ".join(RecordKey._fields)
_OF_SERIES = "table_id = :table AND series = :series"
_WINDOWS_OF_TABLE = "(SELECT id FROM profile_windows WHERE table_id = :table)"
_dump = json.JSONEncoder(separators=(",", ":")).encode


class ProfileRepository:
    """The windows of one series. A profile starts a new series when its timestamp, zone or filter changes."""

    def __init__(self, db: Connection, table: StoredTable, series: str) -> None:
        self._db, self._table, self._series = db, table.id, series

    def current_id(self, recipe: str) -> int | None:
        """The id of the table's newest profile, if it has this series and recipe."""
        query = """SELECT iif(series = :series AND recipe = :recipe, id, NULL) FROM profiles
                   WHERE table_id = :table ORDER BY version DESC LIMIT 1"""
        id: int | None = self._db.value(query, table=self._table, series=self._series, recipe=recipe)
        return id

    def register(self, recipe: str, about: Numbers, excludes: Callable[[str], bool]) -> int:
        """Return the profile's id. A changed profile gets a new version, and loses the columns that it now excludes."""
        if id := self.current_id(recipe):
            statement = "UPDATE profiles SET about = :about WHERE id = :id AND about != :about"
            self._db.execute(statement, id=id, about=_dump(about))
            return id
        self._db.overwrite_deleted_data()
        for table in ("profile_records", "profile_drift"):
            for key in ("column_name", "slice_key"):
                rows = f"FROM {table} WHERE window_id IN {_WINDOWS_OF_TABLE}"
                names = self._db.column(f"SELECT DISTINCT {key} {rows} AND {key} IS NOT NULL", table=self._table)
                self._db.execute(
                    f"DELETE {rows} AND {key} IN :names", table=self._table, names=[*filter(excludes, names)]
                )
        version = self._db.value("SELECT count(*) FROM profiles WHERE table_id = :table", table=self._table)
        row = {"table_id": self._table, "version": version, "series": self._series, "recipe": recipe}
        return self._db.insert("profiles", row | {"about": _dump(about)})

    def windows(
        self, granularity: str, *, start: int = -(2**63), end: int = 2**63 - 1, newest: int = -1
    ) -> list[ProfileWindow]:
        """Those that lie between `start` and `end`, or only the `newest` so many of them, oldest first."""
        condition = 'granularity = :granularity AND start >= :start AND "end" <= :end'
        return self._windows(condition, newest, granularity=granularity, start=start, end=end)

    def window(self, granularity: str, start: int) -> ProfileWindow | None:
        return self._newest("granularity = :granularity AND start = :start", granularity=granularity, start=start)

    def baseline(self) -> ProfileWindow | None:
        return self.window(BASELINE, 0)

    def previous(self, granularity: str, start: int) -> ProfileWindow | None:
        """The last window that starts earlier. Empty windows are not stored, so Monday may follow Friday."""
        return self._newest("granularity = :granularity AND start < :start", granularity=granularity, start=start)

    def newest_of_version(self, granularity: str, profile_id: int | None) -> ProfileWindow | None:
        return self._newest("granularity = :granularity AND profile_id = :id", granularity=granularity, id=profile_id)

    def lacking_labels(self, granularity: str, end: int) -> list[ProfileWindow]:
        condition = 'granularity = :granularity AND labelled < row_count AND "end" <= :end'
        return self._windows(condition, -1, granularity=granularity, end=end)

    def lacking_drift(self, newest: int) -> list[ProfileWindow]:
        return self._windows("NOT compared AND granularity != 'baseline'", newest)

    def save(self, window: ProfileWindow, records: Records) -> None:
        """Replace what the window had. Its drift is then out of date, and so is that of the next window."""
        row = window._asdict() | {"table_id": self._table, "series": self._series}
        if window.id:
            self._db.execute("DELETE FROM profile_windows WHERE id = :id", id=window.id)
            self._db.execute("DELETE FROM profile_records WHERE window_id = :id", id=window.id)
        id = self._db.insert("profile_windows", row)
        rows = (
            (id, *key, it.data_type, _dump(it.numbers), it.items and _dump(it.items), it.sketch and it.sketch.packed())
            for key, it in records.items()
        )
        self._db.insert_rows("profile_records", rows)
        self._outdate_next(window)

    def delete(self, window: ProfileWindow) -> None:
        self._delete_windows([window.id])
        self._outdate_next(window)

    def outdate_baseline_drift(self, everywhere: bool) -> None:
        """Unless `everywhere`, this only affects the windows that were never compared with a baseline."""
        statement = f"""UPDATE profile_windows AS w SET compared = false
                        WHERE {_OF_SERIES} AND granularity != 'baseline'
                        AND (:everywhere OR NOT EXISTS (SELECT 1 FROM profile_drift
                            WHERE window_id = w.id AND column_name = ':table' AND other_start IS NULL))"""
        self._db.execute(statement, table=self._table, series=self._series, everywhere=everywhere)

    def records(self, window: ProfileWindow, column: str | None = None) -> Records:
        condition = "window_id = :id AND column_name = :column" if column else "window_id = :id"
        query = f"SELECT * FROM profile_records WHERE {condition} ORDER BY rowid"
        return {record_key(row): Record.from_stored(row) for row in self._db.rows(query, id=window.id, column=column)}

    def save_drift(self, window: ProfileWindow, records: Records, drifts: Mapping[ProfileWindow, Drifts]) -> None:
        """`drifts` are by the window that it was compared with. The numbers of a removed custom metric stay."""
        has_baseline = any(other.granularity == BASELINE for other in drifts)
        stale = "FROM profile_drift WHERE window_id = :id AND (:has_baseline OR other_start IS NOT NULL)"
        kept = {
            (row["other_start"] is None, record_key(row)): custom_numbers(json.loads(row["numbers"]))
            for row in self._db.rows(f"SELECT * {stale}", id=window.id, has_baseline=has_baseline)
        }
        self._db.execute(f"DELETE {stale}", id=window.id, has_baseline=has_baseline)
        for other, found in drifts.items():
            is_baseline = other.granularity == BASELINE
            edges = (None, None) if is_baseline else (other.start, other.end)
            rows = (
                (window.id, *edges, *key, records[key].data_type, _dump(kept.get((is_baseline, key), {}) | numbers))
                for key, numbers in found.items()
            )
            self._db.insert_rows("profile_drift", rows)
        self._db.execute("UPDATE profile_windows SET compared = true WHERE id = :id", id=window.id)

    def numbers(self, window: ProfileWindow, column: str | None, against: str | None) -> dict[RecordKey, Numbers]:
        """The window's statistics, or its drift against "previous" or "baseline". With no column, those of all."""
        rows = f"{_rows_against(against)} window_id = :id"
        if column:
            rows += " AND column_name = :column"
        found = self._db.rows(f"SELECT {_KEY}, numbers FROM {rows} ORDER BY rowid", id=window.id, column=column)
        return {record_key(row): json.loads(row["numbers"]) for row in found}

    def slice_numbers(
        self, windows: Sequence[ProfileWindow], key: RecordKey, against: str | None, of_each_model: Sequence[str] = ()
    ) -> dict[int | None, dict[RecordKey, Numbers]]:
        """As `numbers`, by window id, for the key's slice and model. Some columns may be `of_each_model`.

        The statistics of a column with few categories also have the count of each, under VALUE_COUNTS.
        """
        items = "NULL" if against else "iif(sketch IS NULL AND length(items) < 2000, items, NULL)"
        slice_key, slice_value, model_id = (
            f"{name} IS NULL" if value is None else f"{name} = :{name}"
            for name, value in zip(key._fields, key[:3], strict=False)
        )
        query = f"""SELECT window_id, {_KEY}, numbers, {items} FROM {_rows_against(against)} window_id IN :ids
                    AND {slice_key} AND {slice_value} AND ({model_id} OR column_name IN :columns) ORDER BY rowid"""
        found: dict[int | None, dict[RecordKey, Numbers]] = {window.id: {} for window in windows}
        for id, *names, text, listed in self._db.tuples(query, ids=[*found], columns=[*of_each_model], **key._asdict()):
            found[id][RecordKey(*names)] = numbers = json.loads(text)
            if listed:
                values, counts, _ = json.loads(listed)
                numbers[VALUE_COUNTS] = dict(zip(values, counts, strict=True))
        return found

    def slices(self, windows: Sequence[ProfileWindow]) -> list[tuple[str, str | None]]:
        """The key and value of each slice that has rows in one of these windows."""
        query = """SELECT DISTINCT slice_key, slice_value FROM profile_records
                   WHERE window_id IN :ids AND column_name = ':table' AND slice_key IS NOT NULL
                   ORDER BY 1, 2 NULLS LAST"""
        return list(self._db.tuples(query, ids=[window.id for window in windows]))

    def column_names(self, window: ProfileWindow) -> list[str]:
        query = "SELECT DISTINCT column_name FROM profile_records WHERE window_id = :id ORDER BY 1"
        return self._db.column(query, id=window.id)

    def prune(self, cutoff: int) -> None:
        """Delete the windows that ended and were stored before `cutoff`, except for the newest of each granularity."""
        query = f"""SELECT id FROM profile_windows AS w WHERE table_id = :table AND granularity != 'baseline'
                    AND "end" < :cutoff AND stored_at < :cutoff AND (series != :series OR start < (
                        SELECT max(start) FROM profile_windows WHERE {_OF_SERIES} AND granularity = w.granularity))"""
        self._delete_windows(self._db.column(query, table=self._table, series=self._series, cutoff=cutoff))

    def _windows(self, condition: str, newest: int, **parameters: Any) -> list[ProfileWindow]:
        columns = ", ".join(f'"{name}"' for name in ProfileWindow._fields)
        query = f"SELECT {columns} FROM profile_windows WHERE {_OF_SERIES} AND {condition} ORDER BY start DESC LIMIT :n"
        rows = self._db.tuples(query, table=self._table, series=self._series, n=as_limit(newest), **parameters)
        return list(map(ProfileWindow._make, rows))[::-1]

    def _newest(self, condition: str, **parameters: Any) -> ProfileWindow | None:
        return next(iter(self._windows(condition, 1, **parameters)), None)

    def _outdate_next(self, window: ProfileWindow) -> None:
        statement = f"""UPDATE profile_windows SET compared = false WHERE id = (SELECT id FROM profile_windows
                        WHERE {_OF_SERIES} AND granularity = :granularity AND start > :start ORDER BY start LIMIT 1)"""
        keys = {"granularity": window.granularity, "start": window.start}
        self._db.execute(statement, table=self._table, series=self._series, **keys)

    def _delete_windows(self, ids: list[Any]) -> None:
        for table, key in (("profile_records", "window_id"), ("profile_drift", "window_id"), ("profile_windows", "id")):
            self._db.execute(f"DELETE FROM {table} WHERE {key} IN :ids", ids=ids)


def _rows_against(against: str | None) -> str:
    """The table with the statistics or with that drift, and the start of a condition."""
    if against is None:
        return "profile_records WHERE"
    return f"profile_drift WHERE other_start {'IS NULL' if against == BASELINE else 'IS NOT NULL'} AND"


def record_key(row: Mapping[str, Any]) -> RecordKey:
    return RecordKey(row["slice_key"], row["slice_value"], row["model_id"], row["column_name"])


def custom_numbers(numbers: Numbers) -> Numbers:
    """Those of custom metrics, which are kept after their definitions are removed."""
    return {name: value for name, value in numbers.items() if name not in PROFILE and name not in DRIFT}
