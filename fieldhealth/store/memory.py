"""The history that bands are learned from. What is added counts at once, and reaches the store with `save`."""

from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.groups import WHOLE, Groups
from fieldhealth.metrics import Rows
from fieldhealth.store.ledger import Ledger
from fieldhealth.thresholds import History, Values

SAMPLE = np.dtype([("group", "<i8"), ("value", "<f8"), ("rows", "<i8")])


class Entry(NamedTuple):
    """A row of the table `history`."""

    point: int
    start: int
    local: int
    trained: bool
    samples: bytes | None


class Memory:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.added: dict[tuple[str, str], dict[int, Entry]] = {}

    def add(self, series: str, measure: Measure, entry: Entry) -> None:
        self.added.setdefault((series, measure.noun), {})[entry.point] = entry

    def save(self) -> None:
        """What a scan saw at the time is never replaced by what training finds later."""
        self.ledger.save_groups()
        self.ledger.connection.executemany(
            """INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE
               SET (start, local, trained, samples) = (?4, ?5, ?6, ?7)
               WHERE trained OR NOT ?6 OR length(samples) = 0""",
            ((*key, *entry) for key, entries in self.added.items() for entry in entries.values()),
        )

    def index(self, series: str, measure: Measure, until: int, scans: int) -> list[tuple[int, int, bool, int | None]]:
        """The last stored entries, with the size of their samples and without their time."""
        query = """SELECT point, start, trained, length(samples) FROM history
                   WHERE series = ? AND noun = ? AND point <= ? ORDER BY point DESC LIMIT ?"""
        return self.ledger.connection.execute(query, [series, measure.noun, until, scans]).fetchall()

    def entries(self, series: str, measure: Measure, until: int, scans: int) -> list[Entry]:
        """The last ones, oldest first."""
        stored = self.ledger.connection.execute(
            """SELECT point, start, local, trained, samples FROM history
               WHERE series = ? AND noun = ? AND point <= ? ORDER BY point DESC LIMIT ?""",
            [series, measure.noun, until, scans],
        )
        found = {row[0]: Entry(*row) for row in stored} | self.added.get((series, measure.noun), {})
        entries = [found[point] for point in sorted(found) if point <= until][-scans:]
        return entries[next((at for at, entry in enumerate(entries) if entry.samples), -1) :]

    def values(self, series: str, measure: Measure, until: int) -> dict[int, float]:
        """Of the last scan up to a point, by group."""
        samples = _unpack(self.entries(series, measure, until, 1))
        return dict(zip(samples["group"].tolist(), samples["value"].tolist(), strict=True))

    def groups(self, columns: tuple[str, ...], entries: list[Entry]) -> Groups:
        """Those that had rows in any of the entries."""
        return self.ledger.groups(columns, ids_in(entries).tolist()) if columns else WHOLE

    def history(self, series: str, measure: Measure, entries: list[Entry], ids: list[int], min_rows: int) -> History:
        values, rows = np.full((len(entries), len(ids) + 1), np.nan), np.zeros((len(entries), len(ids) + 1))
        samples = _unpack(entries)
        scans = np.repeat(range(len(entries)), [len(entry.samples or b"") // SAMPLE.itemsize for entry in entries])
        columns = _positions(ids, samples["group"])  # The spare last column takes the groups that are not asked for.
        values[scans, columns], rows[scans, columns] = samples["value"], samples["rows"]
        if measure.metric == Rows():  # No rows are 0 rows, once a group has had some.
            scanned = np.array([[entry.samples is not None] for entry in entries])
            values = np.where(scanned & np.maximum.accumulate(rows > 0), rows, np.nan)
        else:
            values[rows < min_rows] = np.nan
        faults, points = np.zeros(values.shape, bool), [entry.point for entry in entries]
        query = """SELECT group_id, first_point, max(last_point, coalesce(shifted_point, last_point))
                   FROM incidents WHERE feedback = 'confirmed' AND series = ?"""
        spans = np.array(self.ledger.connection.execute(query, [series]).fetchall(), int).reshape(-1, 3)
        for column, (_, first, last) in zip(_positions(ids, spans[:, 0]), spans, strict=True):
            faults[np.searchsorted(points, first) : np.searchsorted(points, last, side="right"), column] = True
        times = np.array([entry.local for entry in entries], "datetime64[s]")
        return History(times, values, rows, faults).part(series=slice(-1))

    def accepted(self, series: str, measure: Measure, ids: list[int]) -> list[tuple[int, float]]:
        """The values that a person has called normal, each with the position of its group."""
        query = "SELECT group_id, value FROM accepted WHERE series = ? AND metric = ?"
        found = self.ledger.connection.execute(query, [series, measure.name]).fetchall()
        positions = _positions(ids, np.array([group for group, _ in found], int))
        return [(at, value) for at, (_, value) in zip(positions.tolist(), found, strict=True) if at >= 0]


def ids_in(entries: list[Entry]) -> Values:
    return np.bincount(_unpack(entries)["group"]).nonzero()[0]


def _unpack(entries: list[Entry]) -> Values:
    return np.frombuffer(b"".join(entry.samples or b"" for entry in entries), SAMPLE)


def _positions(ids: list[int], wanted: Values) -> Values:
    """Of each wanted id among the ids; -1 if it is not there."""
    if not len(wanted):
        return wanted
    lowest, highest = min(ids), max(ids)
    lookup = np.full(highest - lowest + 2, -1)
    lookup[np.subtract(ids, lowest)] = np.arange(len(ids))
    found: Values = lookup[np.clip(wanted - lowest, -1, highest - lowest + 1)]
    return found
