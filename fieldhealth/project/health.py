"""A table's health: the worse of its newest results and its unresolved incidents. Every view of it is decided here."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fieldhealth.core.text import counted

# The three levels stand for a fault in the data that goes on, and "stopped" for one that lies in the past.
WORST_FIRST = (
    "critical",
    "error",
    "warning",
    "info",
    "overdue",
    "not run",
    "no data",
    "stopped",
    "learning",
    "healthy",
)


class MonitorState(NamedTuple):
    """What is known of an enabled monitor. `statuses` are those of its newest results, and empty if it has not run."""

    name: str
    level: str
    statuses: frozenset[str]
    overdue: bool = False


class Health(NamedTuple):
    state: str
    reason: str | None


def table_health(monitors: Iterable[MonitorState], failing: Mapping[str, int], stopped: int) -> Health:
    """`failing` counts the unresolved incidents that have not stopped, by level, and `stopped` counts the others."""
    findings = [Health(level, counted(number, f"{level} incident")) for level, number in failing.items() if number]
    if stopped:
        findings.append(Health("stopped", f"{counted(stopped, 'past fault')} to repair"))
    for monitor in monitors:
        findings += _findings(monitor)
    nothing_judged = Health("not run", "nothing has been judged")
    return min(findings, key=lambda finding: WORST_FIRST.index(finding.state), default=nothing_judged)


def _findings(monitor: MonitorState) -> Iterator[Health]:
    if not monitor.statuses:
        yield Health("not run", f"{monitor.name} has never run")
    elif monitor.overdue:
        yield Health("overdue", f"{monitor.name} was not scanned when due")
    if "failed" in monitor.statuses:
        yield Health(monitor.level, f"{monitor.name} failed in its newest scan")
    if "error" in monitor.statuses:
        yield Health("error", f"{monitor.name} could not run")
    if "no_data" in monitor.statuses:
        yield Health("no data", f"{monitor.name} had nothing to judge")
    if "learning" in monitor.statuses:
        yield Health("learning", f"{monitor.name} is still learning")
    if "passed" in monitor.statuses:
        yield Health("healthy", None)
