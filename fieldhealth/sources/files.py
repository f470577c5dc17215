"""Choose the reader for a source's files."""

from pathlib import Path

from fieldhealth.errors import Code, SourceError
from fieldhealth.sources.csv import read_csv
from fieldhealth.sources.parquet import read_parquet
from fieldhealth.sources.source import ENDINGS, Source
from fieldhealth.sources.table import Table, Wanted, reading, signature
from fieldhealth.text import count


def read_files(name: str, source: Source, folder: Path, wanted: Wanted) -> Table:
    with reading(source.path):
        files, others = source.files(folder)
        if not files:
            hint = f"Paths start at {folder.resolve()}; in a folder, files end in {', '.join(ENDINGS)}."
            raise SourceError.of(Code.NO_SOURCE, f"no data at {source.path}", hint)
        signatures = {file: signature(file) for file in files}
        formats = set(map(source.format_of, files))
        if formats == {"csv"}:
            table = read_csv(name, files, source.null_values, wanted)
        elif formats == {"parquet"}:
            table = read_parquet(name, files, sum(size for size, _ in signatures.values()), wanted)
        else:
            hint = "Name files of one kind, or write source: {path: ..., format: csv} (or parquet)."
            raise SourceError.of(Code.FORMAT, f"cannot tell whether {source.path} is Parquet or CSV", hint)
    table.path, table.signatures = source.path, signatures
    if others:
        table.notes.append(f"left out {count(len(others), 'file')} of another kind, such as {others[0].name}")
    return table
