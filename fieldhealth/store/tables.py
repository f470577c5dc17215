"""Which project each stored table belongs to. Everything else in the store belongs to a table."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.store.connection import Connection


@value_class
class ProjectKey:
    """What the store knows a project by.

    `file` is the project file's path, relative to the store. It is empty for a server, and None for a script.
    """

    name: str
    file: str | None = None
    default_name: str = ""
    tables: Sequence[str] = ()

    @classmethod
    def of(cls, name: str | None, file: Path, store: Path | None) -> Self:
        if not store:
            return cls(name or file.name, "", file.name)
        # On Windows, no relative path leads to another drive or to a network share.
        relative = Path(os.path.relpath(file, store.parent)) if file.drive.lower() == store.drive.lower() else file
        return cls(name or file.name, relative.as_posix(), file.name)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The parameters of the SQL fragments below."""
        return {
            "project": self.name,
            "default_name": self.default_name,
            "project_file": self.file or "",
            "project_tables": list(self.tables) if self.name == self.default_name else [],
        }


ALL_PROJECTS = dict.fromkeys(ProjectKey("").parameters)  # With these parameters, every table is visible.

# A server knows no project's folder. Tables that were copied to it are the project's if only one file had its name.
_OWN_FILE = """coalesce(nullif(:project_file, ''), (
    SELECT iif(min(project_file) = max(project_file), min(project_file), NULL) FROM tables AS copied
    WHERE project = :default_name AND project_file != ''))"""
# A project that is given a name keeps the tables that it stored without one, unless the name already has such a table.
_UNNAMED = f"(project = :default_name AND project != :project AND project_file = {_OWN_FILE})"
_SUPERSEDED = "EXISTS (SELECT 1 FROM tables AS named WHERE named.name = tables.name AND named.project = :project)"
# A project sees its own tables and those of scripts.
VISIBLE_TABLES = f"""(SELECT * FROM tables WHERE :project IS NULL OR project IS NULL OR project = :project
                      OR ({_UNNAMED} AND NOT {_SUPERSEDED}))"""
# Files in different folders can have the same default name. Neither may retire the other's tables or send their alerts.
MANAGED_TABLES = f"""(SELECT * FROM {VISIBLE_TABLES} AS t WHERE project IS NULL OR :project != :default_name
                      OR project_file = :project_file OR name IN :project_tables)"""


class StoredTable(NamedTuple):
    id: int
    name: str
    project: str | None
    project_file: str | None
    ordinal: int


NOT_STORED = -1  # The id that a reader gets for a table that the store does not have. It matches no row.


class TableRepository:
    def __init__(self, db: Connection, project: ProjectKey | None) -> None:
        self._db, self._project = db, project
        self._is_named = bool(project and project.name != project.default_name)

    def find(self, name: str) -> StoredTable:
        """The project's table of this name. A script has no project, so it shares the one table of that name."""
        query = f"""SELECT * FROM {VISIBLE_TABLES} AS t WHERE name = :name
                    ORDER BY coalesce(project, '') != coalesce(:project, ''), project IS NULL, ordinal"""
        found = [StoredTable(**row) for row in self._db.rows(query, name=name)]
        if len(found) > 1 and not self._project:
            projects = " and ".join(quoted(table.project) for table in found)
            message = f"the projects {projects} each have a table {quoted(name)} in this store"
            raise ConfigError.of(Code.CONFLICT, message, "Say which is meant, with -c FILE or project=NAME.")
        if found:
            return found[0]
        ordinal = self._db.value("SELECT coalesce(max(ordinal) + 1, 0) FROM tables WHERE name = :name", name=name)
        return StoredTable(NOT_STORED, name, None, None, ordinal)

    def register(self, name: str) -> StoredTable:
        """Find or add the table, and note that this project now writes to it."""
        table = self.find(name)
        if table.id == NOT_STORED:
            table = table._replace(id=self._db.insert("tables", {"name": name, "ordinal": table.ordinal}))
        if self._project:
            file = table.project_file if self._project.file is None else self._project.file
            owner = {"project": self._project.name, "project_file": file}
            if owner != {"project": table.project, "project_file": table.project_file}:
                self._db.update("tables", table.id, owner)
        return table

    def take_over_unnamed(self) -> None:
        """Give the project's name to what it stored without one, so that its file can be renamed afterwards."""
        if self._is_named:
            self._db.execute(f"UPDATE tables SET project = :project WHERE {_UNNAMED} AND NOT {_SUPERSEDED}")

    def superseded(self) -> list[StoredTable]:
        """The tables that the project stored without a name, and that it no longer uses."""
        query = f"SELECT * FROM tables WHERE {_UNNAMED} AND {_SUPERSEDED} ORDER BY id"
        return [StoredTable(**row) for row in self._db.rows(query)] if self._is_named else []

    def other_projects(self, name: str) -> list[str]:
        """The projects that have a table of this name, if this project has none."""
        if not self._project or self.find(name).id != NOT_STORED:
            return []
        query = "SELECT project FROM tables WHERE name = :name AND project IS NOT NULL ORDER BY ordinal"
        return self._db.column(query, name=name)
