"""Judge the schema test: the columns now against those that are normal, or those that it expects."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from fieldhealth import checks
from fieldhealth.checks import Measure
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.text import counted, digest, fold_name, quoted
from fieldhealth.engines import Measured
from fieldhealth.metrics import Columns, Rows
from fieldhealth.results.readings import FAILED, LEARNING, PASSED, Reading
from fieldhealth.scanning.learning import blank_entry
from fieldhealth.scanning.task import Task
from fieldhealth.sources.layout import Layout
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.thresholds import Fixed

CHANGES_SHOWN = 10

Types = Mapping[str, str | None]  # A column with no value has the type None.


class Schema(NamedTuple):
    types: Types
    nested: Mapping[str, Types]  # The fields inside each column that has any.


class Change(NamedTuple):
    kind: Literal["dropped", "retyped", "added"]
    column: str
    before: str | None = None
    now: str | None = None

    def __str__(self) -> str:
        types = f" from {self.before} to {self.now}" if self.kind == "retyped" else ""
        return f"{self.kind} {quoted(self.column)}{types}"


class StoredSchema(NamedTuple):
    """What the history keeps of one scan's columns."""

    normal: Schema  # The next scan is compared with this.
    found: Schema | None = None  # What this scan found, if that is not normal.
    refused: str | None = None  # A digest of the names that were not stored, because they may be a row's values.
    former: tuple[int, Schema] | None = None  # The point of the last accepted change, and what was normal before it.

    @classmethod
    def parse(cls, stored: bytes | None) -> Self:
        types = json.loads(stored or b"{}")
        nested, refused, found, former = (types.pop(f"\0{key}", None) for key in ("nested", "", "found", "former"))
        if former:
            point, schema = former
            former = point, Schema(*schema)
        return cls(Schema(types, nested or {}), found and Schema(*found), refused, former)

    def packed(self) -> bytes:
        extra = {"\0nested": self.normal.nested, "\0": self.refused, "\0found": self.found, "\0former": self.former}
        return json.dumps({**self.normal.types, **extra}).encode()


class Comparison(NamedTuple):
    changes: list[Change]
    refusal: str  # Why the changes are not shown, if they are not.
    has_past: bool


def compare_schema(
    layout: Layout,
    key: SeriesKey,
    measure: Measure,
    entry: Entry,
    history: MetricHistory | None,
    is_accepted: Callable[[int], bool],
) -> Comparison:
    """Add the columns to the history. `is_accepted` says whether a person has called the change at a point normal."""
    before = history and _normal_schema(history.entries(key.series, measure, key.point, 2), key, layout, is_accepted)
    normal = before.normal if before else Schema(layout.types, {})
    now, changes = _compared(normal, layout)
    stored, refusal = StoredSchema(now, former=before.former if before else None), ""
    kept_names = len(now.types.keys() & normal.types.keys())
    if layout.textual and len(now.types) > kept_names and 2 * kept_names < len(normal.types):
        # The file may lack its header. So the new names are neither shown nor stored until a person accepts them.
        stored = stored._replace(normal=normal, refused=digest(sorted(layout.types)))
        refusal = "most columns have other names; if the header is right, accept this incident"
    elif any(change.kind != "added" for change in changes):  # An added column alone is normal from now on.
        stored = stored._replace(normal=normal, found=now)
    if history:
        history.add(key.series, measure, entry._replace(samples=stored.packed()))
    return Comparison(changes, refusal, bool(before))


def judge_schema(table: str, task: Task, numbers: Measured, key: SeriesKey, history: MetricHistory | None) -> Reading:
    [measure], [layout] = task.measures, numbers.values[Columns()]
    assert isinstance(measure.threshold, Fixed)

    def is_accepted(point: int) -> bool:
        return bool(history and history.feedback.is_accepted(key.series, point))

    entry = blank_entry(task.monitor, task.slot, trained=False)
    changes: Sequence[object]
    if isinstance(task.monitor, checks.Schema) and task.monitor.columns:
        changes, refusal = _mismatches(task.monitor, layout)
        standard = "as expected"
    else:
        changes, refusal, has_past = compare_schema(layout, key, measure, entry, history, is_accepted)
        standard = "as before" if has_past else ""
    if changes:
        status, message = FAILED, refusal or ", ".join(map(str, changes[:CHANGES_SHOWN]))
        if len(changes) > CHANGES_SHOWN and not refusal:
            message += f", and {len(changes) - CHANGES_SHOWN} more"
    elif standard:
        status, message = PASSED, f"{counted(len(layout.types), 'column')}; {standard}"
    else:
        status, message = LEARNING, f"{counted(len(layout.types), 'column')}; judged from the next scan on"
    return Reading(
        table,
        task.monitor,
        measure,
        task.slot.window,
        WHOLE,
        status=np.array([status], np.int8),
        judged=np.ones(1, bool),
        fails=np.array([status == FAILED]),
        values=np.array([len(changes)]),
        rows=numbers.values[Rows()],
        failing=None,
        band=measure.threshold,
        detail=message,
    )


def _mismatches(monitor: checks.Schema, layout: Layout) -> tuple[list[str], str]:
    """Describe each column that is not as expected. Also return why they are not to be shown, if they are not."""
    folded = {fold_name(name): name for name in layout.fitting}
    found = {name: name if name in layout.fitting else folded.get(fold_name(name)) for name in monitor.expected}
    mismatches = []
    for name, own in found.items():
        expected = monitor.expected[name]
        if own is None:
            mismatches.append(f"{quoted(name)} is missing")
        elif expected != "any" and (fitting := layout.fitting[own]) is not None and expected not in fitting:
            mismatches.append(f"{quoted(name)} is {fitting[0] if fitting else layout.types.get(own)}, not {expected}")
    if monitor.allow_extra:
        return mismatches, ""
    named = {*found.values(), *(folded.get(fold_name(name.partition(".")[0])) for name in found)}
    extra = [f"{quoted(name)} is not expected" for name in layout.types if name not in named]
    # The file may lack its header, and then the other names are the values of a row.
    may_be_values = layout.textual and extra and 2 * list(found.values()).count(None) > len(found)
    return mismatches + extra, "most columns have other names than expected" if may_be_values else ""


def _normal_schema(
    entries: list[Entry], key: SeriesKey, layout: Layout, is_accepted: Callable[[int], bool]
) -> StoredSchema | None:
    """What this scan is compared with. It changes when a person accepts the last failure, or takes that back."""
    if not entries:
        return None
    last = entries[-1]
    stored = StoredSchema.parse(last.samples)
    if is_accepted(last.point):
        former = last.point, stored.normal
        if stored.refused == digest(sorted(layout.types)):
            return StoredSchema(Schema(layout.types, {}), former=former)
        return StoredSchema(stored.found, former=former) if stored.found else stored
    if stored.former and not is_accepted(stored.former[0]):
        return StoredSchema(stored.former[1])
    # A rerun is compared with the scan before, as it was the first time.
    return StoredSchema.parse(entries[0].samples) if last.point == key.point and not stored.found else stored


def _compared(before: Schema, layout: Layout) -> tuple[Schema, list[Change]]:
    """Return the schema to store, and the changes. A column with no value keeps the type and fields that it had."""
    types = {name: kind or before.types.get(name) for name, kind in layout.types.items()}
    # Where the fields of a column are known from both scans, they say what changed in it, and its own type does not.
    by_fields = [name for name in layout.nested if name in before.nested]
    changes = list(_changes({**before.types, **dict.fromkeys(by_fields)}, types))
    nested = {name: fields for name, fields in before.nested.items() if name in types and not layout.types[name]}
    for name, fields in layout.nested.items():
        nested[name] = _with_unseen_fields(fields, before.nested.get(name, {}))
        if name in by_fields:
            changes += _changes(*_without_inner_fields(before.nested[name], nested[name]))
    for name in before.nested.keys() - nested.keys():
        if name in types and types[name] == before.types[name]:  # In JSON, objects and strings both count as text.
            changes.append(Change("retyped", name, before.nested[name][name], types[name]))
    return Schema(types, nested), changes


def _is_inside(path: str, parent: str) -> bool:
    return path.startswith((f"{parent}.", f"{parent}[]"))


def _with_unseen_fields(now: Types, before: Types) -> dict[str, str | None]:
    """A field that has no value now, such as an empty list, keeps the type and the inner fields that it had."""
    empty = [path for path, kind in now.items() if kind is None]
    kept = {path: kind for path, kind in before.items() if any(_is_inside(path, parent) for parent in empty)}
    return kept | {path: kind or before.get(path) for path, kind in now.items()}


def _without_inner_fields(before: Types, now: Types) -> tuple[Types, Types]:
    """Leave out what is inside a field that came, went or changed its type, and what is inside a map."""
    paths = before.keys() | now.keys()
    parents = [path for path in paths if before.get(path) != now.get(path)]
    parents += [path.removesuffix(".*") for path in paths if path.endswith(".*")]
    inner = {path for path in paths if any(_is_inside(path, parent) for parent in parents)}
    return (
        {path: kind for path, kind in before.items() if path not in inner},
        {path: kind for path, kind in now.items() if path not in inner},
    )


def _changes(before: Types, now: Types) -> Iterator[Change]:
    yield from (Change("dropped", name) for name in before if name not in now)
    for name, kind in before.items():
        if kind and now.get(name, kind) != kind:
            yield Change("retyped", name, kind, now[name])
    yield from (Change("added", name) for name in now if name not in before)
