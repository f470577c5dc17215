"""Why did it fail? A bounded sample suggests a slice, and a second pass counts it exactly."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.text import counted, format_number
from fieldhealth.engines import AT_FAULT, Rule
from fieldhealth.explain.gathering import gathering
from fieldhealth.explain.incident_rows import IncidentRows, Row
from fieldhealth.explain.moving import NOW, VALUE, moved
from fieldhealth.explain.slices import Condition
from fieldhealth.metrics import Extreme, Mean, inputs
from fieldhealth.scanning.rows import MonitorRows
from fieldhealth.scanning.timing import Slot, slot_before

SAMPLE_ROWS = 20_000  # Of the failing rows, and as many of the others.
FEW_ROWS = 12
NOTHING = "Nothing stands out"


def explain(case: IncidentRows) -> Row:
    """About the incident's latest failure. `conditions` is empty if nothing stands out."""
    (first, _), (slot, rules) = (failures := case.failures())[0], failures[-1]
    metric, scope = case.monitor.measures()[0].metric, case.scope(slot)
    found: Row = {"conditions": []}
    if not (rules or isinstance(metric, Mean | Extreme)):
        hint = "Failing rows, averages, minimums and maximums can be explained."
        raise ConfigError.of(Code.NOT_FOUND, f"no single row is at fault for {case.monitor.title}", hint)
    if rules:
        found = _gathered(case, scope, rules)
    if isinstance(metric, Mean | Extreme) and not found["conditions"]:
        other = _moved(case, scope, metric.column, slot_before(case.monitor, first) if case.windowed else None)
        found = other if other["conditions"] or not rules else found
    about = {"incident": case.incident["id"], "window": slot.window and slot.window.to_dict()}
    return about | found | {"conditions": [condition.to_dict() for condition in found["conditions"]]}


def _gathered(case: IncidentRows, scope: MonitorRows, rules: Sequence[Rule]) -> Row:
    keys = _others(scope, [name for rule in rules for name, _ in inputs(rule)])
    focus = scope.focus(rules, case.groups)
    where = gathering(scope.reader.sample(focus, list(keys.values()), SAMPLE_ROWS), keys)
    tally = scope.reader.tally(focus, where)
    hits, inside, faults, rows = (
        int(tally.filter(*among)["rows"].sum()) for among in ((AT_FAULT, "inside"), ["inside"], [AT_FAULT], [True])
    )
    failing, tallied = counted(faults, "failing row"), case.incident["result"]["failing"]
    if where and faults:
        text = f"{_share(hits, faults)} of the {failing} have {_words(where)}"
        text += f", which is {_share(inside, rows)} of the rows."
    elif faults == rows or faults < FEW_ROWS:
        text = f"{NOTHING}: {faults:,} of {counted(rows, 'row')} fail, which leaves nothing to compare."
    else:
        text = f"{NOTHING}: no plain slice of the other columns holds the {failing} of {rows:,}."
    if (case.counts_rows and tallied != faults) or not faults:
        text += f" The scan saw other rows than the source has now{f': {tallied:,} failed then' if tallied else ''}."
    numbers = {"failing": faults, "rows": rows, "failing_inside": hits, "rows_inside": inside}
    return {"text": text, "conditions": where, **numbers}


def _moved(case: IncidentRows, scope: MonitorRows, column: str, earlier: Slot | None) -> Row:
    keys, result, scopes = _others(scope, [column]), case.incident["result"], {True: scope}
    try:
        scopes |= {False: case.scope(earlier)} if earlier else {}
    except SourceError:  # There may be no file for that day.
        earlier = None

    def sample(now: bool) -> pl.DataFrame:
        own = scopes[now].keys([column, *keys])  # Another day's file may order its columns otherwise.
        rows = scopes[now].reader.sample(scopes[now].focus((), case.groups, own[column]), [*own.values()], SAMPLE_ROWS)
        named = {VALUE: pl.col(own[column]).cast(pl.Float64)} | {key: pl.col(own[name]) for name, key in keys.items()}
        return rows.select(pl.lit(now).alias(NOW), **named)

    for other in (each.reader.table for each in scopes.values()):
        types = scope.reader.table.schema
        keys = {name: key for name, key in keys.items() if name in other and other.column(name).dtype == types[key]}
    samples = list(map(sample, scopes))
    high = result["upper"] is not None and float(result["value"] or 0) > float(result["upper"])
    where = moved(pl.concat(samples, how="vertical_relaxed"), keys, 1 if high else -1) if samples[0].height else []
    if not where:
        return {"text": f"{NOTHING}: no slice of another column moved more than the rest.", "conditions": []}
    now, *before = (_statistics(case, each, column, where) for each in scopes.values())

    def told(inside: bool) -> str:
        was = next((each[inside][0] for each in before if inside in each), None)
        return f"{'is' if was is None else f'went from {format_number(was)} to'} {format_number(now[inside][0])}"

    share = _share(now[True][1], now[True][1] + now[False][1])
    text = f"Where {_words(where)}, which is {share} of the values, {case.monitor.measures()[0].phrase} of {column}"
    numbers = {"inside": now[True][0], "outside": now[False][0], "rows_inside": now[True][1]}
    return {"text": f"{text} {told(True)}; elsewhere it {told(False)}.", "conditions": where, **numbers}


def _statistics(
    case: IncidentRows, scope: MonitorRows, column: str, where: list[Condition]
) -> dict[bool, tuple[float, int]]:
    """With the number of values, inside the slice and outside."""
    own = scope.keys([column, *(condition.name for condition in where)])
    tally = scope.reader.tally(
        scope.focus((), case.groups, own[column]), [replace(it, key=own[it.name]) for it in where]
    )
    value = pl.col("sum") / pl.col("rows") if case.monitor.test == "average" else pl.col(case.monitor.test)
    return {side: (found, size) for side, found, size in tally.select("inside", value, "rows").iter_rows()}


def _others(scope: MonitorRows, tested: Sequence[str]) -> dict[str, str]:
    """The columns that could tell rows apart."""
    skipped, schema = set(scope.keys([*tested, *scope.monitor.grouping]).values()), scope.reader.table.schema
    return {
        name: key
        for name, key in scope.keys(None).items()
        if key not in skipped and not (schema[key].is_nested() or schema[key] in (pl.Object, pl.Null, pl.Binary))
    }


def _words(where: Sequence[Condition]) -> str:
    return " and ".join(map(str, where))


def _share(part: int, whole: int) -> str:
    return f"{format_number(100 * part / whole, (0, 100), digits=2, decimals=0)}%"
