"""What a run returns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any

import polars as pl

from fieldhealth.checks import Level, rank
from fieldhealth.core.errors import DataFailed, Problem, ScanError
from fieldhealth.core.text import as_text, printable, to_json
from fieldhealth.results import display, formats, layout
from fieldhealth.results.readings import FIELDS, NO_DATA, PER_GROUP, STATUSES, Reading, Result, Status

_TIME = pl.Datetime("us", "UTC")
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys((*FIELDS, "value_text"), pl.String),
    "window": pl.Struct({"start": _TIME, "end": _TIME}),
    **dict.fromkeys(("value", "lower", "upper"), pl.Float64),
    **dict.fromkeys(("rows", "failing", "incident"), pl.Int64),
}
_JSON_LINE = "\n  {{" + ", ".join(f'"{name}": {{}}' for name in FIELDS) + "}}"


class Report:
    """The results of a run. Print it, iterate over its results, or act on `ok`."""

    def __init__(
        self,
        readings: Sequence[Reading],
        notes: Sequence[str] = (),
        fail_on: Level = "info",
        problems: Sequence[Problem] = (),
    ) -> None:
        self.readings = list(readings)
        self.notes = list(notes)
        self.fail_on = fail_on
        self.problems = list(problems)  # These are not about a monitor, but about a channel, for instance.

    @cached_property
    def results(self) -> list[Result]:
        return [result for reading in self.readings for result in reading.results()]

    @property
    def status(self) -> Status:
        """`error` or `failed` if any result is, whatever its level. Otherwise it is the best status of any result."""
        if self._broken or self.problems:
            return "error"
        if self._failing("info"):
            return "failed"
        return STATUSES[max((int(reading.status.max()) for reading in self.readings), default=NO_DATA)]

    @property
    def exit_code(self) -> int:
        """0 if healthy or learning, 1 if the data failed, 2 if something could not run."""
        if self._broken or self.problems:
            return 2
        return 1 if self._failing(self.fail_on) else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def raise_for_failures(self, fail_on: Level | None = None) -> None:
        """Raise `ScanError` if a monitor could not run, else `DataFailed` for a failure at `fail_on` or above."""
        if self.problems:
            raise ScanError("\n".join(map(str, self.problems)))
        failing = self._failing(fail_on or self.fail_on)
        if self._broken:
            raise ScanError(self._failures_text(self._broken))
        if failing:
            raise DataFailed(self._failures_text(failing))

    def to_polars(self) -> pl.DataFrame:
        """One row for each result. `group` is JSON text; `value` is a float, and `value_text` has all its digits."""
        return pl.concat([pl.DataFrame(schema=_SCHEMA), *map(_frame, self.readings)])

    def to_json(self) -> str:
        """What `fieldhealth run --format json` prints."""
        results = ",".join(chain.from_iterable(map(_json_lines, self.readings)))
        return f'{{"status": "{self.status}", "notes": {to_json(self.notes)}, "results": [{results}]}}'

    def to_junit(self) -> str:
        """XML for a CI server, with a test case for each result."""
        return formats.junit(self.without_hints, self.fail_on)

    def to_markdown(self) -> str:
        """Markdown for a CI job's summary or a pull request."""
        return formats.markdown(self.without_hints)

    def to_html(self) -> str:
        """A page in one file, for mail or a CI server."""
        from fieldhealth.results.pages import render

        summary, sections = display.summary(self.readings), layout.sections(self.without_hints)
        return render("run.html", status=self.status, summary=summary, sections=sections)

    @property
    def without_hints(self) -> list[Reading]:
        """A hint may show a row's value, so the formats that get posted leave hints out."""
        return [
            replace(reading, problem=replace(reading.problem, hint="")) if reading.problem else reading
            for reading in self.readings
        ]

    @property
    def _broken(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.problem]

    def _failing(self, level: Level) -> list[Reading]:
        floor = rank(level)
        return [reading for reading in self.readings if rank(reading.monitor.level) >= floor and reading.any_fails]

    def _failures_text(self, readings: Sequence[Reading]) -> str:
        text = [display.summary(self.readings)]
        for heading, lines in layout.sections(readings).items():
            failures = [line for line in lines if line.status not in ("passed", "learning")]
            text += [printable(f"{heading}: {line.monitor}: {line.message}") for line in failures]
        return "\n".join(text)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        remarks = [*(f"note: {note}" for note in self.notes), *map(str, self.problems)]
        return "\n".join([formats.terminal(self.readings), *map(printable, remarks)])

    def _repr_html_(self) -> str:
        return formats.notebook(self.readings, self.notes)


def _frame(reading: Reading) -> pl.DataFrame:
    columns = reading.columns()
    columns.update(group=reading.groups.json, window=reading.window and vars(reading.window))
    columns["value_text"] = [None if value is None else as_text(value) for value in columns["value"]]
    for name in ("value", "lower", "upper"):
        columns[name] = [None if number is None else float(number) for number in columns[name]]

    def column(name: str) -> pl.Expr:
        if name in PER_GROUP or name == "value_text":
            return pl.lit(pl.Series(name, columns[name], _SCHEMA[name]))
        return pl.lit(pl.Series(name, [columns[name]], _SCHEMA[name])).first()

    return pl.select(map(column, columns))


def _json_lines(reading: Reading) -> Iterator[str]:
    """Encode column by column, and each distinct value once, since a reading can have 100,000 groups."""
    encode = lru_cache(maxsize=None, typed=True)(to_json)
    columns = reading.columns()
    columns["window"] = reading.window and reading.window.to_dict()
    cells: dict[str, Iterator[str]] = {
        name: map(encode, values) if name in PER_GROUP else repeat(to_json(values)) for name, values in columns.items()
    }
    cells["group"] = (group or "null" for group in reading.groups.json)
    return map(_JSON_LINE.format, *cells.values())
