"""Judge the schema test: the columns now against those of the scan before."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from fieldhealth.core.groups import WHOLE
from fieldhealth.core.text import counted, digest, quoted
from fieldhealth.engines import Measured
from fieldhealth.metrics import Columns, Rows
from fieldhealth.results.readings import FAILED, LEARNING, PASSED, Reading
from fieldhealth.scanning.learning import blank_entry
from fieldhealth.scanning.task import Task
from fieldhealth.sources.layout import Layout
from fieldhealth.store import MetricHistory, SeriesKey
from fieldhealth.thresholds import Fixed

CHANGES_SHOWN = 10

Types = Mapping[str, str | None]  # A column with no value has the type None.


class StoredSchema(NamedTuple):
    """What the history keeps of a table's columns."""

    types: Types
    nested: Mapping[str, Types]  # The fields inside each column that has any.
    refused: str | None = None  # A digest of the names that were not stored, because they may be a row's values.

    @classmethod
    def parse(cls, stored: bytes | None) -> Self:
        types = json.loads(stored or b"{}")
        nested, refused = types.pop("\0nested", {}), types.pop("\0", None)
        return cls(types, nested, refused)

    def packed(self) -> bytes:
        return json.dumps({**self.types, "\0nested": self.nested, "\0": self.refused}).encode()


def judge_schema(table: str, task: Task, numbers: Measured, key: SeriesKey, history: MetricHistory | None) -> Reading:
    [measure], [layout] = task.measures, numbers.values[Columns()]
    assert isinstance(measure.threshold, Fixed)
    earlier = history.entries(key.series, measure, key.point - 1, 1) if history else []
    before = StoredSchema.parse(earlier[0].samples) if earlier else StoredSchema(layout.types, {})
    now, changes = _compared(before, layout)
    message = ", ".join(changes[:CHANGES_SHOWN])
    if len(changes) > CHANGES_SHOWN:
        message += f", and {len(changes) - CHANGES_SHOWN} more"
    kept_names = len(now.types.keys() & before.types.keys())
    if history and layout.textual and len(now.types) > kept_names and 2 * kept_names < len(before.types):
        # The file may lack its header. So the new names are neither shown nor stored until a person accepts them.
        names = digest(sorted(layout.types))
        if names == before.refused and history.resolved_by_hand(key.series, earlier[0].point):
            changes, earlier = [], []
        else:
            now = before._replace(refused=names)
            message = "most columns have other names; if the header is right, resolve this by hand"
    if history:
        entry = blank_entry(task.monitor, task.slot, trained=False)
        history.add(key.series, measure, entry._replace(samples=now.packed()))
    if changes:
        status = FAILED
    elif earlier:
        status, message = PASSED, f"{counted(len(now.types), 'column')}; as in the scan before"
    else:
        status, message = LEARNING, f"{counted(len(now.types), 'column')}; judged from the next scan on"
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


def _compared(before: StoredSchema, layout: Layout) -> tuple[StoredSchema, list[str]]:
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
            changes.append(f"retyped {quoted(name)} from {before.nested[name][name]} to {types[name]}")
    return StoredSchema(types, nested), changes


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


def _changes(before: Types, now: Types) -> Iterator[str]:
    yield from (f"dropped {quoted(name)}" for name in before if name not in now)
    for name, kind in before.items():
        if kind and now.get(name, kind) != kind:
            yield f"retyped {quoted(name)} from {kind} to {now[name]}"
    yield from (f"added {quoted(name)}" for name in now if name not in before)
