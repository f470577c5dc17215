"""An incident, with the monitor and the table that it is about."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from fieldhealth.checks import Monitor, Watch
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import Key
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window
from fieldhealth.engines import RowFilter, Rule
from fieldhealth.scanning import Context, Job, OpenSource
from fieldhealth.scanning.rows import MonitorRows, open_rows, rules_of
from fieldhealth.scanning.timing import Slot, slot_before
from fieldhealth.scanning.watch_rows import StoredFinding, locate, stored_findings

Row = dict[str, Any]


class FailedScan(NamedTuple):
    slot: Slot
    rules: list[Rule]  # They find its failing rows.
    results: list[Row]  # There are none for a window from before the first run, or once they are pruned.
    findings: Sequence[StoredFinding] = ()  # A watched table has these in place of rules.

    @property
    def has_rows(self) -> bool:
        return bool(self.rules) or any(finding.test for finding in self.findings)


@value_class
class IncidentRows:
    incident: Row
    monitor: Monitor
    source: OpenSource

    @classmethod
    def of(cls, incident: Row, jobs: Sequence[Job], context: Context) -> Self:
        number = incident["id"]
        if incident["cause"] != "failed":
            raise ConfigError.of(Code.NOT_FOUND, f"incident {number} is not about rows", f"{incident['message']}.")
        if incident["result"]["test"] in ("drift", "metric"):
            hint = f"Compare the windows' slices with fieldhealth sql, in {incident['table']}_drift_metrics."
            raise ConfigError.of(Code.NOT_FOUND, f"incident {number} is about a profile, not about rows", hint)
        for job in (job for job in jobs if job.table == incident["table"]):
            for monitor in job.monitors:
                grouping = [job.mask.hide(name) for name in monitor.grouping]
                if monitor.title == incident["monitor"] and grouping == list(incident["group"] or ()):
                    return cls(incident, monitor, open_rows(job, context, [monitor], None))
        hint = "Its rows are read by the project's monitor, from the project's source."
        raise ConfigError.of(Code.NOT_FOUND, f"the monitor of incident {number} is not in the project", hint)

    @property
    def groups(self) -> list[Key]:
        if not self.incident["group"]:
            return []
        reveal = self.source.job.mask.reveal
        return [tuple(reveal(value) if isinstance(value, str) else value for value in self.incident["group"].values())]

    def failures(self) -> list[FailedScan]:
        """Return the scans that still fail and can be read again, oldest first. With none, those that once failed."""
        scans: dict[Slot, list[Row]] = {}
        for result in reversed(self.incident["results"] or [self.incident["result"]]):
            window = result["window"] and Window.from_dict(result["window"])
            at = window.end if window else datetime.fromisoformat(result.get("at") or self.incident["last_seen_at"])
            scans.setdefault(Slot(at, window), []).append(result)
        if self.windowed and self.incident["windows"]:
            slots = (Slot.of(Window.from_dict(window)) for window in self.incident["windows"])
            scans = {slot: scans.get(slot, []) for slot in slots}
        found = [
            FailedScan(slot, rules_of(self.monitor, results or [self.incident["result"]]), results)
            for slot, results in scans.items()
        ]
        found = found if self.windowed else found[-1:]
        return self._with_findings(found) if isinstance(self.monitor, Watch) else found

    def _with_findings(self, scans: list[FailedScan]) -> list[FailedScan]:
        """A window whose summary is no longer stored is searched for what the next one had."""
        stored = stored_findings(self.source, self.incident["id"], [scan.slot for scan in scans])
        if not any(stored) and not self.incident["result"]["rows"]:  # An empty window has no summary.
            stored[-1] = [StoredFinding(self.incident["message"], None)]
        if not any(stored):
            message = f"the findings of incident {self.incident['id']} are no longer stored"
            raise ConfigError.of(Code.NOT_FOUND, message, "Its windows have been repaired, or are too old.")
        later = ([findings for findings in stored[at:] if findings] for at in range(len(scans)))
        return [scan._replace(findings=found[0]) for scan, found in zip(scans, later, strict=True) if found]

    def filters(self, scan: FailedScan) -> Iterator[tuple[MonitorRows, RowFilter]]:
        """Each filter finds some of the scan's failing rows in its scope."""
        scope = self.scope(scan.slot)
        if scan.rules:
            yield scope, scope.focus(scan.rules, self.groups)
        yield from (locate(scope, finding.test) for finding in scan.findings if finding.test)

    @property
    def since(self) -> datetime:
        return datetime.fromisoformat(self.incident["since"])

    def last_good_slot(self) -> Slot | None:
        """The window just before the incident began, if the monitor has windows."""
        if not self.windowed:
            return None
        return slot_before(self.monitor, Slot.of(Window(self.since, self.since)))

    @property
    def windowed(self) -> bool:
        """Whether each scan read its own window. If each read all records, only the latest can be repeated."""
        return self.source.job.dated or bool(self.monitor.timestamp and self.incident["result"]["window"])

    @property
    def counts_rows(self) -> bool:
        """Whether a result's `failing` counts the table's rows. A row that a query returns may stand for many."""
        return self.incident["result"]["failing"] is not None and self.monitor.test != "custom_sql"

    def scope(self, slot: Slot) -> MonitorRows:
        return MonitorRows.of(self.source, self.monitor, slot)
