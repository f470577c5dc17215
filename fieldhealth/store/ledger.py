"""One table's part of the store, during the transaction of one scan."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np

from fieldhealth.groups import Groups, Key
from fieldhealth.results import Reading, Status
from fieldhealth.text import from_json, plain, to_json
from fieldhealth.thresholds import Values
from fieldhealth.windows import TICK, Window

REMEMBERED_SCANS = (
    5  # A group that has vanished is reported for this many scans, or while it has an incident.
)
HISTORY_SCANS = 1_000  # How far back to look for the earlier values of a group that is seldom there.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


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

    @property
    def point(self) -> int:
        return (self.at - _EPOCH) // TICK


class Ledger:
    def __init__(self, connection: sqlite3.Connection, table: str, now: datetime) -> None:
        self.connection, self.table, self.now = connection, table, now
        self.time = now.astimezone(UTC).isoformat(timespec="seconds")
        self._group_ids: dict[int, tuple[Groups, list[int]]] = {}

    def monitor_ids(self) -> dict[str, int]:
        return dict(
            self.connection.execute("SELECT name, id FROM monitors WHERE table_name = ?", [self.table])
        )

    def enrol(self, series: Mapping[str, str], project: str | None) -> None:
        self.connection.executemany(
            """INSERT INTO monitors (table_name, name, project, series) VALUES (?, ?, ?, ?)
               ON CONFLICT (table_name, name) DO UPDATE
               SET project = coalesce(excluded.project, project), series = excluded.series""",
            [(self.table, name, project, digest) for name, digest in series.items()],
        )

    def is_backfill(self, filing: Filing, monitor_id: int | None) -> bool:
        """Whether a later window was scanned: by this monitor or, if it is new, by any on the same clock.

        A scan dated in the future does not count against one that is not. One mistyped date would otherwise
        turn every real run into a backfill, and no incident would open again.
        """
        now = (self.now - _EPOCH) // TICK
        newest = "SELECT point FROM readings WHERE {} AND NOT broken AND point <= :until ORDER BY point DESC LIMIT 1"
        [point] = self.connection.execute(
            f"SELECT coalesce(({newest.format('series = :series AND +monitor_id = :id')}), ({newest.format('clock = :clock')}))",
            {
                "series": filing.series,
                "id": monitor_id,
                "clock": filing.clock,
                "until": now if filing.point <= now else 2**62,
            },
        ).fetchone()
        return point is not None and point > filing.point

    def group_ids(self, groups: Groups, create: bool = False) -> list[int]:
        """-1 for a group that the store does not know."""
        if not groups.columns:
            return [0]
        if id(groups) not in self._group_ids:
            found = self.connection.execute(
                """SELECT coalesce(g.id, -1) FROM json_each(?) AS j
                   LEFT JOIN groups AS g ON g.table_name = ? AND g.identity = j.value ORDER BY j.key""",
                [json.dumps(groups.identities), self.table],
            )
            self._group_ids[id(groups)] = groups, [number for (number,) in found]
        ids = self._group_ids[id(groups)][1]
        if create and -1 in ids:
            new = [index for index, number in enumerate(ids) if number < 0]
            [last] = self.connection.execute("SELECT max(id) FROM groups").fetchone()
            for number, index in enumerate(new, last + 1):
                ids[index] = number
            rows = ((ids[i], self.table, groups.identities[i], to_json(groups.label(i))) for i in new)
            self.connection.executemany("INSERT INTO groups VALUES (?, ?, ?, ?)", rows)
            # Other sets of groups may have looked for the new ones in vain.
            self._group_ids = {key: pair for key, pair in self._group_ids.items() if -1 not in pair[1]}
        return ids

    def vanished(self, filings: Collection[Filing], present: Groups) -> dict[str, Key]:
        """The groups of a slice that are not present, but were lately or have an unresolved incident."""
        filing = next(iter(filings))
        missing = self.connection.execute(
            """SELECT identity, label FROM groups WHERE id > 0 AND id IN (
                   SELECT group_id FROM results WHERE row_count > 0 AND reading_id IN (
                       SELECT max(id) FROM readings
                       WHERE clock = :clock AND slice = :slice AND point < :point AND NOT broken
                       GROUP BY point ORDER BY point DESC LIMIT :scans)
                   UNION
                   SELECT group_id FROM incidents
                   WHERE status != 'resolved' AND table_name = :table AND first_point <= :point
                       AND series IN (SELECT value FROM json_each(:series))
                   EXCEPT SELECT value FROM json_each(:present))""",
            {
                "clock": filing.clock,
                "slice": filing.slice,
                "point": filing.point,
                "scans": REMEMBERED_SCANS,
                "table": self.table,
                "series": json.dumps([filing.series for filing in filings]),
                "present": json.dumps(self.group_ids(present)),
            },
        )
        return {identity: tuple(from_json(label).values()) for identity, label in missing}

    def history(self, filing: Filing, metric: str, groups: Groups, depth: int) -> Values:
        """The last `depth` values of each group before this scan: oldest first, NaN where there are fewer."""
        ids = np.array(self.group_ids(groups))
        history = np.full((len(ids), depth), np.nan)
        room = np.where(ids >= 0, depth, 0)
        order = np.argsort(ids)
        earlier = self.connection.execute(
            """SELECT group_concat(id) FROM readings WHERE series = ? AND metric = ? AND point < ? AND NOT broken
               GROUP BY point ORDER BY point DESC LIMIT ?""",
            [filing.series, metric, filing.point, max(HISTORY_SCANS, depth)],
        )
        for (readings,) in earlier:
            lacking = ids[room > 0]
            if not len(lacking):
                break
            # Monitors that measure the same thing share their history; the last one written counts.
            few = (
                f"AND group_id IN ({','.join(map(str, lacking.tolist()))})"
                if 2 * len(lacking) < len(ids)
                else ""
            )
            query = f"""SELECT group_id, value FROM results
                        WHERE reading_id IN ({readings}) {few} AND value IS NOT NULL ORDER BY reading_id"""
            values = dict(self.connection.execute(query))
            found = np.fromiter(values, np.int64, len(values))
            rows = order[np.minimum(np.searchsorted(ids, found, sorter=order), len(ids) - 1)]
            taken = (ids[rows] == found) & (room[rows] > 0)
            rows = rows[taken]
            room[rows] -= 1
            history[rows, room[rows]] = np.fromiter(values.values(), float, len(values))[taken]
        return history

    def add_scan(self, started: datetime, seconds: float, status: str, backfill: bool) -> int:
        values = [self.table, started.astimezone(UTC).isoformat(), seconds, status, backfill]
        return int(
            self.connection.execute("INSERT INTO scans VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid or 0
        )

    def put(self, scan_id: int, monitor_id: int, filing: Filing, readings: Sequence[Reading]) -> None:
        """Replace what the monitor has at this point. An error does not replace what was measured."""
        key = (filing.series, filing.point, monitor_id)
        old = self.connection.execute(
            "SELECT id, broken FROM readings WHERE series = ? AND point = ? AND +monitor_id = ?", key
        ).fetchall()
        broken = bool(readings[0].problem)
        if broken and not all(was_broken for _, was_broken in old):
            return
        for number, _ in old:
            self.connection.execute("DELETE FROM results WHERE reading_id = ?", [number])
            self.connection.execute("DELETE FROM readings WHERE id = ?", [number])
        window = filing.window.to_dict().values() if filing.window else (None, None)
        where = (
            filing.series,
            filing.slice,
            filing.clock,
            filing.point,
            broken,
            filing.at.isoformat(),
            *window,
        )
        for reading in readings:
            monitor, measure = reading.monitor, reading.measure
            about = (
                monitor.test,
                monitor.subject,
                measure.name,
                measure.threshold.mode,
                monitor.level,
                monitor.dimension,
            )
            row = (scan_id, monitor_id, *where, *about)
            cursor = self.connection.execute(f"INSERT INTO readings VALUES (NULL{', ?' * len(row)})", row)
            self._put_results(cursor.lastrowid or 0, reading)

    def _put_results(self, reading_id: int, reading: Reading) -> None:
        numbers = reading.numbers()
        incidents: list[int | None] = [None] * len(reading.groups)
        messages: list[str | None] = [None] * len(reading.groups)
        for index, incident in reading.incidents.items():
            incidents[index] = incident
        for index in np.flatnonzero(reading.status <= Status.no_data).tolist():
            # A problem's hint can show a row value, so it is not kept.
            problem = reading.problem
            messages[index] = (
                f"{problem.code} {problem.message}"
                if problem
                else reading.message(*(column[index] for column in numbers))
            )
        status, values, lower, upper, rows, failing = numbers
        if reading.values.dtype.kind in "Ou":
            values = list(map(_storable, values))
        lower, upper = (
            edges if isinstance(edges[0], float | None) else [_storable(edges[0])] * len(edges)
            for edges in (lower, upper)
        )
        ids = self.group_ids(reading.groups, create=True)
        self.connection.executemany(
            "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            zip(
                repeat(reading_id),
                ids,
                status,
                values,
                lower,
                upper,
                rows,
                failing,
                incidents,
                messages,
                strict=False,
            ),
        )


def _storable(number: Any) -> Any:
    too_long = isinstance(number, Decimal) or (isinstance(number, int) and not -(2**63) <= number < 2**63)
    return plain(number) if too_long else number
