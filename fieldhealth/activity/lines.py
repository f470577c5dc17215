"""What is new in a log of records: JSON Lines that grow or are rotated, Parquet files, or a Delta table.

A record that is read again is recognised in the store, so in doubt a file is read from its start.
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

from fieldhealth.activity.streams import Stream
from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources import ReadRequest, Source, expand, read_files
from fieldhealth.sources.delta.log import LOG, Log
from fieldhealth.sources.location import hidden, signature
from fieldhealth.store.activity import LogBatch

LONGEST_LINE = 64_000_000
EDGE = 1_024  # So many bytes at the start, and before the place that was reached, tell that a file is the same.

Take = Callable[[LogBatch, dict[str, Any]], None]  # Raises ValueError, with the reason, for a record that does not fit.


def files(stream: Stream, folder: Path) -> dict[str, list[int]]:
    """Each with what changes when it does."""
    found = {}
    for name in expand(stream.path, folder):
        if (path := folder / name).is_dir() and (path / LOG).is_dir():
            log = Log(name, path)
            found[name] = [it for version in log.versions[-1:] for it in (version, *signature(Path(log.file(version))))]
            continue
        inside = sorted(glob.glob("**", root_dir=path, recursive=True)) if path.is_dir() else [""]
        for own in (it for it in inside if not any(map(hidden, Path(it).parts)) and (path / it).is_file()):
            found[Path(name, own).as_posix()] = list(signature(path / own))
    return found


def read(stream: Stream, seen: dict[str, Any], folder: Path, take: Take) -> Iterator[LogBatch]:
    if not (found := files(stream, folder)):
        hint = "Check the path; it starts at the project file's folder."
        raise SourceError.of(Code.NO_SOURCE, f"no file matches {stream.path}", hint)
    reader = _Reader({name: it for name, it in seen.items() if name in found}, take)
    for name in (name for name in seen if name not in found and seen[name].get("offset")):
        yield from reader.rotated(folder / name, seen[name])
    for name, now in found.items():
        if (before := seen.get(name, {})).get("file") == now:
            continue
        if (folder / name).is_dir() or name.lower().endswith((".parquet", ".pq", ".csv")):
            yield from reader.table(name, now, folder)
        else:
            yield from reader.text(name, now, folder / name, before)
    yield reader.batch
    if reader.faults:
        hint = "Each line must be one JSON object, in UTF-8. Mend or delete it; the other lines were taken in."
        raise SourceError.of(Code.UNREADABLE, reader.faults[0], hint)


class _Reader:
    def __init__(self, checkpoint: dict[str, Any], take: Take) -> None:
        self.batch, self.take, self.faults, self.size = LogBatch(checkpoint), take, list[str](), 0

    def table(self, name: str, now: list[int], folder: Path) -> Iterator[LogBatch]:
        table, sound = read_files(name, Source(name), folder, ReadRequest(None)), True
        with table.reading():
            rows = table.frame.lazy().select(pl.col(f"c{at}").alias(it) for at, it in enumerate(table.names)).collect()
        for start in range(0, len(rows), tuning.events_per_batch):
            for number, line in enumerate(
                rows.slice(start, tuning.events_per_batch).write_ndjson().split("\n")[:-1], start + 1
            ):
                sound &= self._record(line, f"row {number:,} of {name}")
            yield from self._piece()
        self.batch.checkpoint |= {name: {"file": now}} if sound else {}

    def text(self, name: str, now: list[int], path: Path, before: dict[str, Any]) -> Iterator[LogBatch]:
        with _open(path) as file:
            offset, number = before.get("offset", 0), before.get("lines", 0)
            if offset and _edges(file, offset) != before["edges"]:
                self.batch.notes.append(f"{name} was rotated or rewritten")
                yield from self.rotated(path, before)
                offset = number = 0
            file.seek(offset)
            sound = True
            while line := file.readline(LONGEST_LINE):
                number += 1
                unfinished = not line.endswith(b"\n") and len(line) < LONGEST_LINE
                sound &= self._record(line, f"line {number:,} of {name}", unfinished)
                if sound and not unfinished:
                    offset, before = offset + len(line), {"lines": number}
                yield from self._piece()
            state = {"offset": offset, "lines": before.get("lines", 0) * bool(offset), "edges": _edges(file, offset)}
        self.batch.checkpoint[name] = state | {"file": now if sound else [-1, now[1]]}

    def rotated(self, path: Path, before: dict[str, Any]) -> Iterator[LogBatch]:
        """Its last lines went with it. It is known by its content, and later ones by such names as events.jsonl.1."""
        for sibling in sorted(path.parent.glob(f"{glob.escape(path.stem)}*")):
            if sibling != path and sibling.is_file() and signature(sibling)[1] >= before["file"][1]:
                with _open(sibling) as file:
                    if _edges(file, before["offset"]) != before["edges"]:
                        if not fnmatchcase(sibling.name.removeprefix(path.name), "[.-][0-9]*"):
                            continue
                        file.seek(0)
                    while line := file.readline(LONGEST_LINE):
                        self._record(line, f"a line of {sibling.name}", not line.endswith(b"\n"))
                        yield from self._piece()

    def _record(self, line: str | bytes, place: str, unfinished: bool = False) -> bool:
        """Whether it is sound. An unfinished line may be the first half of a record."""
        try:
            if line.strip():
                if not isinstance(record := json.loads(line), dict):
                    raise ValueError("it is not a JSON object")
                self.take(self.batch, record)
                self.size += 1
        except (ValueError, RecursionError) as error:
            parsed = type(error) is ValueError
            if parsed or not unfinished or getattr(error, "msg", "") == "Extra data":
                self.faults += [f"cannot read {place}: {error if parsed else 'it is not JSON'}"] * (not self.faults)
                return False
        return True

    def _piece(self) -> Iterator[LogBatch]:
        if self.size >= tuning.events_per_batch:
            yield self.batch
            self.batch, self.size = LogBatch(dict(self.batch.checkpoint)), 0


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _edges(file: IO[bytes] | gzip.GzipFile, offset: int) -> str:
    size, digest = min(offset, EDGE), hashlib.sha256()
    for start in (0, offset - size):
        file.seek(start)
        digest.update(file.read(size))
    return digest.hexdigest()[:16]
