"""Suggest monitors from a table's profile. The fixed ones pass today, and the learned ones seldom fired in the past."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from fieldhealth.checks import TESTS, Email, Monitor, Options, Profile, Reference, Unique, Uuid, Volume
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.text import counted
from fieldhealth.core.windows import HOURS
from fieldhealth.scanning import Context, Job, RunOptions, choose_timestamp, run, snapshot, train
from fieldhealth.store import NO_STORE

MAX_COLUMNS = 40
MAX_CATEGORIES = 50
MAX_FIRED_SHARE = 0.04  # The share of the past windows in which a learned monitor may have fired.
WIDER = -3  # The sensitivity that is tried if a monitor fired more often than that.
SECTIONS = ("The table as a whole", "Keys and formats", "Missing values", "Ranges", "Categories")
WHOLE_TABLE, KEYS, NULLS, RANGES, CATEGORIES = SECTIONS
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|num|number|code))$|[a-z](Id|ID|Key)$")
_CALENDAR = re.compile(r"(?i)(^|_)(year|quarter|month|week|weekday|day|hour|minute|second)$")


class Suggestion(NamedTuple):
    section: str
    settings: dict[str, Any]
    remark: str = ""


class Draft:
    """What is suggested for one table: its own `settings`, and monitors as `suggestions`."""

    def __init__(self, job: Job, context: Context) -> None:
        self.job, self.context = job, context
        summary = snapshot(job.with_monitors([Profile(timezone=context.zone)]), context, RunOptions())
        records = {place.column_name: record for place, record in summary.records.items()}
        self.rows = records.pop(TABLE).numbers["count"] if records else 0
        self.notes = list(summary.notes)
        self.time = choose_timestamp(job, context)
        self.columns = dict(list(records.items())[:MAX_COLUMNS])
        self.statistics = {name: record.numbers for name, record in self.columns.items()}
        if len(records) > MAX_COLUMNS:
            self.notes.append(f"only the first {MAX_COLUMNS} of its {len(records):,} columns have monitors")
        self.settings = self._time_settings()
        self.key: list[str] = []
        formats = list(self._formats())
        uuids = {found.settings["column"] for found in formats if found.settings["test"] == "uuid"}
        self.suggestions = self._without_noisy(
            [*self._of_table(), *self._keys(uuids), *formats, *self._nulls(), *self._ranges(), *self._categories()]
        )
        if self.key:
            self.settings["key"] = self.key if len(self.key) > 1 else self.key[0]

    def add_references(self, drafts: Mapping[str, "Draft"]) -> None:
        """Suggest one for each column that is named after another table's key, and holds only values of it."""
        candidates = []
        for table, other in drafts.items():
            if other is self or len(other.key) != 1:
                continue
            [key] = other.key
            names = {name.lower() for name in (f"{table}_{key}", f"{table.removesuffix('s')}_{key}", key)} - {"id"}
            for name in self.columns:
                if name.lower() in names and [name] != self.key:
                    candidates.append(Reference(name, f"{table}.{key}", name=f"{name} {table}"))
        referring = set()
        for monitor, failing in zip(candidates, self._failing_rows(candidates), strict=True):
            if failing == 0 and monitor.column not in referring:
                referring.add(monitor.column)
                self.suggestions.append(self._fixed(KEYS, test="reference", column=monitor.column, to=monitor.to))

    def _time_settings(self) -> dict[str, Any]:
        if not self.time:
            return {"schedule": "external"}
        settings: dict[str, Any] = {"timestamp": self.time.name, "schedule": self.time.schedule}
        if self.time.stale or self.time.gap_days:
            settings["allow_empty"] = True
        if self.time.lag_days and not self.time.stale:
            settings["delay"] = f"{self.time.lag_days}d"
        return settings

    def _of_table(self) -> Iterator[Suggestion]:
        yield Suggestion(WHOLE_TABLE, {"test": "schema"})
        if not self.rows:
            return
        if self.time and not (self.time.stale and self._learned_volume_misses_rows()):
            yield Suggestion(WHOLE_TABLE, {"test": "volume", "auto": True})
        else:
            half = max(int(_one_digit(self.rows / 2, up=False)), 1)
            yield self._fixed(WHOLE_TABLE, test="volume", min=half)._replace(
                remark=f"{counted(self.rows, 'row')} today"
            )
        if not self.time:
            return
        days = self.time.gap_days + self.time.lag_days + math.ceil(2 * HOURS[NAMED[self.time.schedule]] / 24) + 1
        bound: dict[str, Any] = {"auto": True} if self.time.stale else {"max": f"{days}d"}
        yield Suggestion(WHOLE_TABLE, {"test": "freshness", "column": self.time.name} | bound)

    def _learned_volume_misses_rows(self) -> bool:
        """Whether the rows stopped so lately that a learned volume would fail today."""
        volume = self.job.with_monitors([Volume(auto=True, timezone=self.context.zone, **self.settings)])
        [row] = train(volume, replace(self.context, store=NO_STORE), RunOptions(dry_run=True), [])
        return any(not failure["rows"] for failure in row["fired"])

    def _formats(self) -> Iterator[Suggestion]:
        lengths = {name: column["max_length"] for name, column in self.statistics.items() if "min_length" in column}
        candidates: list[Email | Uuid] = [Uuid(name) for name, longest in lengths.items() if longest >= 36]
        candidates += [Email(name) for name, longest in lengths.items() if longest >= 6]
        for monitor, failing in zip(candidates, self._failing_rows(candidates), strict=True):
            if failing is not None and failing <= self.statistics[monitor.column]["count"] / 5:
                yield self._fixed(KEYS, failing, test=monitor.test, column=monitor.column)

    def _keys(self, uuids: set[str]) -> Iterator[Suggestion]:
        """The first unique column becomes the table's key. If there is none, a unique pair of columns does."""
        if self.rows < 2:
            return
        filled = [name for name, record in self.columns.items() if record.items and record.numbers["percent_null"] < 1]
        for name in filled:
            duplicates = self.statistics[name]["count"] - self.statistics[name]["distinct_count"]
            if _IDENTIFIER.search(name) or name in uuids:
                is_key = duplicates <= self.rows / 200
            else:
                is_key = duplicates <= 0 and name == next(iter(self.columns)) and self.rows >= 100
            if is_key:
                self.key = self.key or [name]
                yield self._fixed(KEYS, duplicates, all_records=True, test="unique", column=name)
        if self.key or self.rows < 100:
            return
        pairs = []
        for first, second in combinations(filled[:4], 2):
            # With many more possible pairs than this, the rows could be unique by chance.
            possible = self.statistics[first]["distinct_count"] * self.statistics[second]["distinct_count"]
            if _IDENTIFIER.search(first) and self.rows <= possible <= self.rows**2 / 50:
                pairs.append([first, second])
        for pair, failing in zip(pairs, self._failing_rows([Unique(columns=pair) for pair in pairs]), strict=True):
            if failing == 0:
                self.key = pair
                yield self._fixed(KEYS, all_records=True, test="unique", columns=pair)
                return

    def _nulls(self) -> Iterator[Suggestion]:
        for name, column in self.statistics.items():
            nulls = column["num_nulls"]
            is_timestamp = self.time is not None and name == self.time.name
            if self.time and not is_timestamp and 0 < nulls < self.rows:
                yield Suggestion(NULLS, {"test": "null", "column": name, "auto": True})
            elif nulls < self.rows * 0.45:
                yield self._fixed(NULLS, nulls, all_records=is_timestamp, test="null", column=name)

    def _ranges(self) -> Iterator[Suggestion]:
        """A fixed range leaves as much room on each side as the values take, but keeps their sign."""
        for name, record in self.columns.items():
            if not record.sketch or name in self.key or _IDENTIFIER.search(name) or _CALENDAR.search(name):
                continue
            if self.time:
                yield Suggestion(RANGES, {"test": "average", "column": name, "auto": True})
            low, high = record.numbers["min"], record.numbers["max"]
            room = (high - low) or abs(high) or 1
            if not math.isfinite(4 * room):
                continue
            if low >= 0 or not self.time:
                yield self._fixed(RANGES, test="min", column=name, min=0 if low >= 0 else -_one_digit(room - low))
            if not self.time:
                yield self._fixed(RANGES, test="max", column=name, max=_one_digit(high + room))

    def _categories(self) -> Iterator[Suggestion]:
        for name, column in self.statistics.items():
            distinct = column.get("distinct_count", 0)
            if "min_length" in column and 1 < distinct <= min(MAX_CATEGORIES, column["count"] / 5):
                tolerance = {"tolerance": "20%"} if distinct > 8 else {}
                yield Suggestion(CATEGORIES, {"test": "cardinality", "column": name} | tolerance)

    def _fixed(self, section: str, failing: int = 0, all_records: bool = False, **settings: Any) -> Suggestion:
        """Suggest a monitor with a fixed bound, which allows twice the rows that fail today.

        It also looks at all records if its bound comes from all of them, or if today's window would be empty.
        """
        remark = ""
        if failing:
            percent = min(_one_digit(200 * failing / self.rows), 99)
            settings["max"] = f"{percent:f}".rstrip("0").rstrip(".") + "%"
            remark = f"{failing:,} of {counted(self.rows, 'row')} today"
        if self.time and (all_records or failing or self.time.stale):
            settings["timestamp"] = "none"
        return Suggestion(section, settings, remark)

    def _failing_rows(self, monitors: Sequence[Monitor]) -> list[int | None]:
        if not monitors:
            return []
        report = run([self.job.with_monitors(monitors)], self.context, RunOptions(at="latest"))
        return [result.failing for result in report]

    def _without_noisy(self, suggestions: list[Suggestion]) -> list[Suggestion]:
        """A learned monitor that would often have fired gets a wider band, or else is left out. Volume always stays."""
        if not self.time:
            return suggestions
        table = Options(**self.settings, timezone=self.context.zone)
        monitors = [
            TESTS[suggestion.settings["test"]](**suggestion.settings).with_defaults(table) for suggestion in suggestions
        ]
        learned = self.job.with_monitors([monitor for monitor in monitors if monitor.learns and monitor.by_window])
        sensitivities: dict[str, float | None] = {}
        context, options = replace(self.context, store=NO_STORE), RunOptions(at="latest", dry_run=True)
        for row in train(learned, context, options, [0, WIDER]):
            is_widest_volume = (row["monitor"], row["sensitivity"]) == ("volume", WIDER)
            if len(row["fired"]) <= max(MAX_FIRED_SHARE * row["judged"], 1) or is_widest_volume:
                sensitivities.setdefault(row["monitor"], row["sensitivity"])
        if noisy := [monitor.title for monitor in learned.monitors if monitor.title not in sensitivities]:
            self.notes.append(f"left out, as they would often have failed in the past: {', '.join(noisy)}")
        for suggestion, monitor in zip(suggestions, monitors, strict=True):
            if sensitivity := sensitivities.get(monitor.title):
                suggestion.settings["sensitivity"] = sensitivity
        return [
            suggestion for suggestion, monitor in zip(suggestions, monitors, strict=True) if monitor.title not in noisy
        ]


def _one_digit(number: float, up: bool = True) -> float:
    """Round to one significant digit, and a negative number to 0."""
    if number <= 0:
        return 0
    power = math.floor(math.log10(number))
    digit = (math.ceil if up else math.floor)(round(number / 10.0**power, 9))
    return digit * 10**power if 0 <= power < 15 else float(f"{digit}e{power}")
