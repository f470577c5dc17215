"""A profile's part in a scan. It is refreshed from the rows, and then provides the metrics of its tests."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice

import numpy as np

from fieldhealth.checks import Profile, ProfileTest
from fieldhealth.core.errors import Code, ConfigError, ProblemError, SourceError, at_setting
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.text import counted, digest, quoted
from fieldhealth.core.windows import TICK, Window, last_complete_window, point_of, window_of, windows_before
from fieldhealth.engines import Measured
from fieldhealth.metrics import Rows
from fieldhealth.profiling.lookup import column_of, look_up
from fieldhealth.profiling.profiler import Profiler
from fieldhealth.profiling.recent import WindowsToRefresh
from fieldhealth.profiling.refresh import Refresh, check, of_baseline
from fieldhealth.scanning.job import Job, as_data
from fieldhealth.scanning.source import MissingFile, OpenSource
from fieldhealth.scanning.task import Measurement, Task, profile_of
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import ReadRequest, Source, dialect_of
from fieldhealth.sources.location import signature
from fieldhealth.store import NO_STORE, TableRepositories
from fieldhealth.store.profiles import SNAPSHOT, ProfileRepository

FILES_BACK = 400  # A source with a file for each window is searched for this many earlier windows.

Period = tuple[str, Window]  # A granularity, and one of its windows.


@dataclass
class ProfileStep:
    """A refresh that is measured and waits to be saved. `error` is the problem of the profile and all its tests."""

    source: OpenSource
    refresh: Refresh
    error: ProblemError | None = None
    missing: dict[Period, MissingFile] = field(default_factory=dict)

    def with_own_error(self, measurement: Measurement) -> Measurement:
        """If the refresh failed, that is the problem of the profile and of each of its tests."""
        if self.error and profile_of(measurement.task.monitor):
            return self.source.failed(measurement.task, self.error)
        return measurement

    def provide_metrics(self, table: TableRepositories, measurements: Sequence[Measurement]) -> list[Measurement]:
        """Save the refresh if that is still to do, and give the profile's tests their numbers from the store."""
        stored = table.profile(self.refresh.series)
        try:
            self.refresh.save(stored, self.source.context.retention)
        except ProblemError as error:
            self.error = self.error or error
        return [
            self._look_up(stored, it.task) if profile_of(it.task.monitor) and not it.problem else it
            for it in map(self.with_own_error, measurements)
        ]

    def _look_up(self, stored: ProfileRepository, task: Task) -> Measurement:
        refresh, test = self.refresh, task.monitor
        try:
            if self.missing and (error := self.missing.get(_period(task.slots[0], refresh.profile))):
                return self.source.failed(task, error)
            if not isinstance(test, ProfileTest):
                return Measurement(task, Measured(WHOLE, None, {Rows(): np.array([refresh.rows])}, np.ones(1, int), 0))
            _check_metric(test, refresh.profiler)
            windows = []
            for granularity, window in (_period(slot, test.profile) for slot in task.slots):
                # A window that is judged counts as empty if it is empty now, whatever is stored for it.
                has_rows = task.training or (granularity, window) in refresh.with_rows
                windows.append(stored.window(granularity, point_of(window.start)) if has_rows else None)
            numbers, is_first = look_up(stored, test, windows, refresh.redact)
        except ProblemError as error:
            return self.source.failed(task, error)
        if is_first == [True]:
            return Measurement(task, why_empty="there is no window before it to compare with", empty_is_ok=True)
        numbers = replace(numbers, groups=replace(numbers.groups, mask=self.source.job.mask))
        return Measurement.of(task, numbers, windowed=test.profile.has_windows)


def refresh_profile(tasks: Sequence[Task], source: OpenSource) -> ProfileStep:
    """Measure the windows that the stored profile lacks, and those that these tasks judge."""
    context, options, profile = source.context, source.options, profile_of(tasks[0].monitor)
    assert profile
    at = tasks[0].slot.at - TICK if options.window else context.as_at(options) or context.now
    refresh = Refresh(
        source.job.table,
        profile,
        context.store or NO_STORE,
        at,
        context.redact,
        source.report_progress,
        full=options.full_profile,
        dry_run=options.dry_run or not context.store,
    )
    step = ProfileStep(source, refresh)
    by_timestamp = profile.has_windows and not (source.job.dated or source.job.batch)
    judging = [it for it in tasks if not it.training and (isinstance(it.monitor, ProfileTest) or not by_timestamp)]
    try:
        judged = {_period(slot, profile): slot.day for task in judging for slot in task.slots}
        if by_timestamp:
            WindowsToRefresh(refresh, source.table(at), source.others(at), judged).run()
        else:
            step.missing = _refresh_whole(source, refresh, judged or {_period(tasks[-1].slots[-1], profile): at})
        if profile.baseline is not None:
            base = _baseline(source, profile)
            wanted = ReadRequest(None, named=profile.inputs)
            refresh.measure_baseline(lambda: base.read(wanted, at), source.others(at), _files_digest(base))
    except ProblemError as error:
        return replace(step, error=error)
    source.notes |= refresh.notes
    source.notes[f"profiled {counted(refresh.windows, 'window' if profile.has_windows else 'snapshot')}"] = None
    return step


def validate_profile(task: Task, source: OpenSource, profile: Profile) -> None:
    """Raise the error that a refresh would raise, without reading any rows."""
    table, others = source.table(task.slot.day), source.others(task.slot.day)
    profiler = check(profile, table, others, profile.has_windows and not source.job.dated)
    if isinstance(task.monitor, ProfileTest):
        _check_metric(task.monitor, profiler)
    elif profile.baseline is not None:
        with at_setting("baseline"):
            base = _baseline(source, profile).read(ReadRequest(None, types_only=True), task.slot.day)
        of_baseline(profile, base, others)


def _refresh_whole(
    source: OpenSource, refresh: Refresh, judged: Mapping[Period, datetime]
) -> dict[Period, MissingFile]:
    """Profile a snapshot, a batch or a file a day, where all the rows are one window. Return the missing files."""
    profile, job = refresh.profile, source.job
    days = dict(judged)
    if profile.has_windows:
        days = {(granularity, window): window.start for granularity, window in judged}
        for unused in set(profile.granularities).difference(granularity for granularity, _ in judged):
            source.notes[f"there is no profile by {unused}: a frame or a file is one window of another length"] = None
    older = _changed_files(job, refresh, max(judged, key=lambda period: period[1].end))
    missing = {}
    for (granularity, window), day in (days | older).items():
        try:
            # The newest file stays open for the other monitors. Older ones are let go, to save memory.
            table = source.table(day) if len(days) == 1 and (granularity, window) in days else source.read(day)
            refresh.measure(table, source.others(day), granularity, [window], by_timestamp=False)
        except MissingFile as error:
            missing[granularity, window] = error
    return missing


def _changed_files(job: Job, refresh: Refresh, newest: Period) -> dict[Period, datetime]:
    """The earlier windows whose files are new, or have changed since they were profiled."""
    if not (refresh.profile.has_windows and job.dated) or job.batch:
        return {}
    granularity, newest_window = newest
    changed = {}
    with refresh.stored() as stored:
        profiled = {it.start: it.stored_at for it in stored.windows(granularity) if it.profile_id == refresh.profile_id}
    for window in islice(windows_before(newest_window.start, granularity, refresh.profile.zone), FILES_BACK):
        written, stored_at = job.data.on(window.start).changed(job.folder), profiled.get(point_of(window.start))
        if written and (refresh.full or stored_at is None or point_of(written) > stored_at):
            changed[granularity, window] = window.start
    return changed


def _period(slot: Slot, profile: Profile) -> Period:
    if not profile.has_windows:
        return SNAPSHOT, Window(slot.at, slot.at)
    window = slot.window or last_complete_window(slot.at, profile.granularities[0], profile.zone)
    for granularity in profile.granularities:
        if window_of(window.start, granularity, profile.zone) == window:
            return granularity, window
    hint = "Give the profile a granularity that is the length of its schedule's windows."
    raise ConfigError.of(Code.CONFLICT, "the window is none of the profile's", hint, ("granularities",))


def _check_metric(test: ProfileTest, profiler: Profiler | None) -> None:
    """Refuse a metric that does not exist for the type of the test's column."""
    columns = {column.name: column for column in profiler.columns} if profiler else {}
    column = columns.get(column_of(test, list(columns), strict=bool(profiler)))
    if column and test.metric in column.lacks:
        message = f"the column {quoted(column.name)} holds {column.data_type}, which has no {test.metric}"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Choose another metric.", ("metric",))


def _baseline(source: OpenSource, profile: Profile) -> Job:
    """The baseline gets the profiled table's name, so that the profile's SQL works on it too."""
    given, catalog = profile.baseline, {job.table: job for job in source.context.catalog}
    if isinstance(given, str) and given in catalog:
        data, folder = catalog[given].data, catalog[given].folder
        if isinstance(data, Source) and dialect_of(data, folder):
            data = data.model_copy(update={"table": data.table or given})
    else:
        data = as_data(Source(**given) if isinstance(given, dict) else given)
        folder = catalog.get(source.job.table, source.job).folder
    return Job(source.job.table, (), data, folder)


def _files_digest(job: Job) -> str | None:
    """It changes whenever the files do. A source that is not plain files has none."""
    with suppress(SourceError, OSError):
        if isinstance(job.data, Source) and not (dialect_of(job.data, job.folder) or job.data.has_log(job.folder)):
            files = job.data.files(job.folder)[0]
            return digest(job.data, [(file.name, signature(file)) for file in files]) if files else None
    return None
