"""From YAML files to jobs, with every fault of every file found in one go."""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from fieldhealth.checks import TESTS, Monitor, Options
from fieldhealth.errors import Code, ConfigError, Keys, Problem, suggest
from fieldhealth.models import Model
from fieldhealth.project import document
from fieldhealth.project.document import Document
from fieldhealth.project.schema import IncludedFile, ProjectFile, TableSettings
from fieldhealth.project.substitutions import Substitutions
from fieldhealth.scanning import Job, as_data, clashes
from fieldhealth.sources import expand
from fieldhealth.text import quoted

M = TypeVar("M", bound=Model)


class Loader:
    def __init__(self, path: Path, env: str | None) -> None:
        self.substitutions = Substitutions(path.parent, env)
        self.jobs: dict[str, Job] = {}
        self.notes: list[str] = []
        self._places: dict[str, str] = {}
        self._unknown_sources: dict[tuple[Path, str | int], Problem] = {}
        main = document.read(path.absolute(), str(path))
        self.settings = self._file(ProjectFile, main)
        documents, problems = [main], list[Problem]()
        self._tables(main, self.settings)
        for included in self._included(main):
            try:
                documents.append(found := document.read(included, os.path.relpath(included)))
                self._tables(found, self._file(IncludedFile, found))
            except ConfigError as error:
                problems += error.problems
        if not (self._places or problems or any(found.problems for found in documents)):
            main.report(Problem(Code.NOTHING_TO_DO, "the project has no tables", "Add one under tables:."))
        for found in documents:
            problems += sorted(dict.fromkeys(found.problems), key=lambda problem: int(problem.place.rpartition(":")[2]))
        if problems:
            raise ConfigError(*(problem.redacted(self.substitutions.redact) for problem in problems))

    def _file(self, model: type[M], found: Document) -> M:
        def missing(problem: Problem) -> None:
            if problem.keys[:1] == ("tables",) and problem.keys[2:3] == ("source",):
                # Only an error once that table is needed.
                self._unknown_sources[found.path, problem.keys[1]] = replace(problem, place=found.place(problem.keys))
            else:
                found.report(problem)

        value = self.substitutions.fill({} if found.value is None else found.value, missing)
        return _salvage(model, value, found, (), {})

    def _included(self, main: Document) -> list[Path]:
        paths: dict[Path, Path] = {}
        for index, pattern in enumerate(self.settings.include):
            folder = main.path.parent
            names = expand(pattern, folder)
            if not names and glob.escape(pattern) == pattern:
                hint = "Paths start at the project file's folder."
                main.report(Problem(Code.NO_FILE, f"there is no file {pattern} to include", hint), "include", index)
            elif not names:
                self.notes.append(f"include: {pattern} matches no file")
            paths |= {(folder / name).resolve(): folder / name for name in names}
        paths.pop(main.path.resolve(), None)
        return list(paths.values())

    def _tables(self, found: Document, file: IncludedFile) -> None:
        for name, value in (file.tables or {}).items():
            keys = ("tables", name)
            if name.lower() in self._places:
                message = f"the table {name} is already at {self._places[name.lower()]}"
                found.report(Problem(Code.DUPLICATE, message, "Keep its monitors in one place."), *keys)
            self._places.setdefault(name.lower(), found.place(keys))
            self.jobs[name] = self._table(name, value, found)

    def _table(self, name: str, value: Any, found: Document) -> Job:
        keys, sound = ("tables", name), len(found.problems)
        table = _salvage(TableSettings, value, found, keys, {"source": "?"})
        if not table.monitors and len(found.problems) == sound:
            hint = "Add one under monitors:, such as - {test: null, column: id}."
            found.report(Problem(Code.NOTHING_TO_DO, f"the table {name} has no monitors", hint), *keys, "monitors")
        defaults_sound = len(found.problems) == sound
        defaults = table.model_copy(update={"timezone": table.timezone or self.settings.timezone})
        own = {
            index: monitor
            for index, item in enumerate(table.monitors or ())
            if (monitor := _monitor(item, found, (*keys, "monitors", index)))
        }
        monitors, positions = [monitor.under(defaults) for monitor in own.values()], list(own)
        for problem in clashes(monitors):
            if defaults_sound or problem.code != Code.CONFLICT:  # Else it may only follow from the first fault.
                at = (positions[int(problem.keys[0])], *problem.keys[1:]) if problem.keys else ()
                found.report(replace(problem, keys=at), *keys, "monitors")
        if len(found.problems) == sound:
            heirs: list[tuple[Options, list[Options], Keys]] = [(table, [table, *monitors], keys)]
            heirs += [
                (own[at], [monitor], (*keys, "monitors", at)) for at, monitor in zip(positions, monitors, strict=True)
            ]
            for options, users, at_keys in heirs:
                for problem in options.idle(users):
                    found.report(problem, *at_keys)
        places = {
            monitor.title: found.place((*keys, "monitors", at)) for at, monitor in zip(positions, monitors, strict=True)
        }
        data = self._unknown_sources.get((found.path, name)) or as_data(table.source)
        return Job(name, monitors, data, found.path.parent, places | {"": found.place((*keys, "source"))})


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
    return _build(TESTS[test], value | {"test": test}, found, keys)[0]


def _build(model: type[M], value: dict[str, Any], found: Document, keys: Keys) -> tuple[M | None, set[str | int]]:
    """The model, or None and the keys at fault."""
    try:
        return model(**value), set()
    except ConfigError as error:
        for problem in error.problems:
            found.report(problem, *keys)
        return None, {problem.keys[0] for problem in error.problems if problem.keys}


def _salvage(model: type[M], value: Any, found: Document, keys: Keys, stand_ins: dict[str, Any]) -> M:
    """The model, without the keys at fault if there are any, so that what is inside it can be checked too."""
    if not isinstance(value, dict):
        hint = f"Its keys are: {', '.join(model.model_fields)}."
        found.report(Problem(Code.VALUE, f"{keys[-1] if keys else 'the file'} must be a mapping", hint), *keys)
        return model(**stand_ins)
    built, faulty = _build(model, value, found, keys)
    return built or model(**stand_ins | {key: item for key, item in value.items() if key not in faulty})
