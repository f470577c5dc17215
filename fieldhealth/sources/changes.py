"""Tell from a source's files whether it has changed."""

from pathlib import Path

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import digest
from fieldhealth.sources.buckets.answers import Answers, keeping_answers
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.database import connect, database_file, dialect_of
from fieldhealth.sources.formats import table_format_of
from fieldhealth.sources.location import Location, signature
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import reading


def source_version(source: Source, folder: Path, read_from_ns: int, answers: Answers | None) -> str | None:
    """Return a digest that changes whenever the source does, or None if the source cannot show that.

    It is also None if a file has changed since `read_from_ns`, as the rows that were read may then be older. A bucket's
    clock cannot show that, so its digest is that of the listing in `answers`, by which the rows are read.
    """
    try:
        if source.in_bucket:
            return None if answers is None else _bucket_version(source, folder, answers)
        files = _files(source, folder)
        statuses = [(str(file), Path(str(file)).stat()) for file in files or ()]
    except (OSError, ProblemError):  # Reading it will report the cause.
        return None
    if files is None or any(status.st_ctime_ns >= read_from_ns for _, status in statuses):
        return None
    return digest(sorted((name, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for name, it in statuses))


def _bucket_version(source: Source, folder: Path, answers: Answers) -> str:
    with keeping_answers(answers), reading(source.path):
        location = source.location(folder)
        if table_format := table_format_of(location):
            return digest(table_format.version(location.path))
        found = location.contents()
        return digest([(str(file), signature(file)) for file in sorted(found.files + found.inside)])


def _files(source: Source, folder: Path) -> list[AnyPath] | None:
    if dialect := dialect_of(source, folder):
        if not dialect.database_class().is_file:
            return None
        file = database_file(source, folder)
        if file.exists() and connect(source, folder).reads_other_files():
            return None
        logs = [Path(f"{file}{ending}") for ending in (".wal", "-wal")]
        return [path for path in (file, *logs) if path.exists() and path.stat().st_size]
    location = source.location(folder)
    if table_format := table_format_of(location):
        location = Location(table_format.log_folder, location.path)
    found = location.contents()
    return found.files + found.inside
