"""The quality score: of each table on each day, and of many tables together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from itertools import groupby
from math import fsum
from operator import itemgetter
from typing import Any

import numpy as np

from fieldhealth.store.connection import Connection, Row, as_limit
from fieldhealth.store.listings import among_tables
from fieldhealth.store.tables import VISIBLE_TABLES

Count = tuple[str, str, str, int, int]  # The day, the table, the dimension, the scanned rows and the failing rows.
Totals = Mapping[str, list[int]]  # The scanned and the failing rows of each dimension.
Tables = Collection[str] | None  # None stands for all.

_COUNTS = "day, t.name, dimension, row_count, failing"


class ScoreQueries:
    """Each query reads the newest so many `days` on which any of its tables has a score."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def by_day(self, tables: Tables, days: int | None) -> list[Row]:
        """The scores of each day and table, the newest day first. If there are several, the table None pools them."""
        query = f"SELECT {_COUNTS} FROM {_scores_of(tables)} WHERE day >= :first"
        counts = self._read(query, tables, days)
        several = len({table for _, table, *_ in counts}) > 1
        grouped: dict[tuple[str, str], list[Count]] = defaultdict(list)
        for count in counts:
            for table in (count[1], "") if several else (count[1],):
                grouped[count[0], table].append(count)
        found: list[Row] = []
        for day, table in sorted(grouped):
            about, totals = {"day": day, "table": table or None}, _totals(grouped[day, table])
            overall = {"dimension": "overall", "score": _overall(totals), "failing": None, "rows": None}
            found += [about | row for row in (overall, *_dimensions(totals))]
        return sorted(found, key=itemgetter("day"), reverse=True)

    def newest(self, tables: Tables, days: int) -> dict[str, float]:
        """The score of each table on its own newest day."""
        query = f"""SELECT {_COUNTS} FROM {VISIBLE_TABLES} AS t CROSS JOIN scores ON table_id = t.id
                        AND day = (SELECT max(day) FROM scores WHERE table_id = t.id)
                    WHERE +day >= :first AND {among_tables(tables)}"""
        counts = self._read(query, tables, days)
        by_table = groupby(sorted(counts, key=itemgetter(1)), itemgetter(1))
        return {table: _overall(_totals(own)) for table, own in by_table}

    def pooled(self, tables: Tables, days: int, listed: Collection[str]) -> Row:
        """One score for those of the tables that are `listed`, which moves only when a table's own score does.

        Tables are scanned on different days. So on each day every table counts with its latest scan, and before its
        first scan with that one.
        """
        query = f"SELECT id, name FROM {VISIBLE_TABLES} AS t"
        ids = [id for id, name in self._db.tuples(query) if name in listed]
        # A row for each table and day would take longer to fetch than all the rest of the overview.
        lists = ", ".join(f"string_agg(CAST({name} AS text), ' ')" for name in ("table_id", "row_count", "failing"))
        query = f"SELECT day, dimension, {lists} FROM scores WHERE day >= :first GROUP BY day, dimension"
        by_day = _carried_forward(self._read(query, tables, days), ids)
        scores, last_day = list(map(_overall, by_day.values())), max(by_day, default="")
        return {
            "score": scores[-1] if scores else None,
            "days": list(map(datetime.fromisoformat, by_day)),
            "scores": [100 * score for score in scores],
            "dimensions": [{"day": last_day} | row for row in _dimensions(by_day.get(last_day, {}))],
        }

    def _read(self, query: str, tables: Tables, days: int | None) -> list[Any]:
        """Run a query with the `first` of the days. To find it, each step jumps to the day before."""
        newest = f"SELECT day FROM {_scores_of(tables)} WHERE {{}} ORDER BY day DESC LIMIT 1"
        first_day = f"""WITH RECURSIVE newest_days (number, found) AS (
                            SELECT 1, ({newest.format("true")})
                            UNION ALL SELECT number + 1, ({newest.format("day < found")}) FROM newest_days
                            WHERE found IS NOT NULL AND number < :days)
                        SELECT min(found) FROM newest_days"""
        names = list(tables or ())
        first = self._db.value(first_day, tables=names, days=as_limit(days or None))
        return self._db.tuples(query, tables=names, first=first) if first else []


def _scores_of(tables: Tables) -> str:
    return f"scores CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = table_id AND {among_tables(tables)}"


def _carried_forward(lists: Iterable[tuple[str, ...]], ids: list[int]) -> dict[str, Totals]:
    """The totals of these tables by day. `lists` has a day, a dimension, and the tables' ids and counts as text."""
    scores, tables = {}, np.sort(ids)
    for day, dimension, *texts in lists:
        numbers = np.array([np.fromstring(text, np.int64, sep=" ") for text in texts])
        if (own := numbers[:, np.isin(numbers[0], tables)]).size:
            scores[day, dimension] = own
    if not scores:
        return {}
    days, dimensions = (sorted(set(keys)) for keys in zip(*scores, strict=True))
    counts = np.zeros((len(days), len(tables), len(dimensions), 2), np.int64)
    for (day, dimension), own in scores.items():
        counts[days.index(day), tables.searchsorted(own[0]), dimensions.index(dimension)] = own[1:].T
    scanned = counts.any(axis=(2, 3))
    latest = np.maximum.accumulate(np.where(scanned, np.arange(len(days))[:, None], scanned.argmax(axis=0)))
    totals = counts[latest, np.arange(len(tables))].sum(axis=1).tolist()
    # Until a table is scanned for the second time, all days have the same score, so only the last of them is kept.
    unchanged = int((latest == latest[0]).all(axis=1).sum())
    return {
        day: {dimension: total for dimension, total in zip(dimensions, of_day, strict=True) if total[0]}
        for day, of_day in list(zip(days, totals, strict=True))[unchanged - 1 :]
    }


def _totals(counts: Iterable[Count]) -> Totals:
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for _, _, dimension, rows, failing in counts:
        total = totals[dimension]
        total[0] += rows
        total[1] += failing
    return totals


def _score(rows: int, failing: int) -> float:
    return 1 - failing / rows


def _overall(totals: Totals) -> float:
    """Each dimension counts the same, however many rows it has."""
    return fsum(_score(*total) for total in totals.values()) / len(totals)


def _dimensions(totals: Totals) -> list[Row]:
    return [
        {"dimension": dimension, "score": _score(rows, failing), "failing": failing, "rows": rows}
        for dimension, (rows, failing) in sorted(totals.items())
    ]
