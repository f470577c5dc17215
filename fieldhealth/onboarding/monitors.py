"""Suggest a table's monitors: `watch`, and the exact tests that hold for its rows today."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fieldhealth.checks import Email, Monitor, Reference, Unique, Uuid
from fieldhealth.core.text import counted
from fieldhealth.onboarding.columns import describe
from fieldhealth.onboarding.keys import plain_name, possible_keys, unique_columns
from fieldhealth.onboarding.timing import suggest_timing
from fieldhealth.scanning import Context, Job, RunOptions, column_types, run

MANY_TABLES = 20  # Among more tables than this, each gets only the monitors that others are likely to share.
MAX_MISFIT_SHARE = 0.2  # A column has a format if all but this share of its values do.
MAX_REQUIRED_COLUMNS = 12
MIN_ROWS_OF_A_VALUE = 5


class Suggestion(NamedTuple):
    settings: dict[str, Any]
    remark: str = ""


class Draft:
    """What is suggested for one table. It is whole once `add_references` has been called."""

    def __init__(self, job: Job, context: Context, is_one_of_many: bool) -> None:
        self.job, self.context, self._is_one_of_many = job, context, is_one_of_many
        types = column_types(job, context)
        self.column_names = list(types)
        self.rows, self._columns, notes = describe(job, context, types)
        self.timing = suggest_timing(job, context)
        self.notes = [*notes, *self.timing.notes]
        self.key: list[str] = []
        formats = list(self._formats())
        self._keys = list(self._unique({found.settings["column"] for found in formats}))
        self._of_values = [*formats, *self._listed_values()]
        self._references: list[Suggestion] = []

    @property
    def settings(self) -> dict[str, Any]:
        allowance = {} if self.rows else {"allow_empty": True}
        return self.timing.settings | allowance | ({"key": _one_or_list(self.key)} if self.key else {})

    @property
    def suggestions(self) -> list[Suggestion]:
        return [*self._of_table(), *self._keys, *self._nulls(), *self._references, *self._of_values]

    def add_references(self, parents: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        """Suggest one for each column that is named after another table's key, and holds only values of it."""
        candidates = [
            Reference(column.name, f"{table}.{key}", name=f"{column.name} {table}")
            for column in self._columns
            for table, key in parents.get(plain_name(column.name), ())
            if table != self.job.table and column.present
        ]
        targets: dict[str, str] = {}
        for monitor, failing in zip(candidates, self._failing_rows(candidates), strict=True):
            if failing == 0:
                targets.setdefault(monitor.column, monitor.to)
        self._references = [self._exact(test="reference", column=name, to=to) for name, to in targets.items()]

    def _of_table(self) -> Iterator[Suggestion]:
        yield Suggestion({"test": "watch"})
        if self.timing.timestamp:
            yield Suggestion({"test": "freshness", "column": self.timing.timestamp} | self.timing.freshness)
        # Until watch has something to compare with, it would not notice that the table was emptied.
        if self.rows and self._is_one_of_many:
            yield self._exact(all_records=True, test="volume", min=1)
        elif self.rows and (self.timing.ended or not self.timing.timestamp):
            half = max(int(_one_digit(self.rows / 2, up=False)), 1)
            yield self._exact(test="volume", min=half)._replace(remark=f"{counted(self.rows, 'row')} today")

    def _formats(self) -> Iterator[Suggestion]:
        by_name = {column.name: column for column in self._columns}
        candidates: list[Email | Uuid] = [Uuid(it.name) for it in self._columns if it.longest >= 36]
        candidates += [Email(it.name) for it in self._columns if it.longest >= 6]
        for monitor, failing in zip(candidates, self._failing_rows(candidates), strict=True):
            if failing is not None and failing <= MAX_MISFIT_SHARE * by_name[monitor.column].present:
                yield self._exact(failing, test=monitor.test, column=monitor.column)

    def _unique(self, formatted: set[str]) -> Iterator[Suggestion]:
        """The first unique identifier becomes the table's key. If there is none, the fewest unique columns do."""
        unique = unique_columns(self._columns, self.rows, formatted)
        for column in sorted(unique, key=lambda column: not column.is_named_like_an_id):
            self.key = self.key or [column.name]
            yield self._exact(column.present - column.distinct, all_records=True, test="unique", column=column.name)
        for keys in () if self.key else possible_keys(self._columns, self.rows):
            for key, failing in zip(keys, self._failing_rows([Unique(columns=key) for key in keys]), strict=True):
                if failing == 0:
                    self.key = key
                    yield self._exact(all_records=self.timing.timestamp not in key, test="unique", columns=key)
                    return

    def _nulls(self) -> Iterator[Suggestion]:
        """The tests of keys and references skip nulls, and a row without a timestamp is in no window."""
        required = {*self.key, self.timing.timestamp, *(found.settings["column"] for found in self._references)}
        # Without a timestamp, watch needs some days before it judges.
        needs_all = not (self.timing.timestamp or self._is_one_of_many) and len(self._columns) <= MAX_REQUIRED_COLUMNS
        for column in self._columns:
            nulls = self.rows - column.present
            is_identity = column.name in self.key or column.name == self.timing.timestamp
            if is_identity or (not nulls and (column.name in required or needs_all)):
                yield self._exact(nulls, all_records=True, test="null", column=column.name)

    def _listed_values(self) -> Iterator[Suggestion]:
        """A rare value suggests that there are more to come, and two spellings of one that the list is not right."""
        for column in self._columns:
            values = sorted(column.counts)
            is_whole_list = len({value.strip().lower() for value in values}) == column.distinct > 1
            if is_whole_list and min(column.counts.values()) >= MIN_ROWS_OF_A_VALUE:
                yield self._exact(test="values", column=column.name, allowed=values)

    def _exact(self, failing: int = 0, all_records: bool = False, **settings: Any) -> Suggestion:
        """Suggest a monitor with a fixed bound, which allows twice the rows that fail today.

        It also looks at all records if its bound comes from all of them, or if today's window would be empty.
        """
        remark = ""
        if failing:
            percent = min(_one_digit(200 * failing / self.rows), 99)
            settings["max"] = f"{percent:f}".rstrip("0").rstrip(".") + "%"
            remark = f"{failing:,} of {counted(self.rows, 'row')} today"
        if self.timing.timestamp and (all_records or failing or self.timing.ended):
            settings["timestamp"] = "none"
        return Suggestion(settings, remark)

    def _failing_rows(self, monitors: Sequence[Monitor]) -> list[int | None]:
        if not monitors:
            return []
        return [result.failing for result in run([self.job.with_monitors(monitors)], self.context, RunOptions())]


def _one_or_list(names: list[str]) -> str | list[str]:
    return names if len(names) > 1 else names[0]


def _one_digit(number: float, up: bool = True) -> float:
    """Round a positive number to one significant digit."""
    power = math.floor(math.log10(number))
    digit = (math.ceil if up else math.floor)(round(number / 10.0**power, 9))
    return float(f"{digit}e{power}")
