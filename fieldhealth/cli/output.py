"""Data goes to standard output; progress and notes go to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, Literal

import typer

from fieldhealth.core.text import Number, as_text, printable, to_json
from fieldhealth.results.display import COLOURS, Row

if TYPE_CHECKING:
    from fieldhealth.project import Project
    from fieldhealth.results.readings import Reading
    from fieldhealth.results.report import Report

Format = Literal["table", "json"]
RunFormat = Literal["table", "json", "junit", "markdown"]
SHORT_COLUMN = 16
WRAPPED_ROWS = 200  # A longer listing has one line for each row, since fitting it to the screen would take seconds.

Columns = Mapping[str, str | Callable[[Row], Any]]  # For each heading, a key of the row or a function of it.


def log(text: str) -> None:
    with suppress(OSError):
        sys.stdout.flush()
    print(printable(text), file=sys.stderr)


def notes(texts: Iterable[object]) -> None:
    for text in texts:
        log(f"note: {text}")


def answer(format: Format, value: Any, text: str) -> None:
    print(to_json(value) if format == "json" else text)


def discard_stdout() -> None:
    """After a write has failed, keep Python from trying to flush standard output again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def printed_sql(project: "Project", is_preview: bool) -> AbstractContextManager[None]:
    """In a preview the statements are the answer. Otherwise they go to standard error, as they are sent."""
    from fieldhealth.sql.dialects import statements

    def write(statement: str) -> None:
        lines = project.context().redact(statement, False).split("\n")
        (sys.stdout if is_preview else sys.stderr).write("\n".join(map(printable, lines)) + ";\n\n")

    return statements.shown(write, scans=not is_preview)


def end_preview(run: "Report") -> int:
    """Return the exit code. The results are left out, since they are those of empty tables."""
    problems = dict.fromkeys([*run.problems, *(reading.problem for reading in run.readings if reading.problem)])
    for problem in problems:
        log(str(problem))
    notes(["no server scanned a row, so the statements that depend on the rows are missing"])
    return 2 if problems else 0


def report(run: "Report", format: RunFormat) -> None:
    if format == "table":
        results(run.readings)
    elif format == "json":
        print(run.to_json())
    else:
        print(run.to_junit() if format == "junit" else run.to_markdown())
        # These two formats leave the hints out, so the errors go to standard error in full.
        for problem in dict.fromkeys(reading.problem for reading in run.readings if reading.problem):
            log(str(problem))
    problems_and_notes(run)


def results(readings: Sequence["Reading"], last_line: str = "") -> None:
    from fieldhealth.results.formats import terminal

    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    in_colour = (is_terminal or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    print(terminal(readings, last_line, typer.style) if in_colour else terminal(readings, last_line))


def problems_and_notes(run: "Report") -> None:
    for problem in run.problems:
        log(str(problem))
    notes(run.notes)


def rows(records: Sequence[Row], format: Format, null: str = "") -> None:
    """Print all columns: as a table if that fits the screen, and otherwise each value on a line of its own."""
    if format == "json" or not records:
        listing(records, format, {}, "No rows.")
        return
    header = list(map(_cell, records[0]))
    lines = [[_cell(value, null) for value in record.values()] for record in records]
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) <= shutil.get_terminal_size().columns or len(widths) == 1:
        pads = [str.rjust if isinstance(value, Number) else str.ljust for value in records[0].values()]
        for line in (header, *lines):
            print("  ".join(pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True)).rstrip())
        return
    width = max(map(len, header))
    blocks = (
        "\n".join(f"{key:>{width}}  {text}".rstrip() for key, text in zip(header, line, strict=True)) for line in lines
    )
    print("\n\n".join(blocks))


def listing(records: Sequence[Row], format: Format, columns: Columns, if_empty: str = "") -> None:
    """Print the chosen columns as a table, or the whole records as JSON."""
    if format == "json":
        print("[" + ",\n ".join(map(to_json, records)) + "]")
        return
    if not records:
        print(if_empty)
        return
    by_heading = {
        heading: [record.get(source) if isinstance(source, str) else source(record) for record in records]
        for heading, source in columns.items()
    }
    by_column = [[printable(heading), *map(_cell, values)] for heading, values in by_heading.items()]
    widths = [max(map(len, column)) for column in by_column]
    # Short columns are never wrapped, so a table of too many would lose the ends of its values.
    least_width = sum((width if width <= SHORT_COLUMN else 4) + 2 for width in widths) - 2
    if len(records) > WRAPPED_ROWS or least_width > shutil.get_terminal_size().columns:
        print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*by_column, strict=True)))
        return
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    cells = []
    for heading, values in by_heading.items():
        texts = list(map(_cell, values))
        numeric = heading == "value" or isinstance(values[0], Number)
        short = max(map(len, texts)) <= SHORT_COLUMN
        table.add_column(
            Text(printable(heading)), justify="right" if numeric else "left", overflow="fold", no_wrap=short
        )
        cells.append([Text(text, COLOURS.get(text, "") if heading == "status" else "") for text in texts])
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    show(table)


def if_filled(records: Sequence[Row], key: str) -> Columns:
    """A column for `listing` that takes up room only if a record has a value for it."""
    return {key: key} if any(record[key] for record in records) else {}


def show(renderable: Any) -> None:
    from rich.console import Console

    console = Console()
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: Any, null: str = "") -> str:
    return null if value is None else printable(to_json(value) if isinstance(value, dict | list) else as_text(value))
