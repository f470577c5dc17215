"""Read the new records of a log: JSON Lines that grow or are rotated, Parquet files, or a Delta table.

The store recognises a record that it already has, so in doubt a file is read from its start.

The checkpoint has an entry for each file. Its "file" is the file's signature. That of a text file also has the "offset"
and the number of "lines" that were read, and "edges", a hash by which the file is recognised after it has grown.
"""

import glob
import gzip
import hashlib
import json
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

import polars as pl

from fieldhealth.activity.records import UnfitRecord, add_event, add_job_run
from fieldhealth.activity.streams import Stream
from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources import ReadRequest, Source, expand, read_files
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.delta.log import LOG, open_log
from fieldhealth.sources.location import Location, hidden, signature
from fieldhealth.store.activity import LogBatch

LONGEST_LINE = 64_000_000
EDGE_BYTES = 1_024


def read(stream: Stream, checkpoint: dict[str, Any], project_folder: Path) -> Iterator[LogBatch]:
    location = stream.source.location(project_folder) if stream.source else Location(stream.path, project_folder)
    folder = location.base
    if not (signatures := _signatures(location.pattern, folder)):
        hint = "Check the path; it starts at the project file's folder."
        raise SourceError.of(Code.NO_SOURCE, f"no file matches {stream.path}", hint)
    remaining = {name: entry for name, entry in checkpoint.items() if name in signatures}
    reader = _RecordReader(remaining, add_event if stream.kind == "events" else add_job_run)
    for name, entry in checkpoint.items():
        if name not in signatures and entry.get("offset"):
            yield from reader.read_rotated(folder / name, entry)
    for name, current in signatures.items():
        entry = checkpoint.get(name, {})
        if entry.get("file") == current:
            continue
        if (folder / name).is_dir() or name.lower().endswith((".parquet", ".pq", ".csv")):
            source = stream.source.moved(Source(str(folder / name))) if stream.source else Source(name)
            yield from reader.read_table(name, current, source, project_folder)
        else:
            yield from reader.read_text(name, current, folder / name, entry)
    yield reader.batch
    if reader.first_error:
        hint = "Each line must be one JSON object, in UTF-8. Correct or delete it; the other lines were collected."
        raise SourceError.of(Code.UNREADABLE, reader.first_error, hint)


def _signatures(pattern: str, folder: AnyPath) -> dict[str, list[int]]:
    """Return the log's files and Delta tables, each with numbers that change whenever it does."""
    found: dict[str, list[int]] = {}
    for name in expand(pattern, folder):
        path = folder / name
        if path.is_dir() and (path / LOG).is_dir():
            log = open_log(name, path)
            found[name] = [log.versions[-1], *(log.signature(log.versions[-1]) or ())] if log.versions else []
            continue
        inside = expand("**", path) if path.is_dir() else [""]
        for relative in inside:
            if not any(map(hidden, Path(relative).parts)) and (path / relative).is_file():
                found[Path(name, relative).as_posix()] = list(signature(path / relative))
    return found


class _RecordReader:
    """Its methods add records to `batch`, and yield each batch that is full."""

    def __init__(self, checkpoint: dict[str, Any], add: Callable[[LogBatch, dict[str, Any]], None]) -> None:
        self.batch = LogBatch(checkpoint)
        self.first_error = ""
        self._add = add
        self._records_in_batch = 0

    def read_table(self, name: str, current: list[int], source: Source, folder: Path) -> Iterator[LogBatch]:
        table = read_files(name, source, folder, ReadRequest(None))
        named = [pl.col(f"c{position}").alias(column) for position, column in enumerate(table.names)]
        with table.reading():
            rows = table.frame.lazy().select(named).collect()
        all_valid = True
        for start in range(0, len(rows), tuning.events_per_batch):
            lines = rows.slice(start, tuning.events_per_batch).write_ndjson().split("\n")[:-1]
            for number, line in enumerate(lines, start + 1):
                all_valid &= self._add_line(line, f"row {number:,} of {name}")
            yield from self._full_batch()
        if all_valid:
            self.batch.checkpoint[name] = {"file": current}

    def read_text(self, name: str, current: list[int], path: AnyPath, entry: dict[str, Any]) -> Iterator[LogBatch]:
        """The checkpoint stops before the first invalid line, so that this line is read again until it is corrected."""
        offset, lines_read = entry.get("offset", 0), entry.get("lines", 0)
        with _open(path) as file:
            if offset and _hash_edges(file, offset) != entry["edges"]:
                self.batch.notes.append(f"{name} was rotated or rewritten")
                yield from self.read_rotated(path, entry)
                offset = lines_read = 0
            file.seek(offset)
            number, all_valid = lines_read, True
            while line := file.readline(LONGEST_LINE):
                number += 1
                unfinished = not line.endswith(b"\n") and len(line) < LONGEST_LINE
                all_valid &= self._add_line(line, f"line {number:,} of {name}", unfinished)
                if all_valid and not unfinished:
                    offset += len(line)
                    lines_read = number
                yield from self._full_batch()
            edges = _hash_edges(file, offset)
        if not all_valid:
            current = [-1, current[1]]  # No file has this size, so it will count as changed.
        self.batch.checkpoint[name] = {"offset": offset, "lines": lines_read, "edges": edges, "file": current}

    def read_rotated(self, path: AnyPath, entry: dict[str, Any]) -> Iterator[LogBatch]:
        """Read the lines that were added to a file before it was rotated, and the files that were rotated after it.

        The file is recognised by its content, and the later ones by names such as events.jsonl.1.
        """
        for sibling in (path.parent / name for name in expand(f"{glob.escape(path.stem)}*", path.parent)):
            if sibling == path or not sibling.is_file() or signature(sibling)[1] < entry["file"][1]:
                continue
            with _open(sibling) as file:
                if _hash_edges(file, entry["offset"]) != entry["edges"]:
                    if not fnmatchcase(sibling.name.removeprefix(path.name), "[.-][0-9]*"):
                        continue
                    file.seek(0)
                while line := file.readline(LONGEST_LINE):
                    self._add_line(line, f"a line of {sibling.name}", not line.endswith(b"\n"))
                    yield from self._full_batch()

    def _add_line(self, line: str | bytes, place: str, unfinished: bool = False) -> bool:
        """Return whether the line is valid. An unfinished one may be the first half of a record."""
        if not line.strip():
            return True
        try:
            if not isinstance(record := json.loads(line), dict):
                raise UnfitRecord("it is not a JSON object")
            self._add(self.batch, record)
            self._records_in_batch += 1
            return True
        except UnfitRecord as error:
            reason = str(error)
        except (ValueError, RecursionError):
            if unfinished and not _starts_with_json(line):
                return True
            reason = "it is not JSON"
        self.first_error = self.first_error or f"cannot read {place}: {reason}"
        return False

    def _full_batch(self) -> Iterator[LogBatch]:
        if self._records_in_batch >= tuning.events_per_batch:
            yield self.batch
            self.batch = LogBatch(dict(self.batch.checkpoint))
            self._records_in_batch = 0


def _starts_with_json(line: str | bytes) -> bool:
    """If text follows a whole JSON value, the line cannot become valid by growing."""
    text = line if isinstance(line, str) else line.decode(json.detect_encoding(line), "replace")
    try:
        json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return False
    return True


def _open(path: AnyPath) -> IO[bytes] | gzip.GzipFile:
    if path.suffix != ".gz":
        return path.open("rb")
    return gzip.open(path if isinstance(path, Path) else path.open("rb"))


def _hash_edges(file: IO[bytes] | gzip.GzipFile, offset: int) -> str:
    """Hash the bytes at the file's start and those just before `offset`. This leaves the file at `offset`."""
    size = min(offset, EDGE_BYTES)
    digest = hashlib.sha256()
    for start in (0, offset - size):
        file.seek(start)
        digest.update(file.read(size))
    return digest.hexdigest()[:16]
