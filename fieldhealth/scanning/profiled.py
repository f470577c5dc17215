"""A profile's part in a scan: refresh it, and read the numbers that its tests are about."""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldhealth.checks import Profile, ProfileTest
from fieldhealth.engines import Measured
from fieldhealth.errors import Code, ConfigError, Redact, SourceError, about
from fieldhealth.groups import WHOLE
from fieldhealth.metrics import Rows
from fieldhealth.profiling.lookup import column_of, look_up
from fieldhealth.profiling.measuring import Measuring
from fieldhealth.profiling.refresh import Refresh, check, digest
from fieldhealth.scanning.job import Job, as_data
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import Source, Wanted, dialect_of
from fieldhealth.sources.table import signature
from fieldhealth.store import transaction
from fieldhealth.store.profiles import SNAPSHOT, Shelf
from fieldhealth.text import count, quoted
from fieldhealth.windows import TICK, Window, last_whole, point_of, window_of

if TYPE_CHECKING:
    from fieldhealth.scanning.plan import Plan, Task

FILES_BACK = 400  # Of a file a day, so many earlier windows are looked for.


def profile_of(task: "Task") -> Profile | None:
    monitor = task.monitor
    return monitor if isinstance(monitor, Profile) else monitor.profile if isinstance(monitor, ProfileTest) else None


def try_out(plan: "Plan", task: "Task", profile: Profile) -> None:
    table, others = plan.table(task.slot.day), plan.others(task.slot.day)
    measuring = check(profile, table, others, profile.dates and not plan.job.dated)
    if isinstance(task.monitor, ProfileTest):
        _fits(task.monitor, measuring)
    elif profile.baseline is not None:
        with about("baseline"):
            _baseline(plan, profile).read(Wanted(None, types_only=True), task.slot.day)


def _fits(test: ProfileTest, measuring: Measuring | None) -> None:
    """Refuse a number that the type of the test's column never has."""
    columns = {column.name: column for column in measuring.columns} if measuring else {}
    column = columns.get(column_of(test, list(columns), strict=bool(measuring)))
    if column and test.metric in column.lacks:
        message = f"the column {quoted(column.name)} holds {column.data_type}, which has no {test.metric}"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Choose another metric.", ("metric",))


def fill(plan: "Plan", tasks: Sequence["Task"], profile: Profile) -> None:
    request, job = plan.request, plan.job
    at = tasks[0].slot.at - TICK if request.window else request.as_at or request.now
    with _kept(request.store, request.dry_run) as store:
        refresh = Refresh(job.table, profile, store, at, request.redact, plan.advance, request.full)
        missing = {}
        if profile.dates and not (job.dated or job.batch):
            refresh.by_timestamp(plan.table(at), plan.others(at))
        else:
            missing = _each_whole(plan, tasks, refresh)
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
                    if isinstance(task.monitor, ProfileTest):
                        _fits(task.monitor, refresh.measuring)
                        _read(shelf, task, task.monitor, request.redact)
                    else:
                        task.measured = Measured(WHOLE, None, {Rows(): np.array([refresh.rows])}, np.ones(1, int), 0)
                    if why := missing.get(task.slot.day):
                        task.measured, task.why_empty = None, why


def _each_whole(plan: "Plan", tasks: Sequence["Task"], refresh: Refresh) -> dict[object, str]:
    """Where all of a frame or file is one window: a snapshot, a batch, or a file a day. Gives the days with no file."""
    profile, missing = refresh.profile, dict[object, str]()
    wanted = {_filed(task.slot, profile): task.slot.day for task in tasks}
    current = max(wanted, key=lambda pair: pair[1].end)
    if profile.dates:
        wanted = {key: key[1].start for key in wanted}
        for other in set(profile.granularities) - {key[0] for key in wanted}:
            plan.notes[f"there is no profile by {other}, since a frame or a file is one window of another length"] = (
                None
            )
    with refresh.shelf() as shelf:
        known = {(it.granularity, it.start) for it in shelf.windows(None, "profile_id = ?", refresh.id)}
    granularity, window = current
    for _ in range(FILES_BACK * (profile.dates and plan.job.dated and not plan.job.batch)):
        window = last_whole(window.start, granularity, profile.zone)
        if (granularity, point_of(window.start)) in known and not refresh.full:
            break
        wanted.setdefault((granularity, window), window.start)
    for key, day in wanted.items():
        if key == current or refresh.full or (key[0], point_of(key[1].start)) not in known or profile.recheck:
            try:
                refresh.whole(plan.read(day), plan.others(day), *key)
            except SourceError as error:
                if not (plan.job.dated and error.problems[0].code == Code.NO_SOURCE):
                    raise
                missing[day] = plan.request.redact(error.problems[0].message, False)
    return missing


def _filed(slot: Slot, profile: Profile) -> tuple[str, Window]:
    if not profile.dates:
        return SNAPSHOT, Window(slot.at, slot.at)
    window = slot.window or last_whole(slot.at, profile.granularities[0], profile.zone)
    for granularity in profile.granularities:
        if window_of(window.start, granularity, profile.zone) == window:
            return granularity, window
    hint = "Give the profile a granularity that is the length of its schedule's windows."
    raise ConfigError.of(Code.CONFLICT, "the window is none of the profile's", hint, ("granularities",))


def _read(shelf: Shelf, task: "Task", test: ProfileTest, redact: Redact) -> None:
    stored = []
    for slot in [Slot(window.end, window) for window in task.windows] or [task.slot]:
        granularity, filed = _filed(slot, test.profile)
        stored.append(next(iter(shelf.windows(granularity, "start = ?", point_of(filed.start))), None))
    measured, task.alone = look_up(shelf, test, stored, redact)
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
