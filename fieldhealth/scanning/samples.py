"""Keep a few failing rows for each new incident. They are read after its scan is safely stored."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from fieldhealth.checks import Compare, Monitor, Watch
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.groups import Key, spelling
from fieldhealth.core.masking import Mask
from fieldhealth.core.text import as_text, fold_name, to_json
from fieldhealth.engines import ForeignRows, Rule, labels
from fieldhealth.metrics import Duplicate
from fieldhealth.results.readings import Reading
from fieldhealth.scanning.rows import MonitorRows, open_rows
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Outcome
from fieldhealth.store.incidents import IncidentRepository

MAX_INCIDENTS = 100  # Of one monitor in one scan. The others get their samples if they fail again.
MAX_CHARACTERS = 200

Samples = dict[int, list[dict[str, Any]]]  # The rows of each incident.


class SampleNeed(NamedTuple):
    incident: int
    monitor: Monitor
    slot: Slot
    group: Key
    rules: tuple[Rule, ...]
    rows: int


def samples_needed(incidents: IncidentRepository, outcomes: Sequence[Outcome]) -> list[SampleNeed]:
    """For the unresolved incidents of this scan that have no samples yet."""
    needs: dict[int, SampleNeed] = {}
    for key, readings in outcomes:
        for reading in readings:
            if not (reading.incidents and reading.judged.any() and reading.monitor.samples):
                continue
            lacking = incidents.lacking_samples(list(reading.incidents.values()))
            indices = [index for index, incident in reading.incidents.items() if incident in lacking]
            for need in _needs(reading, Slot(key.at, key.window), indices[:MAX_INCIDENTS]):
                # One incident can have two rules, as when both the shortest and the longest text are at fault.
                earlier = needs[need.incident].rules if need.incident in needs else ()
                needs[need.incident] = need._replace(rules=earlier + need.rules)
    return list(needs.values())


def _needs(reading: Reading, slot: Slot, indices: list[int]) -> Iterator[SampleNeed]:
    monitor = reading.monitor
    if isinstance(monitor, Watch) or (isinstance(monitor, Compare) and monitor.key):  # These find their own rows.
        yield from (SampleNeed(reading.incidents[index], monitor, slot, (), (), monitor.samples) for index in indices)
        return
    for index, result in zip(indices, reading.results(indices), strict=True):
        too_few_fail = result.failing is not None and (result.value or 0) < (result.lower or 0)
        rule = reading.measure.row_rule(result.lower, result.upper)
        if rule and not too_few_fail:
            rows = min(monitor.samples, result.failing or monitor.samples)
            yield SampleNeed(reading.incidents[index], monitor, slot, reading.groups.keys[index], (rule,), rows)


def take_samples(needs: Sequence[SampleNeed], scanned: OpenSource) -> list[str]:
    """Read and store the samples. Return a note for each monitor whose rows could not be read."""
    job, context = scanned.job, scanned.context
    if not (needs and context.store):
        return []
    monitors = list({need.monitor.title: need.monitor for need in needs}.values())
    source = open_rows(job, context, monitors, [name for monitor in monitors for name in monitor.key])
    by_rules: dict[object, list[SampleNeed]] = {}
    for need in needs:
        by_rules.setdefault((need.monitor.title, need.slot, need.rules), []).append(need)
    samples: Samples = {}
    notes = {}
    for alike in by_rules.values():
        monitor = alike[0].monitor
        try:
            if isinstance(monitor, Watch):
                samples |= {need.incident: rows for need in alike if (rows := _of_findings(source, need))}
                continue
            if isinstance(monitor, Compare):
                rows_of_both = scanned.differing_rows[monitor.title, alike[0].slot]()
                samples[alike[0].incident] = _whole_records(rows_of_both, job.mask)
                continue
            scope = MonitorRows.of(source, monitor, alike[0].slot)
            found_all = _read(scope, alike, samples, job.mask, quick=True)
            if not found_all and isinstance(alike[0].rules[0], Duplicate):
                _read(scope, alike, samples, job.mask, quick=False)
        except ForeignRows:
            samples |= {need.incident: _keys_returned(scope, need, job.mask) for need in alike}
        except ProblemError as error:
            problem = error.problems[0].redacted(context.redact)
            notes[monitor.title] = f"no failing rows were kept for {monitor.title}: {problem}"
    source.close()
    with context.store.write() as tx:
        tx.incidents.save_samples(samples)
    return list(notes.values())


def _of_findings(source: OpenSource, need: SampleNeed) -> list[dict[str, Any]]:
    """The findings share the incident's rows. Each row has its time, its key, and the columns of all the findings."""
    from fieldhealth.scanning.watch_rows import locate, stored_findings

    [findings], monitor = stored_findings(source, need.incident, [need.slot]), need.monitor
    tests = [finding.test for finding in findings if finding.test][: need.rows]
    names = [monitor.timestamp] if isinstance(monitor.timestamp, str) and need.slot.window else []
    names += [*monitor.key, *(test.slice[0] for test in tests if test.slice)]
    names += [name for test in tests for name in test.columns]
    records = list[dict[str, Any]]()
    for at, test in enumerate(tests):
        scope, focus = locate(MonitorRows.of(source, monitor, need.slot), test)
        keys = {source.job.mask.hide(name): key for name, key in scope.keys(names).items()}
        written = {key: scope.reader.table.written(key) for key in keys.values()}
        wanted = len(records) + math.ceil((need.rows - len(records)) / (len(tests) - at))
        for rows in scope.reader.failing(focus, [*written, *written.values()], need.rows):
            found = _records(rows.head(need.rows), keys, written, source.job.mask)
            records = [*records, *(row for row in found if row not in records)][:wanted]
            if len(records) == wanted:
                break
    return records


def _keys_returned(scope: MonitorRows, need: SampleNeed, mask: Mask) -> list[dict[str, Any]]:
    """The keys of a query's rows that the table does not have."""
    rows, keys = scope.returned([need.group]), set(map(fold_name, scope.monitor.key))
    return _whole_records(pl.DataFrame([it.head(need.rows) for it in rows if fold_name(it.name) in keys]), mask)


def _whole_records(rows: pl.DataFrame, mask: Mask) -> list[dict[str, Any]]:
    keys = {mask.hide(name): name for name in rows.columns}
    return _records(rows, keys, {name: name for name in rows.columns}, mask)


def _read(scope: MonitorRows, needs: list[SampleNeed], samples: Samples, mask: Mask, quick: bool) -> bool:
    """Read until each incident has its rows, and return whether they all do."""
    rules, table = needs[0].rules, scope.reader.table
    columns = scope.reader.inputs(rules[0])
    keys = scope.keys(scope.monitor.key) | {name: table.column(name, need).key for name, need in columns}
    if not keys:  # A custom_sql test has no column of its own.
        return True
    keys = {mask.hide(name): key for name, key in keys.items()}
    samples |= {need.incident: [] for need in needs}
    written = {key: table.written(key) for key in keys.values()}
    focus = scope.focus(rules, [need.group for need in needs])
    for failing in scope.reader.failing(focus, [*written, *written.values()], max(it.rows for it in needs), quick):
        if failing.is_empty():
            continue
        for need in needs:
            rows = scope.reader.among(failing, focus.grouping, [need.group])
            samples[need.incident] += _records(rows.head(need.rows - len(samples[need.incident])), keys, written, mask)
        needs = [need for need in needs if len(samples[need.incident]) < need.rows]
        if not needs:
            return True
    return False


def _records(rows: pl.DataFrame, keys: dict[str, str], written: dict[str, str], mask: Mask) -> list[dict[str, Any]]:
    """A text file's value is kept as it was written if its type would spell it otherwise, as with +49."""
    columns = []
    for key in keys.values():
        pairs = zip(labels(rows[key]), labels(rows[written[key]]), strict=True)
        values = [value if as_text(value) == text else text for value, text in pairs]
        columns.append([_shortened(mask.hide_value(value, spelling(value))) for value in values])
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _shortened(value: Any) -> Any:
    text = to_json(value) if isinstance(value, list | dict | bytes) else value
    return f"{text[:MAX_CHARACTERS]}..." if isinstance(text, str) and len(text) > MAX_CHARACTERS else value
