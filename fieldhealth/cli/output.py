"""Data goes to standard output; progress and notes go to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from fieldhealth.core.text import as_text, printable, to_json

if TYPE_CHECKING:
    from fieldhealth.activity.collector import Collected
    from fieldhealth.results.report import Report

VERDICTS_SHOWN = 12

Format = Literal["table", "json"]
RunFormat = Literal["table", "json", "junit", "markdown"]
Row = dict[str, Any]


def log(text: str) -> None:
    with suppress(OSError):
        sys.stdout.flush()
    print(printable(text), file=sys.stderr)


def abandon() -> None:
    """Give up on standard output, so that Python does not try to flush it again on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress() -> Iterator[Callable[[str, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    done: dict[str, int] = {}
    with Console(stderr=True).status("starting") as status:

        def advance(table: str, rows: int) -> None:
            done[table] = done.get(table, 0) + rows
            status.update(Text(f"scanning {printable(table)}: {done[table]:,} rows"))

        yield advance


def report(found: "Report", format: RunFormat) -> None:
    from fieldhealth.results.display import terminal

    if format == "table":
        show(terminal(found.readings))
    else:
        print({"json": found.to_json, "junit": found.to_junit, "markdown": found.to_markdown}[format]())
    hidden = [reading.problem for reading in found.readings if reading.problem and format in ("junit", "markdown")]
    for problem in dict.fromkeys(hidden):
        log(str(problem))
    _notes(found)


def collected(found: "Collected", format: RunFormat) -> None:
    """Of many sources, the table shows those in trouble, and counts the rest."""
    from fieldhealth.results.display import summary, terminal

    if format != "table":
        return report(found, format)
    print(found.summary)
    if found.readings:
        shown = [it for it in found.readings if it.problem or it.fails.any() or len(found.readings) <= VERDICTS_SHOWN]
        show(terminal(shown, summary(found.readings)))
    return _notes(found)


def _notes(found: "Report") -> None:
    for line in (*map(str, found.problems), *(f"note: {note}" for note in found.notes)):
        log(line)


def rows(found: Sequence[Row], format: Format) -> None:
    """A table if it fits the screen, else each row as a list of its values."""
    if format == "json" or not found:
        listing(found, format, {}, "No rows.")
        return
    header, *lines = [list(map(_cell, row)) for row in (found[0], *(row.values() for row in found))]
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    if sum(widths) + 2 * len(widths) - 2 <= shutil.get_terminal_size().columns or len(widths) == 1:
        pads = [str.rjust if isinstance(value, int | float | Decimal) else str.ljust for value in found[0].values()]
        for line in (header, *lines):
            print("  ".join(pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True)).rstrip())
        return
    width = max(map(len, header))
    records = (
        "\n".join(f"{key:>{width}}  {text}".rstrip() for key, text in zip(header, line, strict=True)) for line in lines
    )
    print("\n\n".join(records))


def listing(found: Sequence[Row], format: Format, columns: Mapping[str, Callable[[Row], Any]], empty: str) -> None:
    if format == "json":
        print("[" + ",\n ".join(map(to_json, found)) + "]")
        return
    if not found:
        print(empty)
        return
    from rich.table import Table
    from rich.text import Text

    from fieldhealth.results.display import COLOURS

    table = Table(box=None, pad_edge=False)
    for name, cell in columns.items():
        numeric = name == "value" or isinstance(cell(found[0]), int | float | Decimal)
        short = max(len(_cell(cell(row))) for row in found) <= 16
        table.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold", no_wrap=short)
    for row in found:
        texts = {name: _cell(cell(row)) for name, cell in columns.items()}
        table.add_row(*(Text(text, COLOURS.get(text, "") if name == "status" else "") for name, text in texts.items()))
    show(table)


def show(renderable: Any) -> None:
    from rich.console import Console

    console = Console()
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: Any) -> str:
    return "" if value is None else printable(to_json(value) if isinstance(value, dict | list) else as_text(value))
