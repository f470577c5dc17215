"""Tell from a source's files whether it has changed."""

from pathlib import Path

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import digest
from fieldhealth.sources.buckets.answers import Answers, keeping_answers
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.database import connect, database_file, dialect_of
from fieldhealth.sources.formats import table_format_of
from fieldhealth.sources.location import Location, signature
from fieldhealth.sources.opening import open_iceberg
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import reading


def source_version(source: Source, folder: Path, read_from_ns: int, answers: Answers | None) -> str | None:
    """Return a digest that changes whenever the source does, or None if the source cannot show that.

    It is also None if a local file has changed since `read_from_ns`, as the rows that were read may then be older.
    Another machine's clock cannot show that. So for a bucket or a catalog, the digest comes from `answers`, by which
    the rows are read too.
    """
    try:
        files = _local_files(source, folder)
        if files is None:
            return None if answers is None or dialect_of(source, folder) else _as_answered(source, folder, answers)
        statuses = [(str(file), Path(str(file)).stat()) for file in files]
    except (OSError, ProblemError):  # Reading it will report the cause.
        return None
    if any(status.st_ctime_ns >= read_from_ns for _, status in statuses):
        return None
    return digest(sorted((name, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for name, it in statuses))


def _as_answered(source: Source, folder: Path, answers: Answers) -> str:
    with keeping_answers(answers), reading(source.title):
        if source.catalog is not None:
            return digest(open_iceberg(source, folder).metadata_location)
        location = source.location(folder)
        if table_format := table_format_of(location):
            return digest(table_format.version(location.path, source))
        found = location.contents()
        return digest([(str(file), signature(file)) for file in sorted(found.files + found.inside)])


def _local_files(source: Source, folder: Path) -> list[AnyPath] | None:
    if dialect := dialect_of(source, folder):
        if not dialect.database_class().is_file:
            return None
        file = database_file(source, folder)
        if file.exists() and connect(source, folder).reads_other_files():
            return None
        logs = [Path(f"{file}{ending}") for ending in (".wal", "-wal")]
        return [path for path in (file, *logs) if path.exists() and path.stat().st_size]
    if source.in_bucket or source.catalog is not None:
        return None
    location = source.location(folder)
    if table_format := table_format_of(location):
        if not table_format.log_folder:
            return None
        location = Location(table_format.log_folder, location.path)
    found = location.contents()
    return found.files + found.inside
