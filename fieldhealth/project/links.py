"""How a project's tables name each other."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

from fieldhealth.checks import Compare, Reference
from fieldhealth.core.errors import Code, Problem, suggest
from fieldhealth.core.text import quoted
from fieldhealth.project.entries import Entry
from fieldhealth.project.tables import BuiltTable
from fieldhealth.scanning import Job
from fieldhealth.scanning.job import names_table

# It takes an entry, a problem and keys. Whether a name is known may depend on what is discovered.
Reporter = Callable[..., None]


def with_dependencies(
    jobs: Mapping[str, Job], tables: Mapping[str, BuiltTable], report_unknown: Reporter
) -> dict[str, Job]:
    """Spell each dependency as its table is spelled, and add those that references and comparisons imply."""
    names, linked = {name.lower(): name for name in tables}, {}
    for table, job in jobs.items():
        given = []
        for layer in tables[table].definition.layers:
            for index, name in enumerate(getattr(layer.settings, "depends_on", ())):
                given.append(name)
                if name.lower() not in names:
                    problem = Problem(Code.NOT_FOUND, f"no table {quoted(name)}", suggest(name, tables, "tables"))
                    report = Entry.report if layer.entry.is_generated else report_unknown
                    report(layer.entry, problem, "depends_on", index)
        referenced = [monitor.to.partition(".")[0] for monitor in job.monitors if isinstance(monitor, Reference)]
        referenced += [monitor.to for monitor in job.monitors if isinstance(monitor, Compare)]
        upstream = (names.get(name.lower(), table) for name in (*given, *referenced))
        linked[table] = replace(job, depends_on=[name for name in dict.fromkeys(upstream) if name != table])
    return linked


def report_unused(jobs: Mapping[str, Job], tables: Iterable[BuiltTable], report: Reporter) -> None:
    """A table that the user wrote needs monitors, unless another table's monitor or SQL names it."""
    texts = cache(lambda: {text for job in jobs.values() for text in job.texts_naming_tables()})
    for definition, settings, origins in tables:
        written = definition.written
        if origins or settings.monitors or settings.contract or settings.profile is not None:
            continue
        if not (written and written.has("source")):
            continue
        if written.is_valid and not names_table(texts(), definition.name):
            hint = "Add one under monitors:, such as - {test: null, column: id}."
            problem = Problem(Code.NOTHING_TO_DO, f"the table {definition.name} has no monitors", hint)
            report(written.entry, problem, "monitors")
