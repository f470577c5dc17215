"""The columns of each listing."""

import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from operator import itemgetter, methodcaller
from typing import Any

from fieldhealth.cli.output import Format, Row, listing, rows
from fieldhealth.core.text import age_text, counted, format_number, printable, to_json

FIRED_SHOWN = 20

Columns = dict[str, Callable[[Row], Any]]


def monitors(found: Sequence[Row], format: Format) -> None:
    columns: Columns = {
        "table": lambda row: row["table"],
        "monitor": lambda row: row["monitor"],
        "schedule": lambda row: row["schedule"] or "on demand",
        "status": lambda row: row["status"] or "not run" if row["enabled"] else "disabled",
        "last run": lambda row: _clock(row["last_run"]),
        "next run": lambda row: _clock(row["next_run"]),
    }
    listing(found, format, columns, "No monitors.")


def history(found: Sequence[Row], format: Format) -> None:
    columns: Columns = {
        "when": _when,
        "table": lambda row: row["table"],
        "monitor": _monitor,
        "status": lambda row: row["status"],
        "value": _value,
    }
    listing(found, format, columns, "No results.")


def training(found: Sequence[Row], format: Format) -> None:
    if format == "json":
        listing(found, format, {}, "")
        return
    from fieldhealth.results.display import group_text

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
    windows = counted(row["windows"], "window")
    if not row["judged"]:
        return f"still learning after {windows}"
    return f"{len(row['fired']):,} of {counted(row['judged'], 'result')} in {windows} would have fired"


def incidents(found: Sequence[Row], format: Format) -> None:
    columns: Columns = {
        "id": lambda row: row["id"],
        "status": lambda row: "level shift" if row["level_shift"] and row["status"] == "open" else row["status"],
        "level": lambda row: row["level"],
        "table": lambda row: row["table"],
        "monitor": _monitor,
        "scans": lambda row: row["occurrences"],
    }
    listing(found, format, columns, "No incidents.")


def incident(found: Row, format: Format) -> None:
    if format == "json":
        print(to_json(found))
        return
    shift = ", level shift" if found["level_shift"] else ""
    print(printable(f"Incident {found['id']}: {found['table']}, {_monitor(found)}"))
    shift += f" until {_time(found['muted_until'])} UTC" if found["muted_until"] else ""
    print(f"{found['status']}{shift}, {found['level']}, failed in {counted(found['occurrences'], 'scan')}")
    print(printable(found["message"]), end="\n\n")
    results: Columns = {"when": _when, "result": lambda row: row["message"]}
    listing(found["results"][:10], format, results, "Its results were replaced by a later scan.")
    print()
    if found["samples"]:
        print("Some failing rows:")
        samples(found["samples"], format)
        print()
    if found["changes"]:
        _changes(found["changes"])
    events: Columns = {
        "time (UTC)": lambda row: _time(row["time"]),
        "by": lambda row: row["author"],
        "event": lambda row: (
            row["event"] if row["event"] == "opened" or not row["detail"] else f"{row['event']}: {row['detail']}"
        ),
    }
    events_shown = [event for event in found["events"] if event["event"] != "repeated"]
    listing(events_shown, format, events, "")
    if found["status"] != "resolved":
        step = "explain" if found["samples"] or found["result"]["test"] in ("average", "min", "max") else "ack"
        error = f"run {shlex.quote(found['table'])} --dry-run" * (found["cause"] == "error")
        error = "collect" if error and found["result"]["test"] == "collect" else error
        step = error or f"incidents {step} {found['id']}"
        print("\n" + printable(f"Next: fieldhealth {step}"))
        if found["cause"] != "error" and found["result"]["test"] != "collect":
            print(printable(f"Once the data is mended: fieldhealth run {shlex.quote(found['table'])}"))


def _changes(changes: Row) -> None:
    from fieldhealth.results.display import changes_text, rows_text

    print(f"{changes_text(changes)}{':' if changes['commits'] else '.'}")
    columns: Columns = {"version": itemgetter("version"), "time (UTC)": lambda row: _time(row["timestamp"])}
    columns |= {"operation": itemgetter("operation"), "by": lambda row: row["user_name"] or row["engine"]}
    if changes["commits"]:
        listing(changes["commits"], "table", columns | {"rows": rows_text}, "")
    print()


def samples(found: Sequence[Row], format: Format) -> None:
    spelled = [{key: "null" if value is None else value for key, value in row.items()} for row in found]
    rows(found if format == "json" else spelled, format)


def score(found: Sequence[Row], format: Format) -> None:
    lines: dict[tuple[str, str], Row] = {}
    for row in found:
        line = lines.setdefault(key := (row["day"], row["table"] or "(all)"), {"day": key[0], "table": key[1]})
        line[row["dimension"]] = f"{format_number(100 * row['score'], (0, 100))}%"
    names = ["day", "table", "overall", *sorted({row["dimension"] for row in found} - {"overall"})]
    columns: Columns = {name: methodcaller("get", name) for name in names}
    empty = "No score yet: it comes from the tests that count failing rows."
    listing(found if format == "json" else list(lines.values()), format, columns, empty)


def channels(found: Sequence[Row], format: Format) -> None:
    columns: Columns = {
        name: itemgetter(name) for name in ("channel", "kind", "default", "min_level", "waiting", "error")
    }
    listing(found, format, columns, "No channels.")


def tested(found: Sequence[Row], format: Format) -> None:
    listing(found, format, {"channel": itemgetter("channel"), "test": lambda row: row["error"] or "sent"}, "")


def _clock(text: str | None) -> str | None:
    """On this machine's clock."""
    return text and f"{datetime.fromisoformat(text).astimezone():%d %b %H:%M}"


def _time(text: str | None) -> str | None:
    return text and f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _when(row: Row) -> str:
    from fieldhealth.results.display import when_text

    return when_text(row)


def _monitor(row: Row) -> str:
    from fieldhealth.results.display import group_text

    whole = "(cannot be read)" if row.get("cause") == "error" else "(no rows)"
    return f"{row['monitor'] or whole} {group_text(row['group'])}".rstrip()


def _value(row: Row) -> str | None:
    if row["value"] is None:
        return None
    if row["metric"] == "age_seconds":
        return age_text(row["value"])
    end = f"{row['metric'][:3]} " if row["metric"].endswith("_length") else ""
    unit = "%" if row["metric"].endswith("_percent") else ""
    return f"{end}{format_number(row['value'], (row['lower'], row['upper']))}{unit}"
