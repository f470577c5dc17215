"""A table's health: the worse of its newest results and its unresolved incidents. Every view of it is decided here."""

from collections.abc import Iterable, Mapping
from functools import cache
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


_NOTHING_JUDGED = Health("not run", "nothing has been judged")


def table_health(monitors: Iterable[MonitorState], failing: Mapping[str, int], stopped: int) -> Health:
    """`failing` counts the unresolved incidents that have not stopped, by level, and `stopped` counts the others."""
    findings = [Health(level, counted(number, f"{level} incident")) for level, number in failing.items() if number]
    if stopped:
        findings.append(Health("stopped", f"{counted(stopped, 'past fault')} to repair"))
    worst = [(_worst_finding(level, statuses, overdue), name) for name, level, statuses, overdue in monitors]
    if worst:
        (_, state, reason), name = min(worst, key=lambda each: each[0][0])
        findings.append(Health(state, reason and f"{name} {reason}"))
    return min(findings, key=lambda finding: WORST_FIRST.index(finding.state), default=_NOTHING_JUDGED)


@cache
def _worst_finding(level: str, statuses: frozenset[str], overdue: bool) -> tuple[int, str, str | None]:
    """Return its place in `WORST_FIRST`, its state and its reason. There are few cases, and thousands of monitors."""
    findings = (
        (not statuses, "not run", "has never run"),
        (statuses and overdue, "overdue", "was not scanned when due"),
        ("failed" in statuses, level, "failed in its newest scan"),
        ("error" in statuses, "error", "could not run"),
        ("no_data" in statuses, "no data", "had nothing to judge"),
        ("learning" in statuses, "learning", "is still learning"),
        ("passed" in statuses, "healthy", None),
    )
    return min((WORST_FIRST.index(state), state, reason) for applies, state, reason in findings if applies)
