"""What a run returns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import polars as pl

from fieldhealth.checks import Level, rank
from fieldhealth.core.errors import DataFailed, Problem, ScanError
from fieldhealth.core.text import as_text, printable, to_json
from fieldhealth.results import ci, display
from fieldhealth.results.readings import FIELDS, NO_DATA, PER_GROUP, STATUSES, Reading, Result, Status

_TIME = pl.Datetime("us", "UTC")
_TYPES: dict[str, pl.DataType | type[pl.DataType]] = {
    "window": pl.Struct({"start": _TIME, "end": _TIME}),
    **dict.fromkeys(("value", "lower", "upper"), pl.Float64),
    **dict.fromkeys(("rows", "failing", "incident"), pl.Int64),
}
_JSON_LINE = "\n  {{" + ", ".join(f'"{name}": {{}}' for name in FIELDS) + "}}"


def _series(name: str, values: Any) -> pl.Expr:
    """A column, or one value for all rows."""
    dtype = _TYPES.get(name, pl.String)
    listed = name in PER_GROUP or name == "value_text"
    return pl.lit(pl.Series(name, values, dtype)) if listed else pl.lit(pl.Series(name, [values], dtype)).first()


class Report:
    """The results of a run. Print it, iterate over its results, or act on `ok`."""

    def __init__(
        self,
        readings: Sequence[Reading],
        notes: Sequence[str] = (),
        fail_on: Level = "info",
        problems: Sequence[Problem] = (),
    ) -> None:
        self.readings, self.notes, self.fail_on = list(readings), list(notes), fail_on
        self.problems = list(problems)  # What could not run besides monitors, such as a channel.

    @cached_property
    def results(self) -> list[Result]:
        return [result for reading in self.readings for result in reading.results()]

    @property
    def status(self) -> Status:
        """`error` or `failed` if anything was, at any level; else `passed` if anything was."""
        if self._broken or self.problems:
            return "error"
        if self._failing("info"):
            return "failed"
        return STATUSES[max((int(reading.status.max()) for reading in self.readings), default=NO_DATA)]

    @property
    def exit_code(self) -> int:
        """0 if healthy or learning, 1 if the data failed, 2 if something could not run."""
        return 2 if self._broken or self.problems else 1 if self._failing(self.fail_on) else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def raise_for_failures(self, fail_on: Level | None = None) -> None:
        """Raise `ScanError` if a monitor could not run, else `DataFailed` for a failure at `fail_on` or above."""
        if self.problems:
            raise ScanError("\n".join(map(str, self.problems)))
        for error, readings in ((ScanError, self._broken), (DataFailed, self._failing(fail_on or self.fail_on))):
            if readings:
                lines = (
                    printable(f"{heading}: {line.monitor}: {line.message}")
                    for heading, lines in display.sections(readings).items()
                    for line in lines
                    if line.status not in ("passed", "learning")
                )
                raise error("\n".join([display.summary(self.readings), *lines]))

    def to_polars(self) -> pl.DataFrame:
        """One row a result. `group` is JSON text; `value` is a float, and `value_text` has all its digits."""
        frames = []
        for reading in self.readings:
            columns = reading.columns() | {"group": reading.groups.json}
            columns["value_text"] = [None if value is None else as_text(value) for value in columns["value"]]
            columns["window"] = reading.window and vars(reading.window)
            for name in ("value", "lower", "upper"):
                columns[name] = [None if number is None else float(number) for number in columns[name]]
            frames.append(pl.select(_series(name, values) for name, values in columns.items()))
        return (
            pl.concat(frames)
            if frames
            else pl.DataFrame(schema={name: _TYPES.get(name, pl.String) for name in (*FIELDS, "value_text")})
        )

    def to_json(self) -> str:
        """What `fieldhealth run --format json` prints."""
        lines: list[str] = []
        for reading in self.readings:
            columns = reading.columns()
            columns["window"] = reading.window and reading.window.to_dict()
            groups, text = reading.groups.json, lru_cache(maxsize=None, typed=True)(to_json)
            cells = [
                [group or "null" for group in groups] if name == "group"
                else map(text, values) if name in PER_GROUP
                else repeat(to_json(values))
                for name, values in columns.items()
            ]  # fmt: skip
            lines += map(_JSON_LINE.format, *cells)
        return f'{{"status": "{self.status}", "notes": {to_json(self.notes)}, "results": [{",".join(lines)}]}}'

    def to_junit(self) -> str:
        """XML for a CI server: a test case for each result."""
        return ci.junit(self._public, self.fail_on)

    def to_markdown(self) -> str:
        """For a job's summary or a pull request."""
        return ci.markdown(self._public)

    def to_html(self) -> str:
        """A page in one file, for mail or a CI server."""
        from fieldhealth.results.pages import render

        shown = {
            "status": self.status,
            "summary": display.summary(self.readings),
            "sections": display.sections(self._public),
        }
        return render("run.html", link=None, notices=[], **shown)

    @property
    def _public(self) -> list[Reading]:
        """These formats get posted, and a hint or a note may show a row's value."""
        return [replace(it, problem=replace(it.problem, hint="")) if it.problem else it for it in self.readings]

    @property
    def _broken(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.problem]

    def _failing(self, level: Level) -> list[Reading]:
        floor = rank(level)
        return [reading for reading in self.readings if rank(reading.monitor.level) >= floor and reading.fails.any()]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        text = display.rendered(display.terminal(self.readings), self.notes)
        return "\n".join([text, *(printable(str(problem)) for problem in self.problems)])

    def _repr_html_(self) -> str:
        return display.notebook(self.readings, self.notes)
