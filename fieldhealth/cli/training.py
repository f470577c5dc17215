"""Print what would have fired in the past, for `train` and `watch`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fieldhealth.core.text import counted, printable, some_of
from fieldhealth.results.display import Row, group_text, when_text

FIRED_SHOWN = 20
FINDINGS_SHOWN = 4  # Of one window.


def print_training(row: Row) -> None:
    measure = f" {row['metric']}" if row["metric"].endswith("_length") else ""
    setting = "" if row["sensitivity"] is None else f" at sensitivity {row['sensitivity']:g}"
    print(printable(f"{row['table']}, {row['monitor']}{measure}{setting}: {_outcome(row)}"))
    _print_fired(row)


def print_past(rows: Sequence[Row]) -> None:
    """Each row is about one table's `watch`. Tables that have the same outcome and no findings share a line."""
    quiet: dict[str, list[str]] = {}
    for row in rows:
        if row["fired"]:
            print(printable(f"{row['table']}: {_outcome(row)}"))
            _print_fired(row)
        else:
            quiet.setdefault(_outcome(row), []).append(row["table"])
    for outcome, tables in quiet.items():
        print(printable(f"{some_of(tables)}: {outcome}"))


def _outcome(row: Row) -> str:
    if row["error"]:
        return str(row["error"])
    if not (row["trainable"] or row["windows"]):
        return "there is no timestamp to select older windows by, so it learns from its runs"
    if not row["windows"]:
        return "no window has a value; try --at latest"
    windows = counted(row["windows"], "window")
    if not row["judged"]:
        return f"still learning after {windows}"
    if row["test"] == "watch":
        fired = len({result["window"]["end"] for result in row["fired"]})
        return f"{fired or 'none'} of the last {counted(row['judged'], 'window')} would have fired"
    return f"{len(row['fired']):,} of {counted(row['judged'], 'result')} in {windows} would have fired"


def _print_fired(row: Row) -> None:
    lines = list(_finding_lines(row["fired"]) if row["test"] == "watch" else map(_result_line, row["fired"]))
    for line in lines[-FIRED_SHOWN:]:
        print(printable(f"  {line}"))
    if len(lines) > FIRED_SHOWN:
        print(f"  and {len(lines) - FIRED_SHOWN:,} earlier; --format json lists all")


def _result_line(result: Row) -> str:
    return "  ".join(filter(None, (when_text(result), group_text(result["group"]), result["message"])))


def _finding_lines(fired: Sequence[Row]) -> Iterator[str]:
    """A column that fails in one window after another is listed once, under the first of them."""
    faults: list[list[Row]] = []
    newest: dict[str | None, list[Row]] = {}
    for result in fired:
        fault = newest.get(result["column"])
        if not (fault and result["window"]["start"] in fault[-1]["window"].values()):
            faults.append(fault := [])
            newest[result["column"]] = fault
        fault.append(result)
    for when, together in groupby(faults, lambda fault: when_text(fault[0])):
        texts = list(map(_fault_text, together))
        yield from (f"{when}  {text}" for text in texts[:FINDINGS_SHOWN])
        if len(texts) > FINDINGS_SHOWN:
            yield f"{when}  and {counted(len(texts) - FINDINGS_SHOWN, 'more finding')}"


def _fault_text(fault: Sequence[Row]) -> str:
    windows = len({result["window"]["end"] for result in fault})
    return str(fault[0]["message"]) + (f" ({windows} windows in a row)" if windows > 1 else "")
