"""Find the incidents that share a cause, and the one among them to look at first. docs/alerts.md has the rules."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from fieldhealth.results.symptoms import MISSING_DATA
from fieldhealth.store import Store
from fieldhealth.store.parents import Fault

K = TypeVar("K", bound=Hashable)
Link = tuple[Fault, Fault]  # An incident, and another that explains it.

AT_ONCE = 86_400_000_000  # Tables have different schedules, so one outage can show in them up to a day apart.
LONGEST_DELAY = 7 * AT_ONCE  # What was still sound this long after a fault began has not been broken by it.
_SYMPTOM_ORDER = {"empty": 0, "short": 1, "late": 2, "unreadable": 3, "bad": 3}


def find_parents(
    faults: Sequence[Fault], depends_on: Mapping[str, Sequence[str]], sources: Mapping[str, str]
) -> dict[int, int | None]:
    """Return the parent of each incident that is new or whose parent changes.

    `depends_on` has the tables that each table is made from, and `sources` the database or folder of each.
    """
    parents = {fault.id: fault.parent for fault in faults if fault.parent}

    def top(id: int) -> int:
        while id in parents:
            id = parents[id]
        return id

    # Only an incident without a parent gets one, and never from among its own children. So no cycle can form.
    tables = _split(faults, lambda fault: fault.table)
    for fault, cause in (*_upstream(tables, depends_on), *_same_table(tables), *_same_source(faults, sources)):
        if (fault.new or cause.new) and fault.id not in parents and (parent := top(cause.id)) != fault.id:
            parents[fault.id] = parent
    found = {fault.id: top(fault.id) if fault.id in parents else None for fault in faults}
    return {fault.id: found[fault.id] for fault in faults if fault.new or found[fault.id] != fault.parent}


def group_within_table(store: Store, table: str) -> None:
    """For a scan outside a project, which knows nothing of the other tables."""
    with store.read() as tx:
        if not tx.parents.any_ungrouped(table):
            return
    with store.write() as tx:
        while tx.parents.any_ungrouped(table):
            tx.parents.release_orphans(table)
            tx.parents.save(find_parents(tx.parents.faults(table), {}, {}))


def _upstream(tables: Mapping[str, list[Fault]], depends_on: Mapping[str, Sequence[str]]) -> Iterator[Link]:
    """A table that this one depends on failed in the same way, or is empty or late."""
    causes = {
        table: {way: _distinct(alike) for way, alike in _split(faults, _way).items()}
        for table, faults in (tables if depends_on else {}).items()
    }
    for table in filter(depends_on.get, tables):
        ancestors = [causes[name] for name in _furthest_first(table, depends_on) if name in causes]
        for fault in tables[table] if ancestors else ():
            ways = _upstream_ways(fault)
            candidates = (cause for ancestor in ancestors for way in ways for cause in ancestor.get(way, ()))
            if cause := next((it for it in candidates if _follows(fault, it) or _together(fault, it)), None):
                yield fault, cause


def _upstream_ways(fault: Fault) -> tuple[Hashable, ...]:
    """The ways in which an upstream table can fail that would explain this incident, the likeliest first."""
    if fault.symptom == "unreadable":
        return (_way(fault),)
    if fault.test == "reference":  # A short load explains only the rows that refer to what it lacks.
        return (*MISSING_DATA, "short", _way(fault))
    return (*MISSING_DATA, _way(fault))


def _same_table(tables: Mapping[str, list[Fault]]) -> Iterator[Link]:
    """Incidents began in one window, or while the table was empty or late.

    A new fault does not join an older ordinary one, which would hide it for as long as that lasts.
    """
    for faults in tables.values():
        causes = _distinct(fault for fault in faults if fault.symptom != "unreadable")
        for fault in faults:
            if fault.symptom == "unreadable" or fault.parent:
                continue
            for cause in causes:
                if _together(fault, cause) or (cause.symptom in MISSING_DATA and _follows(fault, cause)):
                    yield fault, cause
                    break


def _same_source(faults: Sequence[Fault], sources: Mapping[str, str]) -> Iterator[Link]:
    """Tables of one database or folder cannot be read, or are empty or late, at once."""
    outages = [it for it in faults if it.table in sources and it.symptom in (*MISSING_DATA, "unreadable")]
    # An error's message starts with its code.
    for alike in _split(outages, lambda it: (sources[it.table], it.error and it.error.split()[0])).values():
        firsts: list[Fault] = []
        for fault in sorted(alike, key=lambda it: (it.new, it.id)):
            if cause := next((first for first in firsts if _at_once(fault, first)), None):
                yield fault, cause
            else:
                firsts.append(fault)


def _began_during(fault: Fault, cause: Fault) -> bool:
    return cause.start < fault.first_point and (cause.ongoing or fault.start < cause.last_point)


def _follows(fault: Fault, cause: Fault) -> bool:
    """A row may refer to a missing one at any later time. Any other effect shows soon after its cause."""
    is_soon = fault.last_good - cause.first_point <= LONGEST_DELAY
    return _began_during(fault, cause) and (is_soon or (fault.test == "reference" and fault.table != cause.table))


def _together(one: Fault, other: Fault) -> bool:
    """Whether they began in the same window, or were found together and both fail in the newest."""
    if one.first_point == other.first_point:
        return True
    same_time = one.last_point == other.last_point or not (one.windowed and other.windowed)
    found_together = one.new and other.new and one.outlived == other.outlived
    return found_together and one.ongoing and other.ongoing and same_time


def _at_once(one: Fault, other: Fault) -> bool:
    """Whether both fail at the same time, and either began at about the same time or have the same error."""
    if not (_began_during(one, other) or _began_during(other, one)):
        return False
    apart = max(one.last_good, other.last_good) - min(one.first_point, other.first_point)
    return apart <= AT_ONCE or (one.error is not None and one.error == other.error)


def _way(fault: Fault) -> Hashable:
    return (fault.test, fault.column) if fault.symptom == "bad" else fault.symptom


def _distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Sort them, the best parent first. Of those that would explain the same incidents, only the best is kept."""

    def order(it: Fault) -> tuple[int, ...]:
        is_load = it.symptom != "bad"
        return not is_load, it.first_point if is_load else 0, _SYMPTOM_ORDER[it.symptom], -it.level, it.id

    best: dict[Hashable, Fault] = {}
    for it in sorted(faults, key=order):
        times = it.start, it.first_point, it.last_point
        best.setdefault((it.symptom, times, it.windowed, it.ongoing, it.new, it.outlived), it)
    return list(best.values())


def _furthest_first(table: str, depends_on: Mapping[str, Sequence[str]]) -> list[str]:
    """All the tables that this one depends on, directly or not."""
    seen, steps = {table}, [[table]]
    while step := [name for near in steps[0] for name in depends_on.get(near, ()) if name not in seen]:
        seen.update(step)
        steps.insert(0, list(dict.fromkeys(step)))
    return [name for step in steps[:-1] for name in step]


def _split(faults: Iterable[Fault], key: Callable[[Fault], K]) -> dict[K, list[Fault]]:
    parts: dict[K, list[Fault]] = {}
    for fault in faults:
        parts.setdefault(key(fault), []).append(fault)
    return parts
