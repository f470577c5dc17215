"""Judge the schema test: the columns now against those of the scan before."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from fieldhealth.groups import WHOLE
from fieldhealth.metrics import Columns, Rows
from fieldhealth.results import FAILED, LEARNING, PASSED, Reading
from fieldhealth.scanning import learning
from fieldhealth.scanning.task import Task
from fieldhealth.store import Filing, Memory, past
from fieldhealth.text import count, digest, quoted
from fieldhealth.thresholds import Fixed

SHOWN = 10
_REFUSED = "\0"  # Beside the stored columns: a digest of the names that were not taken in their place.
_NESTED = "\0nested"  # Beside the stored columns: the fields inside them. Older results do not have it.

Types = Mapping[str, str | None]


def judge_columns(table: str, task: Task, filing: Filing, memory: Memory | None) -> Reading:
    [measure] = task.measures
    assert task.measured and isinstance(measure.threshold, Fixed)
    layout = task.measured.values[Columns()][0]
    earlier = memory.entries(filing.series, measure, filing.point - 1, 1) if memory else []
    before = json.loads(earlier[0].samples or b"{}") if earlier else dict(layout.types)
    refused, names = before.pop(_REFUSED, None), digest(sorted(layout.types))
    nested_before = before.pop(_NESTED, {})
    now = {name: kind or before.get(name) for name, kind in layout.types.items()}  # An empty column shows no type.
    # Where the fields of a column are known from both scans, they say what changed in it.
    compared = [name for name in layout.nested if name in nested_before]
    changes = list(_changes(before | dict.fromkeys(compared), now))
    nested = {name: fields for name, fields in nested_before.items() if name in now and not layout.types[name]}
    for name, fields in layout.nested.items():
        nested[name] = _with_unseen_fields(fields, nested_before.get(name, {}))
        if name in compared:
            changes += _changes(*_without_inner_fields(nested_before[name], nested[name]))
    for name in nested_before.keys() - nested.keys():
        if name in now and now[name] == before[name]:  # In JSON, an object and a string are both stored as text.
            changes.append(f"retyped {quoted(name)} from {nested_before[name][name]} to {now[name]}")
    detail = ", ".join(changes[:SHOWN] + [f"and {len(changes) - SHOWN} more"] * (len(changes) > SHOWN))
    if memory and layout.textual and now.keys() - before and 2 * len(now.keys() & before) < len(before):
        # The new names may be a row's values, so they are neither told nor kept until a person accepts them.
        if names == refused and past.given_up(memory.ledger, filing.series, earlier[0].point):
            changes, earlier = [], []
        else:
            now, nested = before | {_REFUSED: names}, nested_before
            detail = "most columns have other names; if the header is right, resolve this by hand"
    if memory:
        entry = learning.entry(task.monitor, task.slot, trained=False)
        memory.add(filing.series, measure, entry._replace(samples=json.dumps(now | {_NESTED: nested}).encode()))
    status = np.array([FAILED if changes else PASSED if earlier else LEARNING], np.int8)
    if not changes:
        detail = (
            f"{count(len(now), 'column')}; {'as in the scan before' if earlier else 'judged from the next scan on'}"
        )
    about = (table, task.monitor, measure, task.slot.window, WHOLE, status, np.ones(1, bool), status == FAILED)
    return Reading(
        *about, np.array([len(changes)]), task.measured.values[Rows()], None, measure.threshold, detail=detail
    )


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
