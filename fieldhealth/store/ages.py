"""Which series change as their windows age, and what their windows held at other ages than the history has."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import StoredTable

_OF_SERIES = "table_id = :table AND series = :series"
_NO_LIMIT = 2**62


class Maturity(NamedTuple):
    """`point` is that of the window at which the series got this state.

    `settled` is the age in microseconds from which its windows stop changing, if that is known.
    """

    state: Literal["suspected", "confirmed", "cleared"]
    point: int
    settled: int | None


class AgeRepository:
    """Of one table. What is added counts at once, and is stored by `save`. A measurement has the fields of `Entry`."""

    def __init__(self, db: Connection, table: StoredTable) -> None:
        self._db, self._ordinal, self._table = db, table.ordinal, table.id
        self._changed: set[tuple[str, str]] = set()
        self._added: dict[tuple[str, str], list[Any]] = {}
        self._cutoffs: dict[tuple[str, str], int] = {}

    @cached_property
    def _states(self) -> dict[tuple[str, str], Maturity]:
        query = "SELECT series, noun, state, point, settled FROM maturity WHERE table_id = :table"
        rows = self._db.tuples(query, table=self._table)
        return {(series, noun): Maturity._make(rest) for series, noun, *rest in rows}

    def maturity(self, series: str, noun: str) -> Maturity | None:
        return self._states.get((series, noun))

    def set_maturity(self, series: str, noun: str, maturity: Maturity) -> None:
        self._states[series, noun] = maturity
        self._changed.add((series, noun))

    def measurements(
        self, series: str, noun: str, youngest: float = -_NO_LIMIT, oldest: float = _NO_LIMIT
    ) -> list[Any]:
        query = f"""SELECT point, start, local, trained, samples, age FROM other_ages
                    WHERE {_OF_SERIES} AND noun = :noun AND age BETWEEN :youngest AND :oldest ORDER BY point, age"""
        stored = self._db.tuples(query, series=series, table=self._table, noun=noun, youngest=youngest, oldest=oldest)
        return [*stored, *(it for it in self._added.get((series, noun), ()) if youngest <= it.age <= oldest)]

    def was_measured_before(self, series: str, noun: str, point: int, age: float) -> bool:
        """Whether there is a measurement of this window from before it had this age."""
        query = f"SELECT 1 FROM other_ages WHERE {_OF_SERIES} AND noun = :noun AND point = :point AND age < :age"
        stored = self._db.value(query, table=self._table, series=series, noun=noun, point=point, age=age)
        return bool(stored) or any(it.point == point and it.age < age for it in self._added.get((series, noun), ()))

    def add(self, series: str, noun: str, measurement: Any, windows_kept: int) -> None:
        self._added.setdefault((series, noun), []).append(measurement)
        self._cutoffs[series, noun] = measurement.point - windows_kept * (measurement.point - measurement.start)

    def save(self) -> None:
        self._db.insert_rows(
            "maturity",
            ((self._table, *key, *self._states[key]) for key in self._changed),
            """ON CONFLICT (table_id, series, noun)
               DO UPDATE SET state = excluded.state, point = excluded.point, settled = excluded.settled""",
        )
        self._db.insert_rows(
            "other_ages",
            ((self._table, *key, *it) for key, added in self._added.items() for it in added),
            "ON CONFLICT (table_id, series, noun, point, age) DO UPDATE SET samples = excluded.samples",
        )
        for (series, noun), cutoff in self._cutoffs.items():
            statement = f"DELETE FROM other_ages WHERE {_OF_SERIES} AND noun = :noun AND point < :cutoff"
            self._db.execute(statement, series=series, table=self._table, noun=noun, cutoff=cutoff)
        self._changed, self._added, self._cutoffs = set(), {}, {}

    def prune(self, series: str) -> None:
        """Delete what is kept about windows that the history no longer has."""
        oldest = "(SELECT min(point) FROM history WHERE series = :series AND table_ordinal = :ordinal)"
        for rows in (
            f"other_ages WHERE {_OF_SERIES} AND coalesce(point < {oldest}, true)",
            f"maturity WHERE {_OF_SERIES} AND {oldest} IS NULL",
        ):
            self._db.execute(f"DELETE FROM {rows}", series=series, ordinal=self._ordinal, table=self._table)
