"""The monitors that a table's profile suggests. The fixed ones pass today; the learned ones were quiet in the past."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from fieldhealth.checks import TESTS, Email, Monitor, Options, Profile, Reference, Unique, Uuid
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.text import counted
from fieldhealth.core.windows import HOURS
from fieldhealth.onboarding.rhythm import find_rhythm
from fieldhealth.scanning import Context, Job, RunOptions, run, snapshot, train
from fieldhealth.store import NO_STORE
from fieldhealth.store.profiles import Record

MAX_COLUMNS = 40
FEW_VALUES = 50
MOST_ALARMS = 0.04  # The share of the past windows in which a learned monitor may have fired.
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|num|number|code))$|[a-z](Id|ID|Key)$")
_CALENDAR = re.compile(r"(?i)(^|_)(year|quarter|month|week|weekday|day|hour|minute|second)$")


class Suggestion(NamedTuple):
    section: str
    settings: dict[str, Any]
    remark: str = ""


class Draft:
    """`settings` are the table's own."""

    def __init__(self, job: Job, context: Context) -> None:
        self.job, self.context = job, context
        summary = snapshot(job.with_monitors([Profile(timezone=context.zone)]), context, RunOptions())
        records = {place.column_name: record for place, record in summary.records.items()}
        self.rows, self.notes = records.pop(TABLE).numbers["count"] if records else 0, list(summary.notes)
        self.rhythm = rhythm = find_rhythm(job, self.context, records)
        self.columns = dict(list(records.items())[:MAX_COLUMNS])
        if len(records) > MAX_COLUMNS:
            self.notes.append(f"only the first {MAX_COLUMNS} of its {len(records):,} columns have monitors")
        self.settings: dict[str, Any] = {"schedule": "external"}
        if rhythm:
            self.settings = {"timestamp": rhythm.timestamp, "schedule": rhythm.schedule}
            self.settings |= {"allow_empty": True} if rhythm.stale or rhythm.gap_days else {}
            self.settings |= {"delay": f"{rhythm.lag_days}d"} if rhythm.lag_days and not rhythm.stale else {}
        self.key: Sequence[str] = ()
        self.suggestions = self._quiet(
            [*self._of_table(), *self._identifiers(), *self._nulls(), *self._numbers(), *self._categories()]
        )
        self.settings |= {"key": list(self.key) if self.key[1:] else self.key[0]} if self.key else {}

    def refer(self, drafts: Mapping[str, "Draft"]) -> None:
        """A column that is named after another table's key, and holds only values of it."""
        found = []
        for table, other in drafts.items():
            for key in other.key if len(other.key) == 1 and other is not self else ():
                names = {f"{table}_{key}", f"{table.removesuffix('s')}_{key}", *[key] * (key.lower() != "id")}
                found += [
                    Reference(name, f"{table}.{key}", name=f"{name} {table}")
                    for name in self.columns
                    if name.lower() in map(str.lower, names) and [name] != list(self.key)
                ]
        for monitor, failing in zip(found, self._failing(found), strict=True):
            if failing == 0 and not any(
                it.settings.get("column") == monitor.column and "to" in it.settings for it in self.suggestions
            ):
                self.suggestions.append(
                    self._fixed("Keys and formats", {"test": "reference", "column": monitor.column, "to": monitor.to})
                )

    def _of_table(self) -> Iterator[Suggestion]:
        section, rhythm = "The table as a whole", self.rhythm
        yield Suggestion(section, {"test": "schema"})
        if not self.rows:
            return
        if not rhythm:
            yield Suggestion(
                section,
                {"test": "volume", "min": max(int(_round(self.rows / 2, up=False)), 1)},
                f"{counted(self.rows, 'row')} today",
            )
            return
        yield Suggestion(section, {"test": "volume", "auto": True})
        days = (
            rhythm.gap_days
            + rhythm.lag_days
            + math.ceil(2 * HOURS[Options(schedule=rhythm.schedule).period or ""] / 24)
            + 1
        )
        bound: dict[str, Any] = {"auto": True} if rhythm.stale else {"max": f"{days}d"}
        yield Suggestion(section, {"test": "freshness", "column": rhythm.timestamp} | bound)

    def _identifiers(self) -> Iterator[Suggestion]:
        section, columns = "Keys and formats", {name: it.numbers for name, it in self.columns.items()}
        texts = [name for name, it in columns.items() if "min_length" in it]
        formats: list[Email | Uuid] = [Uuid(name) for name in texts if columns[name]["max_length"] >= 36]
        formats += [Email(name) for name in texts if columns[name]["max_length"] >= 6]
        spotted = [
            (it, bad)
            for it, bad in zip(formats, self._failing(formats), strict=True)
            if bad is not None and bad <= columns[it.column]["count"] / 5
        ]
        uuids = {monitor.column for monitor, _ in spotted if monitor.test == "uuid"}
        able = [
            name for name, it in self.columns.items() if it.items and it.numbers["percent_null"] < 1 and self.rows > 1
        ]
        for name in (
            name
            for name in able
            if _IDENTIFIER.search(name) or name in uuids or (name == next(iter(columns)) and self.rows >= 100)
        ):
            twins = columns[name]["count"] - columns[name]["distinct_count"]
            if twins <= self.rows / 200 * bool(_IDENTIFIER.search(name) or name in uuids):
                self.key = self.key or [name]
                yield self._fixed(section, {"test": "unique", "column": name}, twins, everywhere=True)
        pairs = [
            it for it in combinations(able[:4], 2) if _IDENTIFIER.search(it[0]) and not self.key and self.rows >= 100
        ]
        pairs = [
            it
            for it in pairs
            if self.rows <= math.prod(columns[name]["distinct_count"] for name in it) <= self.rows**2 / 50
        ]
        for pair, twins in zip(pairs, self._failing([Unique(columns=pair) for pair in pairs]), strict=True):
            if twins == 0 and not self.key:
                self.key = pair
                yield self._fixed(section, {"test": "unique", "columns": list(pair)}, everywhere=True)
        yield from (self._fixed(section, {"test": it.test, "column": it.column}, bad) for it, bad in spotted)

    def _nulls(self) -> Iterator[Suggestion]:
        for name, record in self.columns.items():
            settings, nulls = {"test": "null", "column": name}, record.numbers["num_nulls"]
            if nulls and self.rhythm and name != self.rhythm.timestamp and nulls < self.rows:
                yield Suggestion("Missing values", settings | {"auto": True})
            elif nulls < self.rows * 0.45:
                yield self._fixed(
                    "Missing values", settings, nulls, everywhere=bool(self.rhythm and name == self.rhythm.timestamp)
                )

    def _numbers(self) -> Iterator[Suggestion]:
        """A fixed range leaves as much room on each side as the values take, but keeps their sign."""
        for name, record in self.columns.items():
            if not record.sketch or name in self.key or _IDENTIFIER.search(name) or _CALENDAR.search(name):
                continue
            low, high, section = record.numbers["min"], record.numbers["max"], "Ranges"
            if self.rhythm:
                yield Suggestion(section, {"test": "average", "column": name, "auto": True})
            room = (high - low) or abs(high) or 1
            if math.isfinite(4 * room) and (low >= 0 or not self.rhythm):
                yield self._fixed(
                    section, {"test": "min", "column": name, "min": 0 if low >= 0 else -_round(room - low)}
                )
            if math.isfinite(4 * room) and not self.rhythm:
                yield self._fixed(section, {"test": "max", "column": name, "max": _round(max(high + room, 0))})

    def _categories(self) -> Iterator[Suggestion]:
        for name, record in self.columns.items():
            if _is_category(record):
                settings = {"test": "cardinality", "column": name}
                yield Suggestion(
                    "Categories", settings | ({"tolerance": "20%"} if record.numbers["distinct_count"] > 8 else {})
                )

    def _fixed(self, section: str, settings: dict[str, Any], failing: int = 0, everywhere: bool = False) -> Suggestion:
        """It allows twice what fails today. It sees all records if it must, or if no window would have any."""
        if failing:
            settings = settings | {
                "max": f"{min(_round(200 * failing / self.rows), 99):f}".rstrip("0").rstrip(".") + "%"
            }
        if self.rhythm and (everywhere or failing or self.rhythm.stale):
            settings = settings | {"timestamp": "none"}
        return Suggestion(section, settings, f"{failing:,} of {counted(self.rows, 'row')} today" * bool(failing))

    def _failing(self, monitors: Sequence[Monitor]) -> list[int | None]:
        return (
            [
                result.failing
                for result in run([self.job.with_monitors(monitors)], self.context, RunOptions(at="latest"))
            ]
            if monitors
            else []
        )

    def _quiet(self, suggestions: list[Suggestion]) -> list[Suggestion]:
        """A learned monitor that would often have fired gets a wider band, or else is left out."""
        if not self.rhythm:
            return suggestions
        table = Options(**self.settings, timezone=self.context.zone)
        monitors = [TESTS[it.settings["test"]](**it.settings).under(table) for it in suggestions]
        learners = self.job.with_monitors([it for it in monitors if it.learns and it.by_window])
        quiet: dict[str, float | None] = {}
        context, options = replace(self.context, store=NO_STORE), RunOptions(at="latest", dry_run=True)
        for row in train(learners, context, options, [0, -3]):
            is_widest_volume = (row["monitor"], row["sensitivity"]) == ("volume", -3)
            if len(row["fired"]) <= max(MOST_ALARMS * row["judged"], 1) or is_widest_volume:
                quiet.setdefault(row["monitor"], row["sensitivity"])
        if restless := [it.title for it in learners.monitors if it.title not in quiet]:
            self.notes.append(f"left out, as the past would often have failed them: {', '.join(restless)}")
        return [
            it._replace(settings=it.settings | {"sensitivity": quiet[monitor.title]})
            if quiet.get(monitor.title)
            else it
            for it, monitor in zip(suggestions, monitors, strict=True)
            if monitor.title in quiet or monitor not in learners.monitors
        ]


def _is_category(record: Record) -> bool:
    values = record.numbers.get("distinct_count", 0)
    return "min_length" in record.numbers and 1 < values <= min(FEW_VALUES, record.numbers["count"] / 5)


def _round(number: float, up: bool = True) -> float:
    """To one digit."""
    if number <= 0:
        return 0
    power = math.floor(math.log10(number))
    digit = (math.ceil if up else math.floor)(round(number / 10.0**power, 9))
    return digit * 10**power if 0 <= power < 15 else float(f"{digit}e{power}")
