"""Write one scan of one table, inside its transaction."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from fieldhealth.groups import Groups
from fieldhealth.results import ERROR, FAILED, LEARNING, PASSED, STATUSES, Reading
from fieldhealth.store.database import insert_columns
from fieldhealth.text import from_json, plain
from fieldhealth.thresholds import Fixed
from fieldhealth.windows import Window, point_of


@dataclass(frozen=True)
class Filing:
    """Where a monitor's results go.

    `clock` names what cuts the windows, `slice` adds the filter and grouping, and `series` adds the test.
    """

    at: datetime
    window: Window | None
    clock: str
    slice: str
    series: str
    windowed: bool  # Its window selects the rows, so it can be scanned later too.

    @cached_property
    def point(self) -> int:
        return point_of(self.at)


class Ledger:
    def __init__(self, connection: sqlite3.Connection, table: str, now: datetime) -> None:
        self.connection, self.table, self.now = connection, table, now
        self.time = now.astimezone(UTC).isoformat(timespec="seconds")
        self._group_ids: dict[int, tuple[Groups, list[int]]] = {}
        self._new_groups: dict[str, tuple[int, str | None]] = {}

    def enrol(self, series: Mapping[str, str], project: str | None) -> dict[str, int]:
        """Note each monitor's series and project, and give the ids of all the table's monitors."""
        self.connection.executemany(
            """INSERT INTO monitors (table_name, name, project, series) VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT (table_name, name) DO UPDATE SET project = coalesce(?3, project), series = ?4
               WHERE project IS NOT coalesce(?3, project) OR series != ?4""",
            [(self.table, name, project, digest) for name, digest in series.items()],
        )
        query = "SELECT name, id FROM monitors WHERE table_name = ?"
        return dict(self.connection.execute(query, [self.table]))

    def group_ids(self, groups: Groups) -> list[int]:
        """A group that the store does not know gets a free id, which `save_groups` makes its own."""
        if not groups.columns:
            return [0]
        if id(groups) not in self._group_ids:
            found = self.connection.execute(
                """SELECT g.id FROM json_each(?) AS j
                   LEFT JOIN groups AS g ON g.table_name = ? AND g.identity = j.value ORDER BY j.key""",
                [json.dumps(groups.identities), self.table],
            )
            ids = [number or self._new_group(groups, index) for index, (number,) in enumerate(found)]
            self._group_ids[id(groups)] = groups, ids
        return self._group_ids[id(groups)][1]

    def groups(self, columns: tuple[str, ...], ids: list[int]) -> Groups:
        query = "SELECT id, identity, label FROM groups WHERE id IN (SELECT value FROM json_each(?))"
        known = {number: (identity, label) for identity, (number, label) in self._new_groups.items()}
        known |= {row[0]: row[1:] for row in self.connection.execute(query, [json.dumps(ids)])}
        found = Groups(columns, [tuple(from_json(known[number][1] or "{}").values()) for number in ids])
        found.identities = [known[number][0] for number in ids]
        self._group_ids[id(found)] = found, ids
        return found

    def _new_group(self, groups: Groups, index: int) -> int:
        if (identity := groups.identities[index]) not in self._new_groups:
            self._new_groups[identity] = next(self._free_group_ids), groups.json[index]
        return self._new_groups[identity][0]

    @cached_property
    def _free_group_ids(self) -> Iterator[int]:
        return self._free_ids("groups")

    def save_groups(self) -> None:
        rows = ((number, self.table, identity, label) for identity, (number, label) in self._new_groups.items())
        self.connection.executemany("INSERT INTO groups VALUES (?, ?, ?, ?)", rows)

    def put(self, scan: Mapping[str, Any], found: Mapping[int, tuple[Filing, Sequence[Reading]]]) -> None:
        """Add the scan, with the readings of each monitor by its id."""
        scan_id, newest = next(self._free_ids("scans")), max(filing.point for filing, _ in found.values())
        row = {"id": scan_id, "table_name": self.table, "stored_at": self.time, "point": newest, **scan}
        insert_columns(self.connection, "scans", {name: [value] for name, value in row.items()})
        kept, ids, rows = self._make_room(found), self._free_ids("readings"), []
        for monitor_id, (filing, readings) in found.items():
            window = filing.window.to_dict().values() if filing.window else (None, None)
            place = (filing.series, filing.clock, filing.point, filing.at.isoformat(), *window)
            day = (filing.window.end - timedelta(seconds=1) if filing.window else filing.at).date().isoformat()
            for reading in () if monitor_id in kept else readings:
                monitor, measure, broken = reading.monitor, reading.measure, int(bool(reading.problem))
                about = (monitor.test, monitor.subject, measure.name, measure.threshold.mode)
                number = next(ids)
                own = (monitor.level, monitor.dimension, *_verdict(reading), day, *_scored(reading))
                rows.append((number, scan_id, monitor_id, broken, *place, *about, *own))
                self._put_results(number, reading)
        self.connection.executemany(f"INSERT INTO readings VALUES ({', '.join('?' * 21)})", rows)

    def _make_room(self, found: Mapping[int, tuple[Filing, Sequence[Reading]]]) -> set[int]:
        """Delete what a rerun replaces. An error replaces nothing that was measured: give those monitors."""
        points = json.dumps(list({filing.point for filing, _ in found.values()}))
        kept, replaced = set(), []
        for number, monitor_id, series, point, broken in self.connection.execute(
            """SELECT id, monitor_id, series, point, broken FROM readings
               WHERE point IN (SELECT value FROM json_each(?))""",
            [points],
        ):
            if monitor_id in found:
                filing, readings = found[monitor_id]
                if (series, point) == (filing.series, filing.point):
                    if readings[0].problem and not broken:
                        kept.add(monitor_id)
                    else:
                        replaced.append([number])
        if replaced:
            self.connection.executemany("DELETE FROM results WHERE reading_id = ?", replaced)
            self.connection.executemany("DELETE FROM readings WHERE id = ?", replaced)
        return kept

    def inherit(self, monitor_id: int, filing: Filing, readings: Sequence[Reading]) -> None:
        """A result that fails again when its window is scanned again stays with the incident that it had."""
        query = """SELECT x.group_id, i.id FROM readings AS r CROSS JOIN results AS x ON x.reading_id = r.id
                   CROSS JOIN incidents AS i ON i.id = x.incident_id
                   WHERE r.series = ? AND r.point = ? AND r.monitor_id = ? AND i.resolution IS NOT 'retired'
                       AND i.cause != 'error' AND (i.monitor_id IS NULL) = ?"""
        for reading in (reading for reading in readings if reading.fails.any()):
            keys = [filing.series, filing.point, monitor_id, reading.empty]
            old, ids = dict(self.connection.execute(query, keys)), self.group_ids(reading.groups)
            reading.incidents = {at: old[ids[at]] for at in reading.fails.nonzero()[0].tolist() if ids[at] in old}

    def _put_results(self, reading_id: int, reading: Reading) -> None:
        numbers = reading.numbers()
        ids = self.group_ids(reading.groups)
        columns: dict[str, Sequence[Any]] = {"reading_id": [reading_id], "group_id": ids, "row_count": numbers.rows}
        columns["status"], columns["failing"] = numbers.status, numbers.failing
        columns["value"] = list(map(_storable, numbers.value)) if reading.values.dtype.kind in "Ou" else numbers.value
        for name, edges in (("lower", numbers.lower), ("upper", numbers.upper)):
            columns[name] = [_storable(edges[0])] if isinstance(reading.band, Fixed) else edges
        if reading.incidents:
            columns["incident_id"] = list(map(reading.incidents.get, range(len(ids))))
        if reading.problem:  # Its hint can show a row value, so that is not kept.
            columns["message"] = [reading.problem.brief]
        elif "failed" in numbers.status or "no_data" in numbers.status:
            rows = zip(*numbers, strict=True)
            columns["message"] = [reading.message(*row) if row[0] in ("failed", "no_data") else None for row in rows]
        insert_columns(self.connection, "results", columns)

    def _free_ids(self, table: str) -> Iterator[int]:
        [last] = self.connection.execute(f"SELECT max(id) FROM {table}").fetchone()
        return count((last or 0) + 1)


def _verdict(reading: Reading) -> tuple[str, int]:
    """A monitor that has learned some groups has passed, and no_data counts only where it fails the run."""
    found = np.bincount(reading.status, minlength=len(STATUSES)).tolist()
    ranked = {"error": found[ERROR], "failed": found[FAILED], "no_data": reading.incidents}
    ranks = [*ranked.items(), ("passed", found[PASSED]), ("learning", found[LEARNING]), ("no_data", True)]
    return next((status, rank) for rank, (status, has) in enumerate(ranks) if has)


def _scored(reading: Reading) -> tuple[int | None, int | None]:
    if reading.failing is None:
        return None, None
    rows = reading.rows * reading.judged
    return int(rows.sum()), int(np.minimum(reading.failing, rows).sum())  # A query can return a row many times.


def _storable(number: Any) -> Any:
    too_long = isinstance(number, Decimal) or (isinstance(number, int) and not -(2**63) <= number < 2**63)
    return plain(number) if too_long else number
