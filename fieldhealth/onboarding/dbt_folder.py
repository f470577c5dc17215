"""`fieldhealth init` on a dbt project's folder: write a project file that reads its manifest."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fieldhealth.checks import Options
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import counted
from fieldhealth.onboarding.project_text import URL_NAME
from fieldhealth.onboarding.writing import InitSummary, Request, command_for
from fieldhealth.project import Project, document
from fieldhealth.project.dbt.manifest import read_manifest

DBT_FILE = "dbt_project.yml"


class DbtSummary(InitSummary):
    def table_lines(self) -> Iterator[str]:
        monitors = counted(sum(table["monitors"] for table in self.tables), "monitor")
        yield f"Wrote {self.file}: {counted(len(self.tables), 'table')} and {monitors} from dbt's manifest."


def is_dbt_folder(data: str) -> bool:
    return os.path.isfile(Path(os.path.expanduser(data), DBT_FILE))


def init_dbt(request: Request) -> InitSummary:
    """The database is not opened."""
    file, root = request.file, Path(os.path.expanduser(request.data))
    Options(timezone=request.timezone, holidays=request.holidays)  # This raises on an unknown zone or country.
    if os.path.lexists(file):
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already", "Add dbt: to it, or name another file with -c.")
    if request.tables:
        raise ConfigError.of(Code.CONFLICT, "--table has no effect on a dbt project", "Add select: under dbt: instead.")
    settings = document.read(root / DBT_FILE, str(root / DBT_FILE)).value
    settings = settings if isinstance(settings, dict) else {}
    manifest = root / str(settings.get("target-path", "target")) / "manifest.json"
    read_manifest(manifest, str(manifest))  # No file is written for a manifest that is missing or cannot be read.
    database = _duckdb_file(root, str(settings.get("profile")))
    with file.open("x", encoding="utf-8") as written:
        written.write(_text(request, manifest, database))
    project = Project.load(file)
    tables = [{"table": name, "monitors": len(monitors)} for name, monitors in project.tables.items()]
    commands = [] if database else [f"export {URL_NAME}=...   # the database that dbt builds in"]
    return DbtSummary(str(file), tables, [*commands, command_for(file, "run")], project.notes)


def _text(request: Request, manifest: Path, database: Path | None) -> str:
    def relative(path: Path) -> str:
        return document.spelled(Path(os.path.relpath(path, request.file.absolute().parent)).as_posix())

    defaults = {"schedule": "daily"} | ({"holidays": request.holidays} if request.holidays else {})
    lines = [
        "# Written by fieldhealth init. Each of dbt's tables is a table here, and each of its tests a monitor.",
        *([f"timezone: {request.timezone}"] if request.timezone != "UTC" else []),
        f"defaults: {document.spelled(defaults)}",
        "dbt:",
        f"  manifest: {relative(manifest)}",
        f"  url: {relative(database)}" if database else f'  url: "${{{URL_NAME}}}"',
    ]
    return "\n".join(lines) + "\n"


def _duckdb_file(root: Path, profile: str) -> Path | None:
    """The file of the profile's default target, if that is DuckDB. Nothing else of a profile is used."""
    folders = [os.environ.get("DBT_PROFILES_DIR"), root, os.path.expanduser("~/.dbt")]
    files = (Path(folder, "profiles.yml") for folder in folders if folder)
    with suppress(StopIteration, ConfigError, KeyError, TypeError):
        settings = document.read(next(filter(os.path.isfile, files)), "profiles.yml").value[profile]
        target = settings["outputs"][settings["target"]]
        if target["type"] == "duckdb" and os.path.isfile(path := root / os.path.expanduser(str(target["path"]))):
            return path
    return None
