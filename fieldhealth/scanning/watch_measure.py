"""Measure a watched table. Each task gets a pass of its own, as its metrics depend on the table's columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldhealth.checks.watch import CONTENTS, Watch
from fieldhealth.core.errors import ProblemError
from fieldhealth.engines import Measured, Reader
from fieldhealth.metrics import Columns, Rows
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Task
from fieldhealth.sources.layout import layout_of
from fieldhealth.watch.measuring import Summariser, add_struct_fields, with_sample
from fieldhealth.watch.roles import Roles
from fieldhealth.watch.summaries import Summary

SAMPLED_WINDOWS = 14


class WatchPasses:
    """All passes of one monitor in a scan summarise each column in the same way, and as the earlier scans did."""

    def __init__(self, source: OpenSource, tasks: Sequence[Task]) -> None:
        self._source, self._tasks = source, tasks
        self._roles: dict[str, Roles] = {}

    def measure(self, task: Task, reader: Reader) -> Measured:
        watch = task.monitor
        assert isinstance(watch, Watch)
        add_struct_fields(reader.table)
        roles = self._roles.get(watch.title) or self._stored_roles(task) or self._roles_from_training(watch)
        roles = self._roles[watch.title] = with_sample(roles, reader, watch)
        try:
            numbers = self._summarise(reader, watch, roles)
        except ProblemError:
            if not (reader.earlier and reader.earlier.days):
                raise
            # An earlier day's file may be damaged or have other types, which is no fault of this window.
            numbers = self._summarise(reader.without_earlier_rows(), watch, roles)
        if task.training or not numbers.rows:
            return numbers
        layouts = np.full(len(numbers.values[Rows()]), None)  # The columns as they are now belong to the last window.
        layouts[-1] = layout_of(self._source.table_for(task.parts()[-1], "layout"))
        return replace(numbers, values=numbers.values | {Columns(): layouts})

    def _summarise(self, reader: Reader, watch: Watch, roles: Roles) -> Measured:
        return Summariser(reader, watch, roles, self._source.job.mask).measure(self._source.report_progress)

    def _stored_roles(self, task: Task) -> Roles | None:
        job, store = self._source.job, self._source.context.store
        if not store:
            return None
        with store.read() as tx:
            series = job.series_key(task.monitor, task.slot).series
            newest = tx.table(job.table).history.entries(series, CONTENTS, 2**62, 1)
        return Summary.unpack(newest[0].samples or b"").roles if newest else None

    def _roles_from_training(self, watch: Watch) -> Roles:
        """The window that is judged may be at fault, so the roles are first sought in the windows before it."""
        tasks = [task for task in self._tasks if task.monitor is watch and task.training]
        roles = Roles()
        for task in sorted(tasks, key=lambda task: task.slot.at, reverse=True)[:1]:
            try:
                reader = self._source.reader_for(Task(watch, task.slots[-SAMPLED_WINDOWS:], training=True))
                add_struct_fields(reader.table)
                roles = with_sample(roles, reader, watch)
            except ProblemError:  # Measuring those windows reports it.
                continue
        return roles
