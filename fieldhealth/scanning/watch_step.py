"""Judge one window of a watched table, and turn its findings into results that share incidents."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fieldhealth.checks.watch import COLUMNS, CONTENTS, Watch
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.text import counted, digest
from fieldhealth.engines import Measured
from fieldhealth.metrics import Columns, Contents
from fieldhealth.results.readings import FAILED, LEARNING, PASSED, FaultHistory, Reading, SharedIncident
from fieldhealth.scanning.schema_changes import compare_schema
from fieldhealth.scanning.watch_history import WatchHistory, incident_groups
from fieldhealth.sources.layout import Layout
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.thresholds import Fixed
from fieldhealth.watch.findings import MOST_FINDINGS, Finding, findings_of
from fieldhealth.watch.judging import Judgement, judge
from fieldhealth.watch.row_tests import RowTest
from fieldhealth.watch.scores import LEAST_ROWS, LEAST_WINDOWS
from fieldhealth.watch.sentences import Sentence
from fieldhealth.watch.verdicts import NEW_VALUE, ROWS, SCHEMA, Failure

FAIL_ONCE = ("schema", NEW_VALUE)  # These findings are about the table as it is now, and no window can be repaired.
NAMED_COLUMNS = 3


def judge_watch(
    volume: Reading, numbers: Measured, key: SeriesKey, entry: Entry, history: MetricHistory | None
) -> list[Reading]:
    """`volume` is the window's number of rows, judged already. The result has one reading unless something fails."""
    watch = volume.monitor
    assert isinstance(watch, Watch)
    if not (history and numbers.rows):
        return [volume]
    stored = WatchHistory(history, key, watch, entry._replace(samples=numbers.values[Contents()][0]))
    judgement, before = judge(stored.past(), watch.sensitivity), stored.failing_before()
    found = findings_of(stored.grid, judgement.failing, bool(volume.fails[0]), {it.subject for it in before})
    if (layout := numbers.values[Columns()][0]) and not stored.is_backfill:
        found = _with_schema_changes(found, _watched(layout, watch), key, entry, history, stored)
    if volume.fails[0]:
        found.insert(0, Finding(ROWS, "rows", Sentence(next(volume.results()).message, 0), 0, True))
    # A column that cannot be judged at this age keeps the findings that it had.
    unjudged = [it for it in stored.earlier_verdict.failures if it.subject in judgement.learning and it.message]
    for it in unjudged:
        sentence = Sentence(it.message, 0, it.subject, None, RowTest(*it.row_test) if it.row_test else None)
        found.append(Finding(it.subject, it.kind, sentence, 0, it.is_certain))

    failures = _failures(found, before)
    last = len(stored.entries) - 1
    starts = [judgement.failing[it.subject].since if it.subject in judgement.failing else last for it in found]
    starts = [min(start, stored.cleared.get(it.subject, last)) for it, start in zip(found, starts, strict=True)]
    stored.save(failures, starts)
    readings = []
    for finding, failure, start in zip(found, failures, starts, strict=True):
        if finding.is_reported:
            reading = volume if finding.subject == ROWS else _reading(volume, FAILED, finding.sentence)
            lasts = any(it.kind not in FAIL_ONCE for it in failures if it.incident_key == failure.incident_key)
            reading.shared_incident = SharedIncident(incident_groups(failure.incident_key), lasts)
            reading.fault_history = reading.fault_history or _earlier_windows(stored, start)
            readings.append(reading)
    return _with_limit(readings) or [_healthy(volume, judgement, stored, key.windowed)]


def _watched(layout: Layout, watch: Watch) -> Layout:
    types = {name: kind for name, kind in layout.types.items() if not watch.ignores(name)}
    return replace(layout, types=types, nested={name: it for name, it in layout.nested.items() if name in types})


def _with_schema_changes(
    found: list[Finding], layout: Layout, key: SeriesKey, entry: Entry, history: MetricHistory, stored: WatchHistory
) -> list[Finding]:
    """A column's changed type explains whatever else is found in it."""
    changes, refusal, _ = compare_schema(layout, key, COLUMNS, entry, history, partial(stored.is_accepted, SCHEMA))
    if refusal:
        return [Finding(SCHEMA, "schema", Sentence(refusal, 0), 0, True)]
    changed = {change.column for change in changes}
    of_schema = [
        Finding(SCHEMA, "schema", Sentence(f"the schema has changed: {it}", 0, it.column), 0, True) for it in changes
    ]
    return of_schema + [it._replace(is_reported=False) if it.subject in changed else it for it in found]


def _failures(found: Sequence[Finding], before: Sequence[Failure]) -> list[Failure]:
    """A finding that goes on stays with its incident. The new ones share that of the first of them."""
    keys = {_sort_of(it): it.incident_key for it in reversed(before) if it.kind != NEW_VALUE}
    reported = [_sort_of(it) for it in found if it.is_reported]
    new = [sort for sort in reported if sort not in keys]
    keys[ROWS, "rows"] = ""
    shared = keys.get(new[0], digest(*new[0])) if new else keys[reported[0]] if reported else ""
    return [
        Failure(
            it.subject,
            it.kind,
            it.is_certain,
            keys.get(_sort_of(it), shared),
            it.sentence.text * it.is_reported,
            it.sentence.row_test,
        )
        for it in found
    ]


def _sort_of(finding: Finding | Failure) -> tuple[str, str]:
    """One fault in a column's values may show in a different way on each day."""
    return finding.subject, "values" if finding.kind in ("lost", "repeats") else finding.kind


def _reading(volume: Reading, status: int, sentence: Sentence) -> Reading:
    assert isinstance(CONTENTS.threshold, Fixed)
    return replace(
        volume,
        measure=CONTENTS,
        groups=Groups(sentence.slice[:1], [sentence.slice[1:]]) if sentence.slice else WHOLE,
        status=np.array([status], np.int8),
        fails=np.array([status == FAILED]),
        values=np.array([max(sentence.rows, status == FAILED)]),
        band=CONTENTS.threshold,
        fault_history=None,
        detail=sentence.text,
        own_column=sentence.column,
        incidents={},
    )


def _earlier_windows(stored: WatchHistory, start: int) -> FaultHistory | None:
    if not (entries := stored.entries[start:-1]):
        return None
    spans = np.array([(entry.start, entry.point) for entry in entries])
    return FaultHistory(np.zeros(1), spans, np.ones((len(spans), 1), bool), stored.grid.rows[start:-1, None])


def _with_limit(readings: list[Reading]) -> list[Reading]:
    """Every incident keeps a finding, however many there are."""
    keys = [it.shared_incident and it.shared_incident.groups.keys for it in readings]
    kept = [it for at, it in enumerate(readings) if at < MOST_FINDINGS or keys.index(keys[at]) == at]
    if len(kept) < len(readings):
        kept[-1].detail += f"; and {counted(len(readings) - len(kept), 'more finding')}"
    return kept


def _healthy(volume: Reading, judgement: Judgement, stored: WatchHistory, windowed: bool) -> Reading:
    size = f"{counted(int(volume.rows[0]), 'row')} and {counted(len(judgement.judged), 'column')}"
    if volume.status[0] == LEARNING or (judgement.learning and not judgement.judged):
        text = f"{counted(int(volume.rows[0]), 'row')}; judged once there are {LEAST_WINDOWS} earlier scans with rows"
        return _reading(volume, LEARNING, Sentence(text, 0))
    if windowed and np.median(stored.grid.rows) < LEAST_ROWS:
        text = f"{size}; most windows have too few rows to show that the columns are sound, so use longer ones"
        return _reading(volume, LEARNING, Sentence(text, 0))
    text = f"{size if judgement.judged else counted(int(volume.rows[0]), 'row')} are as usual"
    if learning := judgement.learning:
        more = f" and {len(learning) - NAMED_COLUMNS} more" if len(learning) > NAMED_COLUMNS else ""
        text += f"; still learning {', '.join(learning[:NAMED_COLUMNS])}{more}"
    return _reading(volume, PASSED, Sentence(text, 0))
