"""Turn a project's YAML files into jobs, and find all the problems of all the files at once."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fieldhealth.alerts.channels import DEFAULT, Channel, Channels
from fieldhealth.core.errors import Code, ConfigError, Keys, Problem, StoreError, suggest
from fieldhealth.core.masking import Mask
from fieldhealth.core.models import Model
from fieldhealth.core.text import digest, quoted
from fieldhealth.project import document, links
from fieldhealth.project.discovered_tables import discovered_tables
from fieldhealth.project.discovery import Discovery, Lookup
from fieldhealth.project.document import Document
from fieldhealth.project.entries import Entry, build, build_monitor, salvage
from fieldhealth.project.generated import Generated, GeneratedTable
from fieldhealth.project.monitor_sets import Listed, MonitorSets
from fieldhealth.project.schema import DEFAULT_STORE, DiscoverSettings, IncludedFile, ProjectFile
from fieldhealth.project.substitutions import Substitutions
from fieldhealth.project.tables import BuiltTable, JobBuilder, Layer, TableDefinition
from fieldhealth.scanning import Job
from fieldhealth.sources import expand
from fieldhealth.sources.location import signature
from fieldhealth.store import ProjectKey, Store
from fieldhealth.store.discovered import Discovered

if TYPE_CHECKING:
    from fieldhealth.activity import Activity

M = TypeVar("M", bound=Model)
Files = Sequence[tuple[Document, IncludedFile]]  # The project file comes first.

_OWNERSHIP_KEYS = ("owner", "owners", "tags", "description", "runbook")
_NO_SOURCE = Problem(Code.MISSING_KEY, "source is missing", "Add source: ...")


class Loader:
    """`jobs` holds the valid monitors even if there are `problems`, so that they can be checked against the tables."""

    def __init__(
        self,
        path: Path,
        env: str | None,
        given_store: str | None = None,
        drafts: Mapping[Path, bytes] = {},
        lookup: Lookup | None = None,
        unsaved: Mapping[str, Discovered] = {},
    ) -> None:
        """`drafts` holds bytes to load in place of the files at these resolved paths. Only a `lookup` opens sources."""
        self.path, self.env, self.given_store = path, env, given_store
        self.substitutions = Substitutions(path.parent, env)
        self.jobs: dict[str, Job] = {}
        self.tables: dict[str, BuiltTable] = {}
        self.notes: list[str] = []
        self.view_places: dict[str, str] = {}
        self.channels = Channels()
        self._folder = path.absolute().parent
        self._unknown_sources: dict[tuple[Path, Keys], Problem] = {}
        self._generated_files: list[str] = []
        self._left_out: list[Problem] = []  # The problems of generated settings, which stop nothing.
        self.main = main = document.read(path.absolute(), str(path), data=drafts.get(path.resolve()))
        self.settings = self._settings(ProjectFile, main)
        self.name = self.settings.name and self._shown_name(self.settings.name, main.value["name"])
        self.store = Store(given_store or self._store_location(), folder=self._folder)
        self.store.project = ProjectKey.of(self.name, main.path, self.store.path)
        if not (self.store.path or self.name):
            hint = "Add one at the top, such as name: shop. It keeps the projects that share a store apart."
            main.report(Problem(Code.MISSING_KEY, "a project whose store is in PostgreSQL needs a name", hint))
        self.discovery = Discovery(self.store, lookup, unsaved)
        self._channels(main)
        files: list[tuple[Document, IncludedFile]] = [(main, self.settings)]
        unreadable: list[Problem] = []
        for included in self._included(main):
            try:
                file = document.read(included, os.path.relpath(included), data=drafts.get(included.resolve()))
                files.append((file, self._settings(IncludedFile, file)))
            except ConfigError as error:
                unreadable += error.problems
        self.files = [file for file, _ in files]
        self._discovers = any(settings.discover for _, settings in files)
        self._build_jobs(self._definitions(files))
        self.store.project = replace(self.store.project, tables=list(self.jobs))
        self.activity, self.views = self._activity(main)
        self._hide_ownership()
        if not (
            self.tables or self._discovers or unreadable or self.activity or any(file.problems for file in self.files)
        ):
            main.report(Problem(Code.NOTHING_TO_DO, "the project has no tables", "Add one under tables:."))
        problems = [*(problem for file in self.files for problem in file.problems), *unreadable]
        if not problems and self.discovery.is_complete:
            self._note_unused_channels()
        self.notes += [f"{problem.place}: left out: {problem.message}" for problem in self._left_out]
        self.notes += self.discovery.all_notes()
        self.notes = [self.substitutions.redact(note) for note in dict.fromkeys(self.notes)]
        self.problems = [problem.redacted(self.substitutions.redact) for problem in problems]

    def again(self, lookup: Lookup | None = None, drafts: Mapping[Path, bytes] = {}, keeping: bool = True) -> "Loader":
        """Load the same bytes again, apart from the `drafts`. With `keeping`, unsaved discoveries stay."""
        loaded = {file.path.resolve(): file.data for file in self.files}
        unsaved = self.discovery.changes if keeping and not lookup else {}
        return Loader(self.path, self.env, self.given_store, {**loaded, **drafts}, lookup, unsaved)

    def _store_location(self) -> str:
        if self.env and Path(self.settings.store) == Path(DEFAULT_STORE):
            return str(Path(DEFAULT_STORE).with_name(f"{self.env}.db"))
        return self.settings.store

    def fingerprint(self) -> dict[Path | str, tuple[int, ...]]:
        included = [name for pattern in self.settings.include for name in expand(pattern, self._folder)]
        signatures: dict[Path | str, tuple[int, ...]] = {}
        for name in (self.path.name, f"substitutions/{self.env}.yaml", *included, *self._generated_files):
            with suppress(OSError):
                signatures[self._folder / name] = signature(self._folder / name)
        if self.discovery.is_used:
            with suppress(StoreError), self.store.read() as tx:
                signatures[self.store.location] = tx.discovered.version()
        return signatures

    def _shown_name(self, name: str, written: Any) -> str:
        """A substituted value in the project's name is hidden, and a digest keeps different values apart."""
        shown = self.substitutions.mask(written).hide(name)
        return name if shown == name else f"{shown} ({digest(name)[:8]})"

    def _settings(self, model: type[M], file: Document) -> M:
        def missing(problem: Problem) -> None:
            # An unknown ${NAME} in a source or in a channel's address is an error only once that is needed.
            placed = replace(problem, place=file.place(problem.keys))
            match problem.keys:
                case ("tables" | "discover", _, "source", *_):
                    self._unknown_sources[file.path, problem.keys[:2]] = placed
                case ("dbt", "url"):  # Generated settings have no keys.
                    self._unknown_sources[file.path, ()] = placed
                case ("channels", channel, "url" | "webhook" | "headers", *_):
                    self.channels.unusable[str(channel)] = placed
                case _:
                    file.report(problem)

        value = self.substitutions.fill({} if file.value is None else file.value, missing)
        return salvage(model, Entry(value, file))

    def _channels(self, main: Document) -> None:
        for name, value in self.settings.channels.items():
            keys = ("channels", name)
            self.channels.places[name] = main.place(keys)
            if name == DEFAULT or not isinstance(value, dict):
                hint = 'Give it a name other than default, and write such as {url: "${SLACK_URL}", default: true}.'
                main.report(Problem(Code.VALUE, f"the channel {quoted(name)} is not one", hint), *keys)
            elif channel := build(Channel, Entry(value, main, keys)):
                self.channels.named[name] = channel

    def _hide_ownership(self) -> None:
        """Owners, tags, descriptions and runbooks are stored and sent, so they show ${NAME} in place of its value.

        One mask serves monitors and channels alike, so that the names that routing compares still agree.
        """
        if not (mask := self.substitutions.mask(list(_ownership_settings([file.value for file in self.files])))):
            return
        for name, job in self.jobs.items():
            self.jobs[name] = job.with_monitors([_with_hidden_ownership(monitor, mask) for monitor in job.monitors])
        self.channels.named = {name: _with_hidden_ownership(it, mask) for name, it in self.channels.named.items()}
        self.activity = self.activity and _with_hidden_ownership(self.activity, mask)

    def _note_unused_channels(self) -> None:
        senders: list[Any] = [monitor for job in self.jobs.values() for monitor in job.monitors]
        if self.activity:
            senders.append(self.activity)
        used = {name for sender in senders for name in self.channels.route(sender, "critical")}
        for name in self.channels.named:
            if name not in used:
                self.notes.append(f"no monitor alerts the channel {name}; give it default: true, or name it in notify")

    def _activity(self, main: Document) -> tuple["Activity | None", dict[str, str] | None]:
        """Return the activity settings, and the query of each view if the settings list views."""
        if self.settings.activity is None:
            return None, None
        from fieldhealth.activity import Activity, View

        activity = salvage(Activity, Entry(self.settings.activity, main, ("activity",)))
        views: dict[str, str] = {}
        for problem in self.channels.unknown(tuple(activity.notify)):
            main.report(problem, "activity")
        for index, value in enumerate(activity.views or ()):
            keys: Keys = ("activity", "views", index)
            self.view_places[str(value.get("name")).lower()] = main.place(keys)
            try:
                if view := build(View, Entry(value, main, keys)):
                    views[view.name] = view.query(self._folder, [*map(str.lower, self.tables), *views])
            except ConfigError as error:
                main.report(error.problems[0], *keys)
        return activity, None if activity.views is None else views

    def _included(self, main: Document) -> list[Path]:
        paths: dict[Path, Path] = {}
        for index, pattern in enumerate(self.settings.include):
            matches = (self._folder / name for name in expand(pattern, self._folder))
            files = list(filter(os.path.isfile, matches))
            if not files and glob.escape(pattern) == pattern:
                hint = "Give a file, or a glob such as checks/*.yaml, from the project file's folder."
                main.report(Problem(Code.NO_FILE, f"there is no file {pattern} to include", hint), "include", index)
            elif not files:
                self.notes.append(f"include: {pattern} matches no file")
            paths |= {path.resolve(): path for path in files}
        paths.pop(main.path.resolve(), None)
        return list(paths.values())

    def _add_generated(self, generated: Generated, definitions: dict[str, TableDefinition], sets: MonitorSets) -> None:
        """Its layers go below the one that the user wrote."""
        self.notes += generated.notes
        self._generated_files += map(str, generated.files)
        for table in generated.tables:
            definition = definitions.setdefault(table.name.lower(), TableDefinition(table.name))
            position = len(definition.layers) - bool(definition.written)
            definition.layers.insert(position, self._generated_layer(table, sets))

    def _dbt_tables(self) -> Generated:
        if self.settings.dbt:
            from fieldhealth.project.dbt.tables import dbt_tables

            try:
                return dbt_tables(self.settings.dbt, self._folder)
            except ConfigError as error:
                self.main.report(error.problems[0], "dbt")
        return Generated()

    def _definitions(self, files: Files) -> list[TableDefinition]:
        """Gather the layers of each table. Names are compared without regard to case."""
        sets = MonitorSets(
            (name, Entry(value, file, ("monitor_sets", name)))
            for file, settings in files
            for name, value in settings.monitor_sets.items()
        )
        written = self._written_tables(files, sets)
        definitions: dict[str, TableDefinition] = {}
        dbt = self._dbt_tables()
        for name, layer in discovered_tables(
            self._discover_layers(files, sets), self.discovery, self._folder, self._unknown_sources, dbt.tables
        ):
            definitions.setdefault(name.lower(), TableDefinition(name)).layers.append(layer)
        self._add_generated(dbt, definitions, sets)
        for name, layer in written.items():
            definition = definitions.setdefault(name.lower(), TableDefinition(name))
            definition.layers.append(layer)
            definition.written = layer
        if any(definition.layer_with("contract") for definition in definitions.values()):
            from fieldhealth.project.contracts.tables import contract_tables

            self._add_generated(contract_tables(definitions.values()), definitions, sets)

        entries = [Entry(it.defaults, file, ("defaults",)) for file, it in files if it.defaults is not None]
        defaults = list(map(Layer.of_defaults, entries))
        for definition in definitions.values():
            own_files = {self.main.path, *(layer.entry.file.path for layer in definition.layers)}
            definition.layers[:0] = [layer for layer in defaults if layer.entry.file.path in own_files]
        return [definitions[name] for name in dict.fromkeys([*map(str.lower, written), *definitions])]

    def _discover_layers(self, files: Files, sets: MonitorSets) -> Iterator[Layer]:
        for file, settings in files:
            for index, value in enumerate(settings.discover):
                layer = Layer.of(Entry(value, file, ("discover", index)), sets, DiscoverSettings)
                if getattr(layer.settings, "source", None):
                    yield layer
                elif layer.is_valid:
                    layer.entry.report(replace(_NO_SOURCE, hint="Add a pattern, as in source: lake/*."))

    def _written_tables(self, files: Files, sets: MonitorSets) -> dict[str, Layer]:
        tables: dict[str, tuple[str, Layer]] = {}
        for file, settings in files:
            for name, value in (settings.tables or {}).items():
                layer = Layer.of(Entry(value, file, ("tables", name)), sets)
                _, first = tables.setdefault(name.lower(), (name, layer))
                if first is not layer:
                    message = f"the table {name} is already at {first.entry.place()}"
                    layer.entry.report(Problem(Code.DUPLICATE, message, "Keep its monitors in one place."))
        return dict(tables.values())

    def _generated_layer(self, table: GeneratedTable, sets: MonitorSets) -> Layer:
        layer = Layer.of(Entry.generated(table.settings, table.place, self.main.path, self._left_out), sets)
        if "source" in table.settings:  # A database that cannot be read is reported once, where its URL is written.
            layer.entry.places["source"] = self.main.place(("dbt", "url"))
        entries = [Entry.generated(*monitor, self.main.path, self._left_out) for monitor in table.monitors]
        return replace(layer, monitors=[Listed(monitor, it) for it in entries if (monitor := build_monitor(it))])

    def _build_jobs(self, definitions: Sequence[TableDefinition]) -> None:
        builder = JobBuilder(self.substitutions, self.settings.timezone, self.discovery, self._unknown_sources)
        report: links.Reporter = self.discovery.report if self._discovers else Entry.report
        without_source = []
        for definition in definitions:
            self.tables[definition.name], job = builder.build(definition)
            last = definition.layers[-1].entry
            if job:
                self.jobs[definition.name] = job
            elif isinstance(last.value, dict) and (not last.value.get("source") or definition.layer_with("source")):
                without_source.append(definition)
        for definition in without_source:
            last = definition.layers[-1].entry
            if self._discovers and not last.is_generated:
                message = f"{quoted(definition.name)} has no source, and no table of that name is discovered"
                report(last, Problem(Code.NOT_FOUND, message, suggest(definition.name, self.jobs, "tables")))
            else:
                last.report(_NO_SOURCE, "source")
        builder.check_shared_settings(self.channels)
        self.jobs = links.with_dependencies(self.jobs, self.tables, report)
        links.report_unused(self.jobs, self.tables.values(), report)


def _ownership_settings(value: Any) -> Iterator[Any]:
    """The owners, tags, descriptions and runbooks anywhere in a file, as they are written."""
    if isinstance(value, dict):
        yield from (value[key] for key in _OWNERSHIP_KEYS if key in value and not isinstance(value[key], dict))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ownership_settings(item)


def _with_hidden_ownership(settings: M, mask: Mask) -> M:
    given = {key: getattr(settings, key) for key in _OWNERSHIP_KEYS if key in settings.model_fields_set}
    hidden = {
        key: tuple(map(mask.hide, it)) if isinstance(it, tuple) else it and mask.hide(it) for key, it in given.items()
    }
    return settings.model_copy(update=hidden)
