"""Find where a fault began, when a monitor with fixed bounds fails its very first scan.

A learned band finds that in its trained windows. A fixed bound has none, so the earlier windows are read once the scan
is safely stored.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from fieldhealth.checks import Monitor
from fieldhealth.core.windows import Window, windows_before
from fieldhealth.incidents.verdicts import failing_window
from fieldhealth.scanning.evaluate import evaluate
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, tasks_for
from fieldhealth.scanning.revisits import Revisits
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.source_versions import SourceVersions
from fieldhealth.scanning.task import Measurement, profile_of
from fieldhealth.store import Outcome, TableRepositories, Transaction

# Most faults are new, and one window shows that. Each later step is taken only for the faults that go back further.
WINDOWS_PER_STEP = (1, 6, 23)
MOST_GROUPS = 1_000


class Fault(NamedTuple):
    """A new incident, and the earlier windows in which it has been found so far, the newest first."""

    incident: int
    monitor: Monitor
    group: object  # Its identity.
    window: Window
    empty: bool
    earlier: list[tuple[Measurement, Outcome]]


def first_failures(job: Job, table: TableRepositories, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The failing outcomes whose earlier windows nobody has judged. Call this before they are recorded."""
    found = []
    for outcome in outcomes if job.rereadable else ():
        first = outcome.readings[0]
        monitor = first.monitor
        has_past = monitor.period and outcome.key.windowed and job.can_rescan(monitor) and not profile_of(monitor)
        if has_past and not monitor.learns and len(first.groups) <= MOST_GROUPS:
            fails = any(reading.any_fails for reading in outcome.readings)
            if fails and not table.scans.was_measured(outcome.name, outcome.key.series):
                found.append(outcome)
    return found


def new_faults(tx: Transaction, outcomes: Sequence[Outcome]) -> list[Fault]:
    """The incidents that these recorded outcomes have opened, and that still go on."""
    faults: dict[int, Fault] = {}
    for key, readings in outcomes:
        for reading in readings:
            incidents = tx.incidents.find_all(list(reading.incidents.values()))
            for position, id in reading.incidents.items():
                incident = incidents.get(id)
                if key.window and incident and incident.first_point == key.point and not incident.state.stopped_at:
                    group, empty = reading.groups.identities[position], not reading.rows[position]
                    faults.setdefault(id, Fault(id, reading.monitor, group, key.window, empty, []))
    return list(faults.values())


def find_starts(faults: Sequence[Fault], scanned: OpenSource) -> None:
    """Give each incident the windows that have failed in the same way since the last good one."""
    if not (faults and scanned.context.store):
        return
    job = scanned.job.with_monitors(list({fault.monitor.title: fault.monitor for fault in faults}.values()))
    source = OpenSource(job, scanned.context, scanned.options)
    unfinished, windows_read = list(faults), 0
    with job.connected():
        for count in WINDOWS_PER_STEP:
            earlier = _judge_earlier(source, unfinished, windows_read, count) if unfinished else {}
            unfinished = [fault for fault in unfinished if not _reaches_start(fault, earlier[fault.monitor.title])]
            windows_read += count
    # With no good window, no start is known: the bound may never have held, or the table may not have existed yet.
    unknown = {fault.incident for fault in unfinished}
    if older := [fault for fault in faults if fault.earlier and fault.incident not in unknown]:
        with scanned.context.store.write() as tx:
            _save(tx, source, older)


def _judge_earlier(
    source: OpenSource, faults: Sequence[Fault], skipped: int, count: int
) -> dict[str, list[tuple[Measurement, Outcome]]]:
    """Judge `count` windows of each monitor, before the `skipped` ones. They are returned by its name, newest first."""
    tasks = []
    for fault in {fault.monitor.title: fault for fault in faults}.values():
        before = windows_before(fault.window.start, str(fault.monitor.period), fault.monitor.zone)
        windows = list(islice(before, skipped, skipped + count))
        tasks += tasks_for(source, fault.monitor, windows[::-1])
    measurements = measure(Plan(tasks), source).measurements[::-1]
    judged: dict[str, list[tuple[Measurement, Outcome]]] = {fault.monitor.title: [] for fault in faults}
    for measurement, outcome in zip(measurements, evaluate(source.job, measurements, None), strict=True):
        judged[outcome.name].append((measurement, outcome))
    return judged


def _reaches_start(fault: Fault, judged: Sequence[tuple[Measurement, Outcome]]) -> bool:
    """Add the windows that have the fault, and return whether one from before its start was reached."""
    for measurement, outcome in judged:
        first = outcome.readings[0]
        if first.problem or fault.group not in first.groups.identities:
            continue
        position = first.groups.identities.index(fault.group)
        fails = any(reading.fails[position] for reading in outcome.readings)
        has_rows = bool(first.rows[position])
        if has_rows and (fault.empty or (first.judged[position] and not fails)):
            return True
        if fails and has_rows != fault.empty:
            fault.earlier.append((measurement, outcome))
    return False


def _save(tx: Transaction, source: OpenSource, faults: Sequence[Fault]) -> None:
    """The windows are also noted as read, so that the next run leaves them alone if the source is unchanged."""
    table, revisits = tx.table(source.job.table), Revisits(source, SourceVersions(source))
    windows = {}
    for fault in faults:
        keys = [outcome.key for _, outcome in fault.earlier]
        windows[fault.incident] = [failing_window(key, key.window, newest=False, empty=fault.empty) for key in keys]
    tx.incidents.add_earlier_windows(windows)
    revisits.save_read(table, {id(it): it for fault in faults for it, _ in fault.earlier}.values())
