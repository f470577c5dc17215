"""The tables that the entries of `discover` stand for, and their names."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from fieldhealth.core.errors import Code, Problem, ProblemError
from fieldhealth.core.text import counted, digest, quoted, some_of
from fieldhealth.project.discovery import Discovery
from fieldhealth.project.generated import GeneratedTable
from fieldhealth.project.schema import DiscoverSettings
from fieldhealth.project.tables import Layer
from fieldhealth.scanning import as_data
from fieldhealth.sources import Source
from fieldhealth.sources.table_listing import FileTables, TablePath, matches, split_at_wildcard, table_pattern

MAX_TABLES = 20_000  # For one entry.


class _Rule:
    """An entry of `discover`. Entries with one `origin` look into the same database or folder."""

    def __init__(self, layer: Layer, project_folder: Path) -> None:
        assert isinstance(layer.settings, DiscoverSettings)
        self.layer, self.settings, folder = layer, layer.settings, layer.entry.file.path.parent
        self.tables = table_pattern(as_data(self.settings.source), folder)
        # The address is taken as it is written, so that a new password or host in ${NAME} changes nothing.
        written = layer.entry.written["source"]
        address = str(_address_in(written) if isinstance(written, dict) else written)
        if isinstance(self.tables, FileTables):
            address, _ = split_at_wildcard(address)
        self.origin = digest(os.path.relpath(folder, project_folder), address)
        self._database = _database_of(self.tables.source, folder)

    def excludes(self, path: TablePath) -> bool:
        names = [*self.tables.names(path), "/".join(path)] if self.settings.exclude else []
        return any(matches(name, pattern) for pattern in self.settings.exclude for name in names)

    def spellings(self, path: TablePath) -> list[tuple[str, str]]:
        """The database, with each way in which another source may name this table in it."""
        if isinstance(self.tables, FileTables):
            return []
        return [(self._database, ".".join(path[start:]).lower()) for start in range(len(path))]

    def layer_for(self, path: TablePath) -> Layer:
        return replace(self.layer, settings=self.settings.model_copy(update={"source": self.tables.source_of(path)}))


class _Location(NamedTuple):
    origin: str
    path: TablePath


def discovered_tables(
    layers: Iterable[Layer],
    discovery: Discovery,
    project_folder: Path,
    unknown_sources: Mapping[Any, Problem],
    of_dbt: Sequence[GeneratedTable],
) -> Iterator[tuple[str, Layer]]:
    """Yield each table's name with the layer that an entry gives it. A table that has vanished is still among them."""
    rules = [_Rule(layer, project_folder) for layer in layers]
    matched: dict[_Location, list[_Rule]] = {}
    names: dict[_Location, str] = {}
    vanished = []
    for rule in rules:
        kept = {
            it.path: name
            for name, it in discovery.kept.items()
            if it.origin == rule.origin and rule.tables.fits(it.path) and not rule.excludes(it.path)
        }
        entry = rule.layer.entry
        listed = _listed(rule, kept, discovery, unknown_sources.get((entry.file.path, entry.keys)))
        if listed is not None:
            _follow_new_spellings(rule, kept, listed)
            vanished += [name for path, name in kept.items() if path not in listed]
        for path in [*kept, *(path for path in listed or () if path not in kept)]:
            matched.setdefault(_Location(rule.origin, path), []).append(rule)
        names |= {_Location(rule.origin, path): name for path, name in kept.items()}

    known = names
    # While a ${NAME} has no value, two addresses cannot be compared, so no table gives up its name.
    taken = set() if unknown_sources else {table.name.lower() for table in of_dbt}
    # Under a name of dbt's, the monitors of another table would read dbt's table in its place.
    names = {at: name for at, name in known.items() if name.lower() not in taken}
    names = _names_in_dbt({at: it for at, it in matched.items() if at not in names}, of_dbt, project_folder) | names
    choices = {at: rule.tables.names(at.path) for at, (rule, *_) in matched.items() if at not in names}
    names |= _new_names(choices, [*names.values(), *(table.name for table in of_dbt)])
    if discovery.lookup and rules:
        _keep(discovery, names, [names[at] for at in matched if names[at] != known.get(at)], vanished)
    # The tables of one entry stay together, so that their database is opened once.
    for location in sorted(matched, key=lambda at: (rules.index(matched[at][0]), names[at])):
        for rule in matched[location]:
            yield names[location], rule.layer_for(location.path)


def _listed(
    rule: _Rule, kept: Mapping[TablePath, str], discovery: Discovery, unknown_source: Problem | None
) -> dict[TablePath, None] | None:
    """Return the tables that are there now, or None if the source was not asked or did not answer."""
    entry = rule.layer.entry
    if not discovery.lookup:
        discovery.is_complete &= bool(kept)
        return None
    try:
        if unknown_source:
            raise ProblemError(unknown_source)
        tables, others = rule.tables.find()
    except ProblemError as error:
        discovery.report(entry, error.problems[0], "source")
        return None
    pattern = quoted(rule.tables.pattern)
    if not (tables or kept):
        hint = "Give a pattern of tables such as shop.*, or of files and folders such as lake/*."
        discovery.report(entry, Problem(Code.NOT_FOUND, f"no table matches {pattern}", hint), "source")
    if left_out := ["/".join(path) for path in others if not rule.excludes(path) and path not in kept]:
        discovery.notes.append(f"{pattern} also matches {some_of(left_out)}, where there is no table; see exclude")
    tables = [path for path in tables if not rule.excludes(path)]
    if len(tables) > MAX_TABLES:
        message = f"{pattern} matches {len(tables):,} tables, and the limit is {MAX_TABLES:,}"
        discovery.report(entry, Problem(Code.LIMIT, message, "Narrow it, or use exclude."), "source")
        return None
    return dict.fromkeys(tables)


def _follow_new_spellings(rule: _Rule, kept: dict[TablePath, str], listed: Mapping[TablePath, None]) -> None:
    """Move a name to the table's new path, as when orders.csv has become orders.parquet."""
    gone = {rule.tables.identity(path): path for path in kept if path not in listed}
    for path in listed if gone else ():
        if path not in kept and (old := gone.pop(rule.tables.identity(path), None)):
            kept[path] = kept.pop(old)


def _address_in(source: dict[str, Any]) -> Any:
    catalog = source.get("catalog")
    if isinstance(catalog, dict):
        return [catalog.get(key) for key in ("name", "uri", "warehouse")]
    return catalog or source.get("url") or source.get("path")


def _database_of(source: Source, folder: Path) -> str:
    return source.url or os.path.normpath(folder / os.path.expanduser(source.path))


def _names_in_dbt(
    matched: Mapping[_Location, list[_Rule]], of_dbt: Sequence[GeneratedTable], folder: Path
) -> dict[_Location, str]:
    """Return dbt's name for each of these tables that dbt has too."""
    dbt_names, names = {}, {}
    for table in of_dbt:
        with suppress(ProblemError):  # The table's own layer reports a source that is not valid.
            source = Source(**table.settings["source"])
            dbt_names[_database_of(source, folder), str(source.table).lower()] = table.name
    for at, (rule, *_) in matched.items() if dbt_names else ():
        if spelling := next((it for it in rule.spellings(at.path) if it in dbt_names), None):
            names[at] = dbt_names.pop(spelling)
    return names


def _new_names(choices: Mapping[_Location, list[str]], known: Iterable[str]) -> dict[_Location, str]:
    """Give each table the first of its choices that no other has or could have. A known table keeps its name."""
    taken = {name.lower() for name in known}
    wanted = Counter(name for names in choices.values() for name in set(map(str.lower, names)))
    named = {}
    for location, names in choices.items():
        unique = (name for name in names if wanted[name.lower()] == 1)
        numbered = (f"{names[0]}_{number}" for number in count(2))
        candidates = (name for some in (unique, names, numbered) for name in some)
        named[location] = next(name for name in candidates if name.lower() not in taken)
        taken.add(named[location].lower())
    return named


def _keep(discovery: Discovery, names: Mapping[_Location, str], new: list[str], vanished: list[str]) -> None:
    for name in discovery.kept.keys() - names.values():
        discovery.update(name, origin=None, path=())
    for location, name in names.items():
        discovery.update(name, origin=location.origin, path=location.path)
    if new:
        discovery.notes.append(f"discovered {counted(len(new), 'new table')}: {some_of(new)}")
    if vanished:
        advice = "name it under exclude, or use fieldhealth forget"
        discovery.notes.append(f"vanished: {some_of(list(dict.fromkeys(vanished)))}; to let a table go, {advice}")
