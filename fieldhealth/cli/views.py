"""The commands that show what the store holds: the listings, SQL, the web page and the report."""

import os
import sys
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fieldhealth.cli import output
from fieldhealth.cli.common import Format, OneTable, Owner, ProjectOptions, Tables, Tag
from fieldhealth.core.errors import Code, ConfigError, needs_extra
from fieldhealth.core.text import counted
from fieldhealth.results.display import Row, monitor_status, monitor_text, number_text, percent_text, when_text

REPORT_FILE = Path("fieldhealth-report.html")


def monitors(
    options: ProjectOptions, tables: Tables = None, owner: Owner = None, tag: Tag = None, format: Format = "table"
) -> None:
    """List the monitors with their last and next run."""
    from fieldhealth.project.listings import belongs_to

    project = options.project_to_list()
    rows = [row for row in project.monitors(*tables or ()) if belongs_to(row, owner, tag)]
    output.notes(list(map(str, project.discovery_problems)))
    columns: output.Columns = {
        "table": "table",
        "monitor": "monitor",
        "schedule": lambda row: row["schedule"] or "on demand",
        "status": monitor_status,
        "last run": lambda row: _local_time(row["last_run"]),
        "next run": lambda row: _local_time(row["next_run"]),
    }
    if any(row["from"] for row in rows):
        columns = {**columns, **output.if_filled(rows, "timestamp"), "from": "from"}
    output.listing(rows, format, {**columns, **output.if_filled(rows, "owner")}, "No monitors.")


@lru_cache
def _local_time(text: str | None) -> str | None:
    return text and f"{datetime.fromisoformat(text).astimezone():%d %b %H:%M}"


def history(
    options: ProjectOptions,
    table: OneTable = None,
    monitor: Annotated[str | None, Option(metavar="NAME", help="Only this monitor.")] = None,
    limit: Annotated[int | None, Option(min=1, help="At most this many; by default 50, and all in JSON.")] = None,
    format: Format = "table",
) -> None:
    """List stored results, the newest first."""
    if format == "table":
        limit = limit or 50
    results = options.open_store(table=table, monitor=monitor).history(table, monitor, limit and limit + 1)
    columns: output.Columns = {
        "when": when_text,
        "table": "table",
        "monitor": monitor_text,
        "status": "status",
        "value": _value,
    }
    output.listing(results[:limit], format, columns, "No results.")
    if limit and len(results) > limit:
        output.log("There are older results: raise --limit, or name a table or --monitor.")


def _value(result: Row) -> str | None:
    if result["value"] is None:
        return None
    metric = result["metric"]
    text = number_text(result["value"], metric, (result["lower"], result["upper"]))
    return f"{metric[:3]} {text}" if metric.endswith("_length") else text  # It starts with min, max or avg.


def score(
    options: ProjectOptions,
    table: OneTable = None,
    days: Annotated[int | None, Option(min=1, help="The newest so many; by default 7, and all in JSON.")] = None,
    format: Format = "table",
) -> None:
    """Show the quality score by day and dimension."""
    store = options.open_store(table=table)
    if format == "json":
        output.rows(store.score(table, days), format)
        return
    scores = store.score(table, days or 7)
    lines: dict[tuple[str, str], dict[str, Any]] = {}
    dimensions = sorted({row["dimension"] for row in scores} - {"overall"})
    for row in scores:
        day, name = row["day"], row["table"] or "(all)"
        line = lines.setdefault((day, name), {"day": day, "table": name})
        line[row["dimension"]] = percent_text(row["score"], decimals=2)
    columns = {name: name for name in ("day", "table", "overall", *dimensions)}
    empty = "No score yet: it comes from the tests that count failing rows."
    output.listing(list(lines.values()), format, columns, empty)
    if lines and (unscored := sum(incident["monitor"] == "watch" for incident in store.incidents(table))):
        output.notes([f"the score leaves out what watch finds, which has {counted(unscored, 'unresolved incident')}"])


def sql(options: ProjectOptions, query: str, format: Format = "table") -> None:
    """Query scans, results, incidents and tables."""
    store_only = options.store and not os.path.exists(options.file)
    queried = options.open_store() if store_only else options.project_to_list()
    output.rows(queried.sql(query), format)


def ui(
    options: ProjectOptions,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any that is free.")] = 8462,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    format: Format = "table",
) -> None:
    """Serve a web page for triage and setting up."""
    with needs_extra("ui", "the web page"):
        import matplotlib  # noqa: F401

        from fieldhealth.web import Server
    server = Server(options.project(), host, port)
    output.answer(format, {"url": server.url}, f"Open {server.url}")
    output.log("Ctrl-C stops it." if server.local else "It is open to the network, and HTTP is not encrypted.")
    server.run()


def report(
    options: ProjectOptions,
    file: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Or - for standard output.")] = REPORT_FILE,
    samples: Annotated[bool, Option("--samples", help="Show failing rows too.")] = False,
    format: Format = "table",
) -> None:
    """Write the state of all tables as one HTML file."""
    to_stdout = str(file) == "-"
    if not to_stdout and os.path.isfile(file) and file.suffix.lower() not in (".html", ".htm"):
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already, and is not an HTML page", "Name a .html file.")
    page = options.project().to_html(samples=samples).encode()
    if to_stdout:
        sys.stdout.buffer.write(page)
    else:
        file.write_bytes(page)
        output.answer(format, {"file": str(file)}, f"Wrote {file}")
