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


def judge_columns(table: str, task: Task, filing: Filing, memory: Memory | None) -> Reading:
    [measure] = task.measures
    assert task.measured and isinstance(measure.threshold, Fixed)
    layout = task.measured.values[Columns()][0]
    earlier = memory.entries(filing.series, measure, filing.point - 1, 1) if memory else []
    before = json.loads(earlier[0].samples or b"{}") if earlier else dict(layout.types)
    refused, names = before.pop(_REFUSED, None), digest(sorted(layout.types))
    now = {name: kind or before.get(name) for name, kind in layout.types.items()}  # An empty column shows no type.
    changes = list(_changes(before, now))
    detail = ", ".join(changes[:SHOWN] + [f"and {len(changes) - SHOWN} more"] * (len(changes) > SHOWN))
    if memory and layout.textual and now.keys() - before and 2 * len(now.keys() & before) < len(before):
        # The new names may be a row's values, so they are neither told nor kept until a person accepts them.
        if names == refused and past.given_up(memory.ledger, filing.series, earlier[0].point):
            changes, earlier = [], []
        else:
            now = before | {_REFUSED: names}
            detail = "most columns have other names; if the header is right, resolve this by hand"
    if memory:
        entry = learning.entry(task.monitor, task.slot, trained=False)
        memory.add(filing.series, measure, entry._replace(samples=json.dumps(now).encode()))
    status = np.array([FAILED if changes else PASSED if earlier else LEARNING], np.int8)
    if not changes:
        detail = (
            f"{count(len(now), 'column')}; {'as in the scan before' if earlier else 'judged from the next scan on'}"
        )
    about = (table, task.monitor, measure, task.slot.window, WHOLE, status, np.ones(1, bool), status == FAILED)
    return Reading(
        *about, np.array([len(changes)]), task.measured.values[Rows()], None, measure.threshold, detail=detail
    )


def _changes(before: Mapping[str, str | None], now: Mapping[str, str | None]) -> Iterator[str]:
    yield from (f"dropped {quoted(name)}" for name in before if name not in now)
    for name, kind in before.items():
        if kind and now.get(name, kind) != kind:
            yield f"retyped {quoted(name)} from {kind} to {now[name]}"
    yield from (f"added {quoted(name)}" for name in now if name not in before)
