"""A profile's part in a scan: refresh it, and read the numbers that its tests are about."""

import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldhealth.checks import Profile, ProfileTest
from fieldhealth.engines import Measured
from fieldhealth.errors import Code, ConfigError, SourceError, about
from fieldhealth.groups import WHOLE
from fieldhealth.metrics import Rows
from fieldhealth.profiling.lookup import column_of, look_up
from fieldhealth.profiling.measuring import Measuring
from fieldhealth.profiling.recent import Recent
from fieldhealth.profiling.refresh import Refresh, check, of_baseline
from fieldhealth.scanning.job import Job, as_data
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import Source, Wanted, dialect_of
from fieldhealth.sources.table import signature
from fieldhealth.store import transaction
from fieldhealth.store.profiles import SNAPSHOT, Shelf
from fieldhealth.text import count, digest, quoted
from fieldhealth.windows import TICK, Window, last_whole, point_of, window_of

if TYPE_CHECKING:
    from fieldhealth.scanning.plan import Plan

Filed = tuple[str, Window]  # With its granularity.

FILES_BACK = 400  # Of a file a day, so many earlier windows are looked for.


def profile_of(task: Task) -> Profile | None:
    monitor = task.monitor
    return monitor if isinstance(monitor, Profile) else monitor.profile if isinstance(monitor, ProfileTest) else None


def try_out(plan: "Plan", task: Task, profile: Profile) -> None:
    table, others = plan.table(task.slot.day), plan.others(task.slot.day)
    measuring = check(profile, table, others, profile.dates and not plan.job.dated)
    if isinstance(task.monitor, ProfileTest):
        _fits(task.monitor, measuring)
    elif profile.baseline is not None:
        with about("baseline"):
            base = _baseline(plan, profile).read(Wanted(None, types_only=True), task.slot.day)
        of_baseline(profile, base, others)


def _fits(test: ProfileTest, measuring: Measuring | None) -> None:
    """Refuse a number that the type of the test's column never has."""
    columns = {column.name: column for column in measuring.columns} if measuring else {}
    column = columns.get(column_of(test, list(columns), strict=bool(measuring)))
    if column and test.metric in column.lacks:
        message = f"the column {quoted(column.name)} holds {column.data_type}, which has no {test.metric}"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Choose another metric.", ("metric",))


def fill(plan: "Plan", tasks: Sequence[Task], profile: Profile) -> None:
    request, job = plan.request, plan.job
    at = tasks[0].slot.at - TICK if request.window else request.as_at or request.now
    by_timestamp = profile.dates and not (job.dated or job.batch)
    judging = [it for it in tasks if not it.training and (isinstance(it.monitor, ProfileTest) or not by_timestamp)]
    judged = {_filed(slot, profile): slot.day for task in judging for slot in task.slots}
    with _kept(request.store, request.dry_run) as store:
        refresh, missing = Refresh(job.table, profile, store, at, request.redact, plan.advance, request.full), {}
        if profile.exclude:  # It is wiped, even if the table cannot be read.
            _ = refresh.id
        if by_timestamp:
            Recent(refresh, plan.table(at), plan.others(at), judged).run()
        else:
            missing = _each_whole(plan, judged or {_filed(tasks[-1].slots[-1], profile): at}, refresh)
        if profile.baseline is not None:
            base = _baseline(plan, profile)
            refresh.baseline(lambda: base.read(Wanted(None, named=profile.inputs), at), plan.others(at), _origin(base))
        refresh.compare()
        if request.retention:
            refresh.prune(request.retention)
        plan.notes |= {note: None for note in refresh.notes if store == request.store or "new store" not in note}
        plan.notes[f"profiled {count(refresh.windows, 'window' if profile.dates else 'snapshot')}"] = None
        with refresh.shelf() as shelf:
            for task in tasks:
                with plan.guarding([task]):
                    _read(shelf, task, refresh)
                if missing and (why := missing.get(_filed(task.slots[0], profile))):
                    task.measured, task.why_empty = None, why


def _each_whole(plan: "Plan", judged: Mapping[Filed, datetime], refresh: Refresh) -> dict[Filed, str]:
    """Where all of a frame or file is one window: a snapshot, a batch, or a file a day. Gives those with no file."""
    profile, job, missing = refresh.profile, plan.job, {}
    days = {key: key[1].start if profile.dates else day for key, day in judged.items()}
    for other in set(profile.granularities).difference(key[0] for key in days) if profile.dates else ():
        plan.notes[f"there is no profile by {other}: a frame or a file is one window of another length"] = None
    with refresh.shelf() as shelf:
        stored = {(it.granularity, it.start): it for it in shelf.windows(None)}
    granularity, window = max(days, key=lambda key: key[1].end)
    for _ in range(FILES_BACK * (profile.dates and job.dated and not job.batch)):
        window = last_whole(window.start, granularity, profile.zone)
        old, changed = stored.get((granularity, point_of(window.start))), job.data.on(window.start).changed(job.folder)
        if changed and (not old or refresh.full or old.profile_id != refresh.id or point_of(changed) > old.stored_at):
            days[granularity, window] = window.start
    for (granularity, window), day in days.items():
        try:
            refresh.put(plan.read(day), plan.others(day), granularity, [window], by_timestamp=False)
        except SourceError as error:
            if not (job.dated and error.problems[0].code == Code.NO_SOURCE):
                raise
            missing[granularity, window] = plan.request.redact(error.problems[0].message, False)
    return missing


def _filed(slot: Slot, profile: Profile) -> Filed:
    if not profile.dates:
        return SNAPSHOT, Window(slot.at, slot.at)
    window = slot.window or last_whole(slot.at, profile.granularities[0], profile.zone)
    for granularity in profile.granularities:
        if window_of(window.start, granularity, profile.zone) == window:
            return granularity, window
    hint = "Give the profile a granularity that is the length of its schedule's windows."
    raise ConfigError.of(Code.CONFLICT, "the window is none of the profile's", hint, ("granularities",))


def _read(shelf: Shelf, task: Task, refresh: Refresh) -> None:
    """A window that is judged counts as empty if it is so now, whatever is stored of it."""
    if not isinstance(test := task.monitor, ProfileTest):
        task.measured = Measured(WHOLE, None, {Rows(): np.array([refresh.rows])}, np.ones(1, int), 0)
        return
    _fits(test, refresh.measuring)
    filed = (_filed(slot, test.profile) for slot in task.slots)
    stored = [
        shelf.window(it[0], point_of(it[1].start)) if task.training or it in refresh.seen else None for it in filed
    ]
    measured, task.alone = look_up(shelf, test, stored, refresh.redact)
    task.blind = [False] * len(stored) * test.profile.dates
    task.take(measured)


def _baseline(plan: "Plan", profile: Profile) -> Job:
    """It has the table's name, by which SQL may know it."""
    given = profile.baseline
    other = next((job for job in plan.request.others if isinstance(given, str) and job.table == given), None)
    data = other.data if other else as_data(Source(**given) if isinstance(given, dict) else given)
    if other and isinstance(data, Source) and dialect_of(data, other.folder):
        data = data.model_copy(update={"table": data.table or other.table})
    own = next((job for job in plan.request.others if job.table == plan.job.table), plan.job)
    return Job(plan.job.table, (), data, (other or own).folder)


def _origin(job: Job) -> str | None:
    with suppress(SourceError, OSError):
        if isinstance(job.data, Source) and not (dialect_of(job.data, job.folder) or job.data.delta(job.folder)):
            files = job.data.files(job.folder)[0]
            return digest(job.data, [(file.name, signature(file)) for file in files]) if files else None
    return None


@contextmanager
def _kept(store: Path | None, dry_run: bool) -> Iterator[Path]:
    """With nothing to be stored, a profile works on a copy that is thrown away."""
    if store and not dry_run:
        yield store
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "store.db")
        if store and store.exists():
            with transaction(store, write=False) as (connection, _), closing(sqlite3.connect(copy)) as target:
                connection.backup(target)
        yield copy
