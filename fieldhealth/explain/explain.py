"""Explain an incident by a slice of its rows. A sample suggests the slice, and a second pass counts it exactly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from fieldhealth.checks import Compare, CustomSql, Watch
from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.text import counted, format_number
from fieldhealth.core.tuning import tuning
from fieldhealth.engines import AT_FAULT, RowFilter, Rule
from fieldhealth.explain.differences import explain_differences
from fieldhealth.explain.failing_slice import failing_slice
from fieldhealth.explain.incident_rows import IncidentRows, Row
from fieldhealth.explain.kept_cause import keep_cause, with_kept_cause
from fieldhealth.explain.shifted_slice import NOW, VALUE, shifted_slice
from fieldhealth.explain.slices import Condition
from fieldhealth.metrics import Extreme, Mean, Sum
from fieldhealth.results.display import rough_percent, since_text
from fieldhealth.scanning.rows import MonitorRows
from fieldhealth.scanning.timing import Slot
from fieldhealth.scanning.watch_rows import StoredFinding, locate
from fieldhealth.watch.measuring import add_struct_fields
from fieldhealth.watch.row_tests import RowTest

FEW_ROWS = 12
MOST_FINDINGS = 5  # Each takes some passes over the window.
NOTHING = "Nothing stands out"


def explain(case: IncidentRows) -> Row:
    """Explain the incident's newest failing window. `conditions` is empty if nothing stands out."""
    if case.incident["resolution"] == "recovered":
        text = (
            f"The rows have been repaired, so they no longer show the cause. Before that, {case.incident['message']}."
        )
        about = {"incident": case.incident["id"], "since": case.incident["since"]}
        found = {"window": case.incident["result"]["window"], "text": text, "conditions": []}
        return about | with_kept_cause(case, found)
    slot, rules, results, findings = case.failures()[-1]
    if isinstance(case.monitor, Compare):
        found = explain_differences(case, slot)
    else:
        found = _explain_findings(case, slot, findings) if findings else _explain_monitor(case, slot, rules, results)
    keep_cause(case, found)
    if case.since < slot.day:
        found["text"] += f" The fault has been there {since_text(case.incident)}."
    window = slot.window and slot.window.to_dict()
    about = {"incident": case.incident["id"], "since": case.incident["since"], "window": window}
    return {**about, **with_kept_cause(case, case.source.job.mask.hide_within(found))}


def _explain_monitor(case: IncidentRows, slot: Slot, rules: Sequence[Rule], results: Sequence[Row]) -> Row:
    scope, measure = case.scope(slot), case.monitor.measures()[0]
    if isinstance(case.monitor, CustomSql) and case.monitor.judges_one_value:
        hint = f"See its query's value with: fieldhealth incidents rows {case.incident['id']} -o FILE"
        raise ConfigError.of(Code.NOT_FOUND, f"no single row is at fault for {case.monitor.title}", hint)
    if not (rules or isinstance(measure.metric, Mean | Sum | Extreme)):
        hint = "Failing rows, averages, sums, minimums and maximums can be explained."
        raise ConfigError.of(Code.NOT_FOUND, f"no single row is at fault for {case.monitor.title}", hint)
    found: Row = {"conditions": []}
    if rules:
        tested = [name for rule in rules for name, _ in scope.reader.inputs(rule)]
        found = _explain_failing_rows(case, scope, scope.focus(rules, case.groups), tested, results)
    if isinstance(measure.metric, Mean | Sum | Extreme) and not found["conditions"]:
        result = results[0] if results else case.incident["result"]
        too_high = result["upper"] is not None and float(result["value"] or 0) > float(result["upper"])
        shift = _explain_shift(case, scope, measure.metric.column, too_high)
        if shift["conditions"] or not rules:
            found = shift
    return found


def _explain_findings(case: IncidentRows, slot: Slot, findings: Sequence[StoredFinding]) -> Row:
    """The text has a line for each finding. The other fields are those of the first one that has a slice."""
    explained = [{"finding": it.message} | _explain_finding(case, slot, it.test) for it in findings[:MOST_FINDINGS]]
    lines = [f"{it['finding']}. {it['text']}" for it in explained]
    if len(findings) > len(explained):
        lines.append(f"And {counted(len(findings) - len(explained), 'more finding')}.")
    first = next((it for it in explained if it["conditions"]), explained[0])
    return first | {"text": "\n".join(lines), "findings": explained}


def _explain_finding(case: IncidentRows, slot: Slot, test: RowTest | None) -> Row:
    if not test:
        return {"text": "No single row shows this: it is about the window as a whole.", "conditions": []}
    scope, focus = locate(case.scope(slot), test)
    if test.kind in ("risen", "fallen") and scope.reader.table.column(test.columns[0]).dtype.is_numeric():
        return _explain_shift(case, case.scope(slot), test.columns[0], too_high=test.kind == "risen")
    if test.kind == "null":  # Its slice is found again, with how many of all the nulls it holds.
        focus = replace(focus, grouping=(), groups=())
    return _explain_failing_rows(case, scope, focus, [*test.columns, *scope.reader.table.fields], ())


def _explain_failing_rows(
    case: IncidentRows, scope: MonitorRows, focus: RowFilter, tested: Sequence[str], results: Sequence[Row]
) -> Row:
    keys = _other_columns(scope, tested)
    where = failing_slice(scope.reader.sample(focus, list(keys.values()), tuning.explain_sample_rows), keys)
    tally = scope.reader.tally(focus, where)

    def count(*conditions: str | bool) -> int:
        return int(tally.filter(*conditions)["rows"].sum())

    failing, rows = count(AT_FAULT), count(True)
    failing_inside, rows_inside = count(AT_FAULT, "inside"), count("inside")
    failing_rows = counted(failing, "failing row")
    if where and failing:
        text = f"{rough_percent(failing_inside, failing)} of the {failing_rows} have {_words(case, where)}"
        text += f", which is {rough_percent(rows_inside, rows)} of the rows."
    elif not failing:
        text = f"None of the {counted(rows, 'row')} fails now, so they no longer show the cause."
    elif failing == rows or failing < FEW_ROWS:
        text = f"{NOTHING}: {failing:,} of {counted(rows, 'row')} fail, which leaves nothing to compare."
    else:
        text = f"{NOTHING}: no plain slice of the other columns holds the {failing_rows} of {rows:,}."
    failed_then = results[0]["failing"] if results else None
    if (case.counts_rows and results and failed_then != failing) or not failing:
        text += " The scan saw other rows than the source has now"
        text += f": {failed_then:,} failed then." if failed_then else "."
    numbers = {"failing": failing, "rows": rows, "failing_inside": failing_inside, "rows_inside": rows_inside}
    return {"text": text, "conditions": _as_dicts(case, where), **numbers}


def _explain_shift(case: IncidentRows, scope: MonitorRows, column: str, too_high: bool) -> Row:
    """Find the slice that moved an average or an extreme since the last window before the incident."""
    scopes = [scope]
    if earlier := case.last_good_slot():
        with suppress(SourceError):  # There may be no file for that day.
            scopes.append(case.scope(earlier))
    if isinstance(case.monitor, Watch):
        for each in scopes:
            add_struct_fields(each.reader.table)
        scopes = [each for each in scopes if column in each.reader.table]
    keys, types = _other_columns(scope, [column]), scope.reader.table.schema
    for table in (each.reader.table for each in scopes):
        keys = {name: key for name, key in keys.items() if name in table and table.column(name).dtype == types[key]}

    def sample(of: MonitorRows) -> pl.DataFrame:
        own = of.keys([column, *keys])  # Another day's file may have its columns in another order.
        rows = of.reader.sample(of.focus((), case.groups, own[column]), [*own.values()], tuning.explain_sample_rows)
        named = {VALUE: pl.col(own[column]).cast(pl.Float64)} | {key: pl.col(own[name]) for name, key in keys.items()}
        return rows.select(pl.lit(of is scope).alias(NOW), **named)

    samples = list(map(sample, scopes))
    where = []
    if samples[0].height:
        where = shifted_slice(pl.concat(samples, how="vertical_relaxed"), keys, 1 if too_high else -1)
    if not where:
        return {"text": f"{NOTHING}: no slice of another column moved more than the rest.", "conditions": []}
    now = _by_side(case, scope, column, where)
    before = _by_side(case, scopes[1], column, where) if len(scopes) > 1 else {}

    def change(side: bool) -> str:
        value = format_number(now[side]["value"])
        return f"went from {format_number(before[side]['value'])} to {value}" if side in before else f"is {value}"

    inside, outside = now[True], now[False]
    share = rough_percent(inside["rows"], inside["rows"] + outside["rows"])
    phrase = case.monitor.measures()[0].phrase or "the average"
    text = f"Where {_words(case, where)}, which is {share} of the values, {phrase} of {column}"
    numbers = {"inside": inside["value"], "outside": outside["value"], "rows_inside": inside["rows"]}
    return {
        "text": f"{text} {change(True)}; elsewhere it {change(False)}.",
        "conditions": _as_dicts(case, where),
        **numbers,
    }


def _by_side(case: IncidentRows, scope: MonitorRows, column: str, where: list[Condition]) -> dict[bool, Row]:
    """Return the monitor's `value` and its `rows`, inside the slice (True) and outside it (False)."""
    own = scope.keys([column, *(condition.name for condition in where)])
    conditions = [replace(condition, key=own[condition.name]) for condition in where]
    tally = scope.reader.tally(scope.focus((), case.groups, own[column]), conditions)
    value = pl.col(case.monitor.test) if case.monitor.test in ("min", "max", "sum") else pl.col("sum") / pl.col("rows")
    return {row["inside"]: row for row in tally.select("inside", "rows", value=value).iter_rows(named=True)}


def _other_columns(scope: MonitorRows, tested: Sequence[str]) -> dict[str, str]:
    """Return the keys of the columns that a slice may use."""
    skipped = set(scope.keys([*tested, *scope.monitor.grouping]).values())
    schema = scope.reader.table.schema
    return {
        name: key
        for name, key in scope.keys(None).items()
        if key not in skipped and not (schema[key].is_nested() or schema[key] in (pl.Object, pl.Null, pl.Binary))
    }


def _shows_values(case: IncidentRows) -> bool:
    return bool(case.monitor.samples) or not isinstance(case.monitor, Watch)


def _words(case: IncidentRows, where: Sequence[Condition]) -> str:
    return " and ".join(str(it) if _shows_values(case) else f"{it.name} among certain values" for it in where)


def _as_dicts(case: IncidentRows, where: Sequence[Condition]) -> list[Row]:
    return [it.to_dict() | ({} if _shows_values(case) else {"values": []}) for it in where]
