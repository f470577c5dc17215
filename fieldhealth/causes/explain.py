"""Why did it fail? A bounded sample suggests a slice, and a second pass counts it exactly."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from fieldhealth.causes.case import Case, Row
from fieldhealth.causes.gathering import counts, gathering
from fieldhealth.causes.moving import NOW, VALUE, moved
from fieldhealth.causes.slices import Condition
from fieldhealth.errors import Code, ConfigError, SourceError
from fieldhealth.metrics import Extreme, Mean, inputs
from fieldhealth.scanning.rows import AT_FAULT, Rule, Scope
from fieldhealth.scanning.timing import Slot, slot_before
from fieldhealth.text import count, figure

SAMPLE_ROWS = 20_000  # Of the failing rows, and as many of the others.
FEW_ROWS = 12
NOTHING = "Nothing stands out"
_STATISTICS = {"average": "mean", "min": "min", "max": "max"}


def explain(case: Case) -> Row:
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


def _gathered(case: Case, scope: Scope, rules: Sequence[Rule]) -> Row:
    keys = _others(scope, [name for rule in rules for name, _ in inputs(rule)])
    where = gathering(_sample(scope.marked(rules, case.groups, list(keys.values()))), keys)
    batches = scope.marked(rules, case.groups, [condition.key for condition in where])
    hits, inside, faults, rows = np.sum([counts(batch, where) for batch in batches], axis=0).tolist()
    failing, counted = count(faults, "failing row"), case.incident["result"]["failing"]
    if where and faults:
        text = f"{_share(hits, faults)} of the {failing} have {_words(where)}"
        text += f", which is {_share(inside, rows)} of the rows."
    elif faults == rows or faults < FEW_ROWS:
        text = f"{NOTHING}: {faults:,} of {count(rows, 'row')} fail, which leaves nothing to compare."
    else:
        text = f"{NOTHING}: no plain slice of the other columns holds the {failing} of {rows:,}."
    if counted not in (None, faults) or not faults:
        text += f" The scan saw other rows than the source has now{f': {counted:,} failed then' if counted else ''}."
    numbers = {"failing": faults, "rows": rows, "failing_inside": hits, "rows_inside": inside}
    return {"text": text, "conditions": where, **numbers}


def _moved(case: Case, scope: Scope, column: str, earlier: Slot | None) -> Row:
    keys, result, scopes = _others(scope, [column]), case.incident["result"], {True: scope}
    try:
        scopes |= {False: case.scope(earlier)} if earlier else {}
    except SourceError:  # There may be no file for that day.
        earlier = None

    def rows(now: bool, wanted: Mapping[str, str]) -> Iterable[pl.DataFrame]:
        own = scopes[now].keys([column, *wanted])  # Another day's file may order its columns otherwise.
        named = {VALUE: pl.col(own[column]).cast(pl.Float64)} | {key: pl.col(own[name]) for name, key in wanted.items()}
        for batch in scopes[now].marked((), case.groups, list(own.values())):
            yield batch.select(AT_FAULT, pl.lit(now).alias(NOW), **named).filter(pl.col(VALUE).is_finite())

    for other in (each.reader.table for each in scopes.values()):
        types = scope.reader.table.schema
        keys = {name: key for name, key in keys.items() if name in other and other.column(name).dtype == types[key]}
    samples = [_sample(rows(now, keys)) for now in scopes]
    high = result["upper"] is not None and float(result["value"] or 0) > float(result["upper"])
    where = moved(pl.concat(samples, how="vertical_relaxed"), keys, 1 if high else -1) if samples[0].height else []
    if not where:
        return {"text": f"{NOTHING}: no slice of another column moved more than the rest.", "conditions": []}
    wanted, statistic = {condition.name: condition.key for condition in where}, _STATISTICS[case.monitor.test]
    now, *before = (_statistics(rows(each, wanted), where, statistic) for each in scopes)

    def told(inside: bool) -> str:
        was = next((each[inside][0] for each in before if inside in each), None)
        return f"{'is' if was is None else f'went from {figure(was)} to'} {figure(now[inside][0])}"

    share = _share(now[True][1], now[True][1] + now[False][1])
    text = f"Where {_words(where)}, which is {share} of the values, {case.monitor.measures()[0].phrase} of {column}"
    numbers = {"inside": now[True][0], "outside": now[False][0], "rows_inside": now[True][1]}
    return {"text": f"{text} {told(True)}; elsewhere it {told(False)}.", "conditions": where, **numbers}


def _statistics(batches: Iterable[pl.DataFrame], where: list[Condition], name: str) -> dict[bool, tuple[float, int]]:
    """With the number of values, inside the slice and outside."""
    inside, part = pl.all_horizontal(condition.holds for condition in where), "sum" if name == "mean" else name
    value = getattr(pl.col(VALUE), part)()
    totals = pl.concat(batch.group_by(inside=inside).agg(value, pl.len()) for batch in batches)
    found = totals.group_by("inside").agg(value, pl.col("len").cast(pl.Int64).sum()).iter_rows()
    return {side: (total / size if name == "mean" else total, size) for side, total, size in found}


def _others(scope: Scope, tested: Sequence[str]) -> dict[str, str]:
    """The columns that could tell rows apart."""
    skipped, schema = set(scope.keys([*tested, *scope.monitor.grouping]).values()), scope.reader.table.schema
    return {
        name: key
        for name, key in scope.keys(None).items()
        if key not in skipped and not (schema[key].is_nested() or schema[key] in (pl.Object, pl.Null, pl.Binary))
    }


def _sample(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """In random order: the rows that drew the lowest lots, among the failing and among the others."""
    rng, kept, limits = np.random.default_rng(0), list[pl.DataFrame](), {True: 1.0, False: 1.0}
    for batch in batches:
        drawn = batch.with_columns(lot=rng.random(batch.height))
        drawn = drawn.filter(pl.col("lot") < pl.when(AT_FAULT).then(limits[True]).otherwise(limits[False]))
        merged = pl.concat([*kept, drawn.with_columns(pl.selectors.categorical().cast(pl.String))])
        kept = [merged.filter(pl.col(AT_FAULT) == side).sort("lot").head(SAMPLE_ROWS) for side in limits]
        limits = {
            side: part["lot"][-1] if part.height == SAMPLE_ROWS else 1 for side, part in zip(limits, kept, strict=True)
        }
    return pl.concat(kept)


def _words(where: Sequence[Condition]) -> str:
    return " and ".join(map(str, where))


def _share(part: int, whole: int) -> str:
    return f"{figure(100 * part / whole, (0, 100), digits=2, decimals=0)}%"
