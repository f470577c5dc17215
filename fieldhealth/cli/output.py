"""Data goes to standard output; progress and notes go to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from fieldhealth.text import count, figure, plain, printable, to_json

if TYPE_CHECKING:
    from fieldhealth.report import Report

Format = Literal["table", "json"]
Row = dict[str, Any]

FIRED_SHOWN = 20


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


def report(found: "Report", format: Format) -> None:
    from fieldhealth.display import terminal

    if format == "json":
        print(found.to_json())
    else:
        _print(terminal(found.readings))
    for note in found.notes:
        log(f"note: {note}")


def rows(found: Sequence[Row], format: Format) -> None:
    """A table if it fits the screen, else each row as a list of its values."""
    if format == "json" or not found:
        _listing(found, format, {}, "No rows.")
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


def monitors(found: Sequence[Row], format: Format) -> None:
    columns: dict[str, Callable[[Row], Any]] = {
        "table": lambda row: row["table"],
        "monitor": lambda row: row["monitor"],
        "level": lambda row: row["level"],
        "schedule": lambda row: row["schedule"] or "on demand",
        "status": lambda row: row["status"] or "not run" if row["enabled"] else "disabled",
        "last scan": _when,
    }
    _listing(found, format, columns, "No monitors.")


def history(found: Sequence[Row], format: Format) -> None:
    columns: dict[str, Callable[[Row], Any]] = {
        "when": _when,
        "table": lambda row: row["table"],
        "monitor": _monitor,
        "status": lambda row: row["status"],
        "value": _value,
    }
    _listing(found, format, columns, "No results.")


def training(found: Sequence[Row], format: Format) -> None:
    if format == "json":
        _listing(found, format, {}, "")
        return
    from fieldhealth.display import group_text

    for row in found:
        measure = f" {row['metric']}" if row["metric"].endswith("_length") else ""
        setting = "" if row["sensitivity"] is None else f" at sensitivity {row['sensitivity']:g}"
        print(printable(f"{row['table']}, {row['monitor']}{measure}{setting}: {_trained(row)}"))
        for fired in row["fired"][-FIRED_SHOWN:]:
            print(
                printable("  " + "  ".join(filter(None, (_when(fired), group_text(fired["group"]), fired["message"]))))
            )
        if len(row["fired"]) > FIRED_SHOWN:
            print(f"  and {len(row['fired']) - FIRED_SHOWN:,} earlier; --format json lists all")


def _trained(row: Row) -> str:
    if row["error"]:
        return str(row["error"])
    if not (row["trainable"] or row["windows"]):
        return "it has no timestamp to cut older windows by, so it learns from its runs"
    if not row["windows"]:
        return "no window has a value; try --at latest"
    windows = count(row["windows"], "window")
    if not row["judged"]:
        return f"still learning after {windows}"
    return f"{len(row['fired']):,} of {count(row['judged'], 'result')} in {windows} would have fired"


def incidents(found: Sequence[Row], format: Format) -> None:
    columns: dict[str, Callable[[Row], Any]] = {
        "id": lambda row: row["id"],
        "status": lambda row: "level shift" if row["level_shift"] and not row["resolution"] else row["status"],
        "level": lambda row: row["level"],
        "table": lambda row: row["table"],
        "monitor": _monitor,
        "scans": lambda row: row["occurrences"],
    }
    _listing(found, format, columns, "No incidents.")


def incident(found: Row, format: Format) -> None:
    if format == "json":
        print(to_json(found))
        return
    shift = ", level shift" if found["level_shift"] else ""
    print(printable(f"Incident {found['id']}: {found['table']}, {_monitor(found)}"))
    print(f"{found['status']}{shift}, {found['level']}, failed in {count(found['occurrences'], 'scan')}")
    print(printable(found["message"]), end="\n\n")
    results: dict[str, Callable[[Row], Any]] = {"when": _when, "result": lambda row: row["message"]}
    _listing(found["results"][:10], format, results, "Its results were replaced by a later scan.")
    print()
    events: dict[str, Callable[[Row], Any]] = {
        "time (UTC)": lambda row: _time(row["time"]),
        "by": lambda row: row["author"],
        "event": lambda row: (
            row["event"] if row["event"] in ("opened", "repeated") else f"{row['event']}: {row['detail']}"
        ),
    }
    _listing(found["events"], format, events, "")


def _listing(found: Sequence[Row], format: Format, columns: Mapping[str, Callable[[Row], Any]], empty: str) -> None:
    if format == "json":
        print("[" + ",\n ".join(map(to_json, found)) + "]")
        return
    if not found:
        print(empty)
        return
    from rich.table import Table
    from rich.text import Text

    from fieldhealth.display import COLOURS

    table = Table(box=None, pad_edge=False)
    for name, cell in columns.items():
        numeric = name == "value" or isinstance(cell(found[0]), int | float | Decimal)
        short = max(len(_cell(cell(row))) for row in found) <= 16
        table.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold", no_wrap=short)
    for row in found:
        texts = {name: _cell(cell(row)) for name, cell in columns.items()}
        table.add_row(*(Text(text, COLOURS.get(text, "") if name == "status" else "") for name, text in texts.items()))
    _print(table)


def _print(renderable: Any) -> None:
    from rich.console import Console

    console = Console()
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: Any) -> str:
    return "" if value is None else printable(to_json(value) if isinstance(value, dict | list) else plain(value))


def _time(text: str | None) -> str | None:
    return text and f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _when(row: Row) -> str | None:
    from fieldhealth.display import window_text
    from fieldhealth.windows import Window

    return (
        window_text(Window(*map(datetime.fromisoformat, row["window"].values()))) if row["window"] else _time(row["at"])
    )


def _monitor(row: Row) -> str:
    from fieldhealth.display import group_text

    return f"{row['monitor'] or '(no rows)'} {group_text(row['group'])}".rstrip()


def _value(row: Row) -> str | None:
    if row["value"] is None:
        return None
    end = f"{row['metric'][:3]} " if row["metric"].endswith("_length") else ""
    return (
        f"{end}{figure(row['value'], (row['lower'], row['upper']))}{'%' if row['metric'].endswith('_percent') else ''}"
    )
