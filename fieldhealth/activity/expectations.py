"""Judge the share of records that failed each of a pipeline's expectations. docs/activity.md has the method."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldhealth.activity.loads import HOUR, STREAMING_LOAD
from fieldhealth.activity.outcomes import DAY, OutcomeBuilder, first_to_judge
from fieldhealth.checks import Measure
from fieldhealth.core.text import counted, format_number
from fieldhealth.metrics import Columns
from fieldhealth.store import Outcome, Transaction
from fieldhealth.store.activity import StoredSource, Update
from fieldhealth.store.event_outcomes import expectations_in
from fieldhealth.thresholds import Fixed

DAYS_READ = 7  # An expectation that has checked no record for so many days of updates is taken to be removed.
LONGEST_NAME = 200
_TEST = "expectation"


@dataclass
class Records:
    """The records that one expectation checked in an update, or in an hour of a long update."""

    update_id: str | None
    total: int = 0
    failed: int = 0


class ExpectationMonitors:
    """The monitors of one event log. After `outcomes`, `due` is when records that are still being counted are due."""

    def __init__(self, tx: Transaction, builder: OutcomeBuilder, source: StoredSource) -> None:
        self._tx, self._builder, self._source = tx, builder, source
        self.due: int | None = None

    def outcomes(self) -> Iterator[Outcome]:
        by_pipeline: dict[str | None, list[Update]] = {}
        for update in self._tx.activity.updates(self._source, self._builder.until):
            by_pipeline.setdefault(update.pipeline, []).append(update)
        newest = self._tx.dashboard.newest_statuses([self._source.name])[self._source.name]
        failing = {monitor: point for monitor, (point, statuses) in newest.items() if "failed" in statuses}
        for pipeline, updates in by_pipeline.items():
            # Only an update that has completed, or is continuous, is sure to have reached every flow.
            whole = [it for it in updates if it.has_completed or it.last - it.first >= STREAMING_LOAD]
            last = max((update.last for update in whole), default=0)
            since, suffix = last - DAYS_READ * DAY, f":{_digest(pipeline or '')}"
            counts = self._counts([update for update in updates if update.last >= since], since)
            for (dataset, name), by_point in counts.items():
                title = _title(f"{_TEST}:{dataset}.{name}" if dataset else f"{_TEST}:{name}", suffix)
                failing.pop(title, None)
                yield from self._judged(title, dataset, name, by_point)
            for title, point in failing.items():
                if title.startswith(f"{_TEST}:") and title.endswith(suffix) and point < since:
                    monitor = self._builder.monitor(_TEST, name=title, dimension="validity")
                    message = f"this expectation has checked no record in {DAYS_READ} days of updates"
                    yield self._builder.pass_or_fail(self._source.name, monitor, last, False, message)

    def _counts(self, updates: list[Update], since: int) -> dict[tuple[str, str], dict[int, Records]]:
        """The records of each dataset's expectations, by the start of their period."""
        counts: dict[tuple[str, str], dict[int, Records]] = {}
        for update in updates:
            for point, details in self._tx.activity.expectation_events(self._source, update, since):
                start, end = _period(update, point)
                if not update.has_ended and self._builder.now < end:
                    self.due = min(self.due or end, end)
                    continue
                for found in expectations_in(json.loads(details)) if start >= since else ():
                    passed, failed = _count(found.get("passed_records")), _count(found.get("failed_records"))
                    if passed + failed:
                        by_point = counts.setdefault((_text(found.get("dataset") or ""), _text(found["name"])), {})
                        records = by_point.setdefault(start, Records(update.update_id))
                        records.total += passed + failed
                        records.failed += failed
        return counts

    def _judged(self, title: str, dataset: str, name: str, by_point: dict[int, Records]) -> Iterator[Outcome]:
        monitor = self._builder.monitor(_TEST, name=title, dimension="validity")
        limit = self._builder.settings.failed_percent_allowed(dataset, name)
        band = Fixed(None, limit, "percent")
        measure = Measure("failed_percent", Columns(), band, "")
        points, source = sorted(by_point), self._source.name
        for point in points[first_to_judge(points, self._tx.table(source).scans.newest_point(title)) :]:
            records = by_point[point]
            percent = 100 * records.failed / records.total
            outcome = self._builder.measured(source, monitor, measure, point, percent, records.total)
            [reading] = outcome.readings
            reading.failing = np.array([records.failed])
            reading.detail = (
                f"{records.failed:,} of {counted(records.total, 'record')}{f' of {dataset}' if dataset else ''}"
                f" ({format_number(percent, [limit], digits=3)}%) failed {name}"
                f"{f' in the update {records.update_id}' if records.update_id else ''}; at most {limit:g}% allowed"
            )
            reading.apply_band(band)
            yield outcome


def _period(update: Update, point: int) -> tuple[int, int]:
    """An update's first hour is one period. A continuous update never ends, so each later hour is one too."""
    first_end, hour = update.first + HOUR, point // HOUR * HOUR
    return (update.first, first_end) if point < first_end else (max(hour, first_end), hour + HOUR)


def _title(name: str, suffix: str) -> str:
    room = LONGEST_NAME - len(suffix)
    return (name if len(name) <= room else name[: room - 8] + _digest(name)) + suffix


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _text(value: Any) -> str:
    return str(value).encode(errors="replace").decode().replace("\0", "")


def _count(value: Any) -> int:
    """As in the view, what is no count is taken as none."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= int(value) < 2**53:
            return int(value)
    return 0
