"""Turn a project's YAML files into jobs, and find all the problems of all the files at once."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fieldhealth.activity import Activity, View
from fieldhealth.alerts.channels import DEFAULT, Channel, Channels
from fieldhealth.checks import TESTS, Monitor, Options, Profile, ProfileTest, link_profile_tests
from fieldhealth.checks.counting import Reference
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
Settings = dict[str, Any]

# Other keys are checked against these. Leaving one out would cause problems that the user's file does not have.
_INTERDEPENDENT = {"min", "max", "auto", "column", "columns", "tolerance", "name", "group_by", "schedule", "timestamp"}
_NAMING_KEYS = ("name", "column", "columns", "group_by", "groups", "key", "to")
_OWNERSHIP_KEYS = ("owner", "owners", "tags", "description", "runbook")
_NO_SOURCE = Source("?")


class Loader:
    """`jobs` holds the valid monitors even if there are `problems`, so that they can be checked against the tables."""

    def __init__(self, path: Path, env: str | None, drafts: Mapping[Path, bytes] = {}) -> None:
        """`drafts` holds bytes to load in place of the files at these resolved paths."""
        self.path, self.env = path, env
        self.substitutions = Substitutions(path.parent, env)
        self.jobs: dict[str, Job] = {}
        self.files: dict[str, Document] = {}  # For each table, the file that defines it.
        self.notes: list[str] = []
        self._table_places: dict[str, str] = {}
        self.view_places: dict[str, str] = {}
        self.channels = Channels()
        self._folder = path.absolute().parent
        self._unknown_sources: dict[tuple[Path, str | int], Problem] = {}
        main = document.read(path.absolute(), str(path), data=drafts.get(path.resolve()))
        self.settings = self._settings(ProjectFile, main)
        self.name = self.settings.name and self._shown_name(self.settings.name, main.value["name"])
        self._channels(main)
        self._tables(main, self.settings)
        problems = main.problems
        for included in self._included(main):
            try:
                file = document.read(included, os.path.relpath(included), data=drafts.get(included.resolve()))
                self._tables(file, self._settings(IncludedFile, file))
                problems += file.problems
            except ConfigError as error:
                problems += error.problems
        self.activity, self.views = self._activity(main)
        problems += self._link_tables()
        self._hide_ownership(main)
        if not (self._table_places or problems or self.activity):
            main.report(Problem(Code.NOTHING_TO_DO, "the project has no tables", "Add one under tables:."))
        if not problems:
            self._note_unused_channels()
        self.problems = [problem.redacted(self.substitutions.redact) for problem in problems]

    @property
    def store_path(self) -> Path:
        named = Path(os.path.expanduser(self.settings.store))
        if self.env and named == Path(DEFAULT_STORE):
            named = named.with_name(f"{self.env}.db")
        return self._folder / named

    def fingerprint(self) -> dict[Path, tuple[int, int]]:
        included = [name for pattern in self.settings.include for name in expand(pattern, self._folder)]
        signatures = {}
        for name in (self.path.name, f"substitutions/{self.env}.yaml", *included):
            with suppress(OSError):
                signatures[self._folder / name] = signature(self._folder / name)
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
                case ("tables", table, "source", *_):
                    self._unknown_sources[file.path, table] = placed
                case ("channels", channel, "url" | "webhook" | "headers", *_):
                    self.channels.unusable[str(channel)] = placed
                case _:
                    file.report(problem)

        value = self.substitutions.fill({} if file.value is None else file.value, missing)
        return _salvage(model, value, file, ())

    def _channels(self, main: Document) -> None:
        for name, value in self.settings.channels.items():
            keys = ("channels", name)
            self.channels.places[name] = main.place(keys)
            if name == DEFAULT or not isinstance(value, dict):
                hint = 'Give it a name other than default, and write such as {url: "${SLACK_URL}", default: true}.'
                main.report(Problem(Code.VALUE, f"the channel {quoted(name)} is not one", hint), *keys)
            elif channel := _build(Channel, value, main, keys):
                self.channels.named[name] = channel

    def _link_tables(self) -> list[Problem]:
        """Spell each dependency as its table is spelled, and add those that references imply."""
        names, problems = {name.lower(): name for name in self.files}, []
        for table, job in self.jobs.items():
            file = replace(self.files[table], problems=[])
            for index, name in enumerate(job.depends_on):
                if name.lower() not in names:
                    problem = Problem(Code.NOT_FOUND, f"no table {quoted(name)}", suggest(name, self.files, "tables"))
                    file.report(problem, "tables", table, "depends_on", index)
            problems += file.problems
            referenced = [monitor.to.partition(".")[0] for monitor in job.monitors if isinstance(monitor, Reference)]
            upstream = (names.get(name.lower(), table) for name in (*job.depends_on, *referenced))
            self.jobs[table] = replace(job, depends_on=[name for name in dict.fromkeys(upstream) if name != table])
        return problems

    def _hide_ownership(self, main: Document) -> None:
        """Owners, tags, descriptions and runbooks are stored and sent, so they show ${NAME} in place of its value.

        One mask serves monitors and channels alike, so that the names that routing compares still agree.
        """
        files = {file.path: file.value for file in (main, *self.files.values())}
        if not (mask := self.substitutions.mask(list(_ownership_settings(list(files.values()))))):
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

    def _activity(self, main: Document) -> tuple[Activity | None, dict[str, str] | None]:
        """Return the activity settings, and the query of each view if the settings list views."""
        if self.settings.activity is None:
            return None, None
        activity = _salvage(Activity, self.settings.activity, main, ("activity",))
        views: dict[str, str] = {}
        for problem in self.channels.unknown(tuple(activity.notify)):
            main.report(problem, "activity")
        for index, value in enumerate(activity.views or ()):
            keys: Keys = ("activity", "views", index)
            self.view_places[str(value.get("name")).lower()] = main.place(keys)
            try:
                if view := _build(View, value, main, keys):
                    views[view.name] = view.query(self._folder, [*self._table_places, *views])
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
                self.notes.append(self.substitutions.redact(f"include: {pattern} matches no file"))
            paths |= {path.resolve(): path for path in files}
        paths.pop(main.path.resolve(), None)
        return list(paths.values())

    def _tables(self, file: Document, settings: IncludedFile) -> None:
        for name, value in (settings.tables or {}).items():
            keys = ("tables", name)
            if name.lower() in self._table_places:
                message = f"the table {name} is already at {self._table_places[name.lower()]}"
                file.report(Problem(Code.DUPLICATE, message, "Keep its monitors in one place."), *keys)
            self._table_places.setdefault(name.lower(), file.place(keys))
            self.files[name] = file
            self._table(name, value, file)

    def _table(self, name: str, value: Any, file: Document) -> None:
        keys = ("tables", name)
        earlier_problems = len(file.problems)
        table = _salvage(TableSettings, value, file, keys, source=_NO_SOURCE)
        table_is_valid = len(file.problems) == earlier_problems
        if table_is_valid and not table.monitors and table.profile is None:
            hint = "Add one under monitors:, such as - {test: null, column: id}."
            file.report(Problem(Code.NOTHING_TO_DO, f"the table {name} has no monitors", hint), *keys, "monitors")

        written = _written_monitors(table, file, keys)
        mask = self.substitutions.mask(_naming_settings(file.value["tables"], name))
        monitors = link_profile_tests([self._with_defaults(monitor, table) for monitor in written.values()])
        monitors = [_with_hidden_name(monitor, mask) for monitor in monitors]
        by_keys = dict(zip(written, monitors, strict=True))

        monitor_keys = list(written)
        for problem in monitor_conflicts(monitors):
            if problem.code == Code.CONFLICT and not table_is_valid:
                continue  # It may only follow from the table's own problem.
            owner = monitor_keys[int(problem.keys[0])] if problem.keys else keys
            file.report(replace(problem, keys=problem.keys[1:]), *owner)
        if len(file.problems) == earlier_problems:
            self._check_options(table, [table, *monitors], file, keys)
            for owner, monitor in by_keys.items():
                self._check_options(written[owner], [monitor], file, owner)
        profile = by_keys.get((*keys, "profile"))
        if (
            isinstance(profile, Profile)
            and profile.has_windows
            and not (profile.timestamp or as_data(table.source).dated)
        ):
            file.report(profile.missing_timestamp(), *keys, "profile")

        if table.source is not _NO_SOURCE:
            data = self._unknown_sources.get((file.path, name)) or as_data(table.source)
            place = partial(_place, file, keys, {monitor.title: owner for owner, monitor in by_keys.items()})
            self.jobs[name] = Job(name, monitors, data, file.path.parent, place, mask=mask, depends_on=table.depends_on)

    def _with_defaults(self, monitor: Monitor, table: TableSettings) -> Monitor:
        monitor = monitor.with_defaults(table)
        return monitor.model_copy(update={"timezone": monitor.timezone or self.settings.timezone})

    def _check_options(self, options: Options, applied_to: list[Options], file: Document, keys: Keys) -> None:
        for problem in (*options.ineffective_settings(applied_to), *self.channels.unknown(tuple(options.notify))):
            file.report(problem, *keys)


def _written_monitors(table: TableSettings, file: Document, keys: Keys) -> dict[Keys, Monitor]:
    """The valid monitors without the table's defaults, by their keys in the file. The profile comes last."""
    monitors: dict[Keys, Monitor] = {}
    for index, value in enumerate(table.monitors or ()):
        if monitor := _monitor(value, file, (*keys, "monitors", index)):
            monitors[*keys, "monitors", index] = monitor
    if table.profile is None:
        return monitors
    if profile := _build(Profile, table.profile, file, (*keys, "profile")):
        return monitors | {(*keys, "profile"): profile}
    # The tests of a broken profile would only report that there is no profile.
    return {owner: monitor for owner, monitor in monitors.items() if not isinstance(monitor, ProfileTest)}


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


def _place(file: Document, table: Keys, monitors: dict[str, Keys], monitor: str, key: str) -> str:
    """The file and line of a monitor's setting, which is on the table if the monitor inherits it."""
    inherited = (*monitors[monitor], key) not in file.lines and (*table, key) in file.lines
    return file.place((*(table if inherited else monitors[monitor]), key))


def _monitor(value: Any, file: Document, keys: Keys) -> Monitor | None:
    if not isinstance(value, dict) or "test" not in value:
        hint = "Write one as {test: null, column: id}."
        file.report(Problem(Code.MISSING_KEY, "a monitor needs a test", hint), *keys)
        return None
    test = "null" if value["test"] is None else str(value["test"]).strip().lower()
    if test not in TESTS:
        problem = Problem(Code.UNKNOWN_TEST, f"unknown test {quoted(value['test'])}", suggest(test, TESTS, "tests"))
        file.report(problem, *keys, "test")
        return None
    monitor, rest = _try_to_build(TESTS[test], value | {"test": test}, file, keys)
    if monitor or rest.keys() == value.keys():
        return monitor
    # pydantic checks keys against each other only once each is valid, so try again without the invalid ones.
    second_try = replace(file, problems=[])
    monitor = _build(TESTS[test], rest, second_try, keys)
    if _INTERDEPENDENT & (value.keys() - rest.keys()):
        file.problems += [problem for problem in second_try.problems if problem.code == Code.PATTERN]
        return None
    file.problems += [problem for problem in second_try.problems if problem.code != Code.MISSING_KEY]
    return monitor


def _try_to_build(model: type[M], value: Settings, file: Document, keys: Keys) -> tuple[M | None, Settings]:
    """Return the model, or None once its problems are reported, and the settings without the invalid keys."""
    try:
        return model(**value), value
    except ConfigError as error:
        for problem in error.problems:
            file.report(problem, *keys)
        invalid = {problem.keys[0] for problem in error.problems if problem.keys}
        return None, {key: item for key, item in value.items() if key not in invalid}


def _build(model: type[M], value: Settings, file: Document, keys: Keys) -> M | None:
    built, _ = _try_to_build(model, value, file, keys)
    return built


def _salvage(model: type[M], value: Any, file: Document, keys: Keys, **fallbacks: Any) -> M:
    """Build the model, without its invalid keys if it has any, so that what is nested in it can still be checked."""
    if not isinstance(value, dict):
        hint = f"Its keys are: {', '.join(model.model_fields)}."
        file.report(Problem(Code.VALUE, f"{keys[-1] if keys else 'the file'} must be a mapping", hint), *keys)
        return model(**fallbacks)
    built, rest = _try_to_build(model, value, file, keys)
    return built or model(**fallbacks | rest)
