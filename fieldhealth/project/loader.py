"""From YAML files to jobs, with every fault of every file found in one go."""

import glob
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fieldhealth.activity import Activity, View
from fieldhealth.alerts.channels import DEFAULT, Channel, Channels
from fieldhealth.checks import TESTS, Monitor, Options, Profile, ProfileTest, link_profile_tests
from fieldhealth.core.errors import Code, ConfigError, Keys, Problem, suggest
from fieldhealth.core.masking import Mask
from fieldhealth.core.models import Model
from fieldhealth.core.text import digest, quoted
from fieldhealth.project import document
from fieldhealth.project.document import Document
from fieldhealth.project.schema import DEFAULT_STORE, IncludedFile, ProjectFile, TableSettings
from fieldhealth.project.substitutions import Substitutions
from fieldhealth.scanning import Job, as_data, monitor_conflicts
from fieldhealth.sources import Source, expand
from fieldhealth.sources.location import signature

M = TypeVar("M", bound=Model)

# Without one of these, the rest of a monitor would show faults that only follow from its absence.
_TIED = {"min", "max", "auto", "column", "columns", "tolerance", "name", "group_by", "schedule", "timestamp"}
_NAMING_KEYS = ("name", "column", "columns", "group_by", "groups", "key", "to")
_NO_SOURCE = Source("?")


class Loader:
    """`jobs` has what is sound even if there are `problems`, so that it can be checked against the tables."""

    def __init__(self, path: Path, env: str | None, drafts: Mapping[Path, bytes] = {}) -> None:
        """`drafts` stand in for the files at those real paths."""
        self.path, self.env, self.substitutions = path, env, Substitutions(path.parent, env)
        self.jobs: dict[str, Job] = {}
        self.files: dict[str, Document] = {}  # By table.
        self.notes: list[str] = []
        self._places: dict[str, str] = {}
        self.view_places: dict[str, str] = {}
        self.channels, self._folder = Channels(), path.absolute().parent
        self._unknown_sources: dict[tuple[Path, str | int], Problem] = {}
        main = document.read(path.absolute(), str(path), data=drafts.get(path.resolve()))
        self.settings = self._file(ProjectFile, main)
        self._channels(main)
        self._tables(main, self.settings)
        problems = main.problems
        for included in self._included(main):
            try:
                found = document.read(included, os.path.relpath(included), data=drafts.get(included.resolve()))
                self._tables(found, self._file(IncludedFile, found))
                problems += found.problems
            except ConfigError as error:
                problems += error.problems
        self.activity, self.views = self._activity(main)
        if not (self._places or problems or self.activity):
            main.report(Problem(Code.NOTHING_TO_DO, "the project has no tables", "Add one under tables:."))
        heard = {
            name for job in self.jobs.values() for it in job.monitors for name in self.channels.route(it, "critical")
        }
        if self.activity:
            heard.update(self.channels.route(self.activity, "critical"))
        idle = (name for name in self.channels.named if name not in heard and not problems)
        self.notes += (
            f"no monitor alerts the channel {name}; give it default: true, or name it in notify" for name in idle
        )
        self.problems = [problem.redacted(self.substitutions.redact) for problem in problems]

    @property
    def name(self) -> str | None:
        """A substituted value in it is hidden. A digest then still tells different values apart."""
        name = self.settings.name
        shown = name and self.substitutions.redact(name)
        return name if shown == name else f"{shown} ({digest(name)[:8]})"

    @property
    def store_path(self) -> Path:
        named = Path(os.path.expanduser(self.settings.store))
        if self.env and named == Path(DEFAULT_STORE):
            named = named.with_name(f"{self.env}.db")
        return self._folder / named

    def fingerprint(self) -> dict[Path, tuple[int, int]]:
        found, names = {}, (name for pattern in self.settings.include for name in expand(pattern, self._folder))
        for name in (self.path.name, f"substitutions/{self.env}.yaml", *names):
            with suppress(OSError):
                found[self._folder / name] = signature(self._folder / name)
        return found

    def _file(self, model: type[M], found: Document) -> M:
        def missing(problem: Problem) -> None:
            if problem.keys[:1] == ("tables",) and problem.keys[2:3] == ("source",):
                # Only an error once that table is needed.
                self._unknown_sources[found.path, problem.keys[1]] = replace(problem, place=found.place(problem.keys))
            elif problem.keys[:1] == ("channels",) and problem.keys[2:3] in (("url",), ("webhook",), ("headers",)):
                self.channels.unusable[str(problem.keys[1])] = replace(problem, place=found.place(problem.keys))
            else:
                found.report(problem)

        value = self.substitutions.fill({} if found.value is None else found.value, missing)
        return _salvage(model, value, found, (), {})

    def _channels(self, main: Document) -> None:
        for name, value in self.settings.channels.items():
            keys = ("channels", name)
            self.channels.places[name] = main.place(keys)
            if name == DEFAULT or not isinstance(value, dict):
                hint = 'Give it a name other than default, and write such as {url: "${SLACK_URL}", default: true}.'
                main.report(Problem(Code.VALUE, f"the channel {quoted(name)} is not one", hint), *keys)
            elif channel := _build(Channel, value, main, keys)[0]:
                self.channels.named[name] = channel

    def _activity(self, main: Document) -> tuple[Activity | None, dict[str, str] | None]:
        """With the queries of the views that it lists."""
        if self.settings.activity is None:
            return None, None
        found, views = _salvage(Activity, self.settings.activity, main, ("activity",), {}), dict[str, str]()
        for problem in self.channels.unknown(tuple(found.notify)):
            main.report(problem, "activity")
        for index, value in enumerate(found.views or ()):
            keys: Keys = ("activity", "views", index)
            self.view_places[str(value.get("name")).lower()] = main.place(keys)
            try:
                if view := _build(View, value, main, keys)[0]:
                    views[view.name] = view.query(self._folder, [*self._places, *views])
            except ConfigError as error:
                main.report(error.problems[0], *keys)
        return found, None if found.views is None else views

    def _included(self, main: Document) -> list[Path]:
        paths: dict[Path, Path] = {}
        for index, pattern in enumerate(self.settings.include):
            files = list(
                filter(os.path.isfile, (main.path.parent / name for name in expand(pattern, main.path.parent)))
            )
            if not files and glob.escape(pattern) == pattern:
                hint = "Give a file, or a glob such as checks/*.yaml, from the project file's folder."
                main.report(Problem(Code.NO_FILE, f"there is no file {pattern} to include", hint), "include", index)
            elif not files:
                self.notes.append(self.substitutions.redact(f"include: {pattern} matches no file"))
            paths |= {file.resolve(): file for file in files}
        paths.pop(main.path.resolve(), None)
        return list(paths.values())

    def _tables(self, found: Document, file: IncludedFile) -> None:
        for name, value in (file.tables or {}).items():
            keys = ("tables", name)
            if name.lower() in self._places:
                message = f"the table {name} is already at {self._places[name.lower()]}"
                found.report(Problem(Code.DUPLICATE, message, "Keep its monitors in one place."), *keys)
            self._places.setdefault(name.lower(), found.place(keys))
            self.files[name] = found
            self._table(name, value, found)

    def _table(self, name: str, value: Any, found: Document) -> None:
        keys, before = ("tables", name), len(found.problems)
        table = _salvage(TableSettings, value, found, keys, {"source": _NO_SOURCE})
        sound = len(found.problems) == before
        if sound and not table.monitors and table.profile is None:
            hint = "Add one under monitors:, such as - {test: null, column: id}."
            found.report(Problem(Code.NOTHING_TO_DO, f"the table {name} has no monitors", hint), *keys, "monitors")
        paths: list[Keys] = [(*keys, "monitors", index) for index in range(len(table.monitors or ()))]
        own = {
            at: each
            for at, item in zip(paths, table.monitors or (), strict=True)
            if (each := _monitor(item, found, at))
        }
        if table.profile is not None and (profile := _build(Profile, table.profile, found, (*keys, "profile"))[0]):
            own[*keys, "profile"] = profile
        elif table.profile is not None:  # Its tests would only show faults that follow from that.
            own = {at: each for at, each in own.items() if not isinstance(each, ProfileTest)}
        paths, monitors = list(own), link_profile_tests([self._complete(monitor, table) for monitor in own.values()])
        mask = self.substitutions.mask(_naming_settings(found.value["tables"], name))
        monitors = [_with_hidden_name(monitor, mask) for monitor in monitors]
        for problem in monitor_conflicts(monitors):
            if sound or problem.code != Code.CONFLICT:  # Else it may only follow from the first fault.
                found.report(
                    replace(problem, keys=problem.keys[1:]), *(paths[int(problem.keys[0])] if problem.keys else keys)
                )
        if len(found.problems) == before:
            heirs: list[tuple[Keys, Options, list[Options]]] = [(keys, table, [table, *monitors])]
            heirs += [(at, own[at], [monitor]) for at, monitor in zip(paths, monitors, strict=True)]
            for at, options, users in heirs:
                for problem in (*options.idle(users), *self.channels.unknown(tuple(options.notify))):
                    found.report(problem, *at)
        by_name = {monitor.title: at for at, monitor in zip(paths, monitors, strict=True)}
        for monitor in (it for it in monitors if isinstance(it, Profile) and it.dates and not it.timestamp):
            if not as_data(table.source).dated:
                found.report(monitor.undated(), *keys, "profile")
        if table.source is not _NO_SOURCE:
            data = self._unknown_sources.get((found.path, name)) or as_data(table.source)
            place = partial(_place, found, keys, by_name)
            self.jobs[name] = Job(name, monitors, data, found.path.parent, place, mask=mask)

    def _complete(self, monitor: Monitor, table: TableSettings) -> Monitor:
        monitor = monitor.under(table)
        return monitor.model_copy(update={"timezone": monitor.timezone or self.settings.timezone})


def _naming_settings(tables: Any, name: str) -> list[Any]:
    """The settings of a table and its monitors that appear in results, as they are written in the file."""
    table = tables.get(name) if isinstance(tables, dict) else None
    if not isinstance(table, dict):
        return []
    monitors = table["monitors"] if isinstance(table.get("monitors"), list) else []
    return [owner.get(key) for owner in (table, *monitors) if isinstance(owner, dict) for key in _NAMING_KEYS]


def _with_hidden_name(monitor: Monitor, mask: Mask) -> Monitor:
    shown = mask.hide(monitor.title)
    return monitor if shown == monitor.title else monitor.model_copy(update={"name": shown})


def _place(found: Document, table: Keys, monitors: dict[str, Keys], monitor: str, key: str) -> str:
    inherited = (*monitors[monitor], key) not in found.lines and (*table, key) in found.lines
    return found.place((*(table if inherited else monitors[monitor]), key))


def _monitor(value: Any, found: Document, keys: Keys) -> Monitor | None:
    if not isinstance(value, dict) or "test" not in value:
        found.report(
            Problem(Code.MISSING_KEY, "a monitor needs a test", "Write one as {test: null, column: id}."), *keys
        )
        return None
    test = "null" if value["test"] is None else str(value["test"]).strip().lower()
    if test not in TESTS:
        problem = Problem(Code.UNKNOWN_TEST, f"unknown test {quoted(value['test'])}", suggest(test, TESTS, "tests"))
        found.report(problem, *keys, "test")
        return None
    monitor, rest = _build(TESTS[test], value | {"test": test}, found, keys)
    if monitor or rest.keys() == value.keys():
        return monitor
    # pydantic checks keys against each other only once each is sound, so try again without those at fault.
    tied, aside = _TIED & (value.keys() - rest.keys()), replace(found, problems=[])
    monitor, _ = _build(TESTS[test], rest, aside, keys)
    found.problems += [
        each for each in aside.problems if each.code == Code.PATTERN or not (tied or each.code == Code.MISSING_KEY)
    ]
    return None if tied else monitor


def _build(model: type[M], value: dict[str, Any], found: Document, keys: Keys) -> tuple[M | None, dict[str, Any]]:
    """The model if it is sound, and the settings without the keys at fault."""
    try:
        return model(**value), value
    except ConfigError as error:
        for problem in error.problems:
            found.report(problem, *keys)
        faulty = {problem.keys[0] for problem in error.problems if problem.keys}
        return None, {key: item for key, item in value.items() if key not in faulty}


def _salvage(model: type[M], value: Any, found: Document, keys: Keys, stand_ins: dict[str, Any]) -> M:
    """The model, without the keys at fault if there are any, so that what is inside it can be checked too."""
    if not isinstance(value, dict):
        hint = f"Its keys are: {', '.join(model.model_fields)}."
        found.report(Problem(Code.VALUE, f"{keys[-1] if keys else 'the file'} must be a mapping", hint), *keys)
        return model(**stand_ins)
    built, rest = _build(model, value, found, keys)
    return built or model(**stand_ins | rest)
