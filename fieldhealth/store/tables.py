"""Which project each stored table belongs to. Everything else in the store belongs to a table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted, to_json
from fieldhealth.store.connection import Connection


@dataclass(frozen=True)
class ProjectKey:
    """What the store knows a project by. `file` is the project file's path, relative to the store."""

    name: str
    file: str = ""
    tables: Sequence[str] = ()

    @classmethod
    def of(cls, name: str | None, file: Path, store: Path, tables: Sequence[str]) -> Self:
        return cls(name or file.name, Path(os.path.relpath(file, store.parent)).as_posix(), tables)

    @property
    def default_name(self) -> str:
        return PurePosixPath(self.file).name


def project_parameters(project: ProjectKey | None) -> dict[str, Any]:
    """The parameters of the two fragments below. With no project, they match every table."""
    return {
        "project": project and project.name,
        "default_name": project and project.default_name,
        "project_file": project and project.file,
        "project_tables": to_json(project.tables if project else []),
    }


# A project sees its own tables and those of scripts. When it is given a name, it keeps what it stored without one.
VISIBLE_TABLES = """(SELECT * FROM tables WHERE :project IS NULL OR project IS NULL OR project = :project
                     OR (project = :default_name AND project_file = :project_file))"""
# Files in different folders can have the same default name. Neither may retire the other's tables or send their alerts.
MANAGED_TABLES = f"""(SELECT * FROM {VISIBLE_TABLES} WHERE project IS NULL OR :project != :default_name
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

    def find(self, name: str) -> StoredTable:
        """The project's table of this name. A script has no project, so it shares the one table of that name."""
        query = f"SELECT * FROM {VISIBLE_TABLES} WHERE name = :name ORDER BY project IS NOT :project, project IS NULL"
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
            owner = {"project": self._project.name, "project_file": self._project.file or table.project_file}
            if owner != {"project": table.project, "project_file": table.project_file}:
                self._db.update("tables", table.id, owner)
        return table

    def rename(self, old: str, new: str) -> None:
        table, target = self.find(old), self.find(new)
        if table.id != NOT_STORED and target.id == NOT_STORED:
            self._db.update("tables", table.id, {"name": new, "ordinal": target.ordinal})

    def other_projects(self, name: str) -> list[str]:
        """The projects that have a table of this name, if this project has none."""
        if not self._project or self.find(name).id != NOT_STORED:
            return []
        return self._db.column("SELECT project FROM tables WHERE name = :name AND project NOT NULL", name=name)
