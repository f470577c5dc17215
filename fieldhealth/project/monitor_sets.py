"""Lists of monitors as they are written, with each `use` replaced by the monitors of its set."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fieldhealth.checks import Monitor
from fieldhealth.core.errors import Code, Problem, suggest
from fieldhealth.core.text import quoted
from fieldhealth.project.each import Each
from fieldhealth.project.entries import Entry, build, build_monitor
from fieldhealth.project.schema import Use

MAX_SET_DEPTH = 16


class Listed(NamedTuple):
    """A valid monitor without its table's defaults. `set_name` names the set that it is written in, if any.

    With `each`, it is only a template until it has a `column`.
    """

    monitor: Monitor
    entry: Entry
    set_name: str | None = None
    each: Each | None = None
    column: str | None = None


class MonitorSets:
    """The sets of all the project's files. Each is checked once, however many tables use it."""

    def __init__(self, sets: Iterable[tuple[str, Entry]]) -> None:
        self._entries: dict[str, Entry] = {}
        self._monitors: dict[str, list[Listed]] = {}
        for name, entry in sets:
            if name in self._entries:
                message = f"the set {name} is already at {self._entries[name].place()}"
                entry.report(Problem(Code.DUPLICATE, message, "Give one of them another name."))
            self._entries.setdefault(name, entry)
        for name in self._entries:
            self._set(name, ())

    def monitors(self, owner: Entry, values: list[Any] | None) -> list[Listed]:
        """The monitors that stand under `monitors` in a table or in an entry of `discover`."""
        return self._listed(owner.inner(values or [], "monitors"), ())

    def _set(self, name: str, outer_sets: tuple[str, ...]) -> list[Listed]:
        if name not in self._monitors:
            entry = self._entries[name]
            if isinstance(entry.value, list) and entry.value:
                self._monitors[name] = self._listed(entry, (*outer_sets, name))
            else:
                hint = "Write one on each line, such as - {test: watch}."
                entry.report(Problem(Code.VALUE, f"the set {name} must be a list of monitors", hint))
                self._monitors[name] = []
        return self._monitors[name]

    def _listed(self, entries: Entry, sets: tuple[str, ...]) -> list[Listed]:
        """A set that is reached in two ways counts once."""
        found: dict[Entry, Listed] = {}
        set_name = sets[-1] if sets else None
        for index, value in enumerate(entries.value):
            entry = entries.inner(value, index)
            if isinstance(value, dict) and "use" in value:
                found |= {listed.entry: listed for listed in self._used(entry, sets)}
            elif isinstance(value, dict) and "each" in value:
                if each := Each.of(entry):
                    found[entry] = Listed(each.template, entry, set_name, each)
            elif monitor := build_monitor(entry):
                found[entry] = Listed(monitor, entry, set_name)
        return list(found.values())

    def _used(self, entry: Entry, sets: tuple[str, ...]) -> Iterable[Listed]:
        use = build(Use, entry)
        for name in use.use if use else ():
            if name not in self._entries:
                hint = suggest(name, self._entries, "sets")
                entry.report(Problem(Code.NOT_FOUND, f"no monitor set {quoted(name)}", hint), "use")
            elif name in sets:
                circle = " uses ".join([*sets[sets.index(name) :], name])
                entry.report(Problem(Code.CONFLICT, f"sets go in a circle: {circle}", "Remove one use."), "use")
            elif len(sets) >= MAX_SET_DEPTH:
                message = f"sets use each other more than {MAX_SET_DEPTH} deep"
                entry.report(Problem(Code.LIMIT, message, "Use the inner sets directly."), "use")
            else:
                yield from self._set(name, sets)
