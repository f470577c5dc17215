"""Judge the schema test: the columns now against those of the scan before."""

import json

import numpy as np

from fieldhealth.groups import WHOLE
from fieldhealth.metrics import Columns, Rows
from fieldhealth.results import FAILED, LEARNING, PASSED, Reading
from fieldhealth.scanning import learning
from fieldhealth.scanning.plan import Task
from fieldhealth.store import Filing, Memory
from fieldhealth.text import count, quoted
from fieldhealth.thresholds import Fixed

SHOWN = 10


def judge_columns(table: str, task: Task, filing: Filing, memory: Memory | None) -> Reading:
    [measure] = task.measures
    assert task.measured and isinstance(measure.threshold, Fixed)
    now: dict[str, str | None] = task.measured.values[Columns()][0]
    earlier = memory.entries(filing.series, measure, filing.point - 1, 1) if memory else []
    before = json.loads(earlier[0].samples or b"{}") if earlier else now
    now = {name: kind or before.get(name) for name, kind in now.items()}  # An empty column shows no type.
    changes = [f"dropped {quoted(name)}" for name in before if name not in now]
    changes += (
        f"retyped {quoted(it)} from {kind} to {now[it]}"
        for it, kind in before.items()
        if kind and now.get(it, kind) != kind
    )
    changes += (f"added {quoted(name)}" for name in now if name not in before)
    if memory:
        entry = learning.entry(task.monitor, task.slot, trained=False)
        memory.add(filing.series, measure, entry._replace(samples=json.dumps(now).encode()))
    status = np.array([FAILED if changes else PASSED if earlier else LEARNING], np.int8)
    detail = f"{count(len(now), 'column')}; {'none changed' if earlier else 'judged from the next scan on'}"
    if changes:
        detail = ", ".join(changes[:SHOWN] + [f"and {len(changes) - SHOWN} more"] * (len(changes) > SHOWN))
    about = (table, task.monitor, measure, task.slot.window, WHOLE, status, np.ones(1, bool), status == FAILED)
    return Reading(
        *about, np.array([len(changes)]), task.measured.values[Rows()], None, measure.threshold, detail=detail
    )
