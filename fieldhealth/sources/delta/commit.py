"""What one commit of a Delta table did, whichever engine wrote it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

Action = tuple[str, dict[str, Any]]

_WRITES = re.compile(r"WRITE|STREAMING UPDATE|MERGE|COPY INTO|.* AS SELECT")  # These count without a file too.
_RECORDS = re.compile(r'"numRecords"\s*:\s*([0-9]+)')  # The protocol puts it before the columns' statistics.
_ADDED = ("num_target_rows_inserted", "num_added_rows", "num_output_rows")
_UPDATED = ("num_target_rows_updated", "num_updated_rows")
_DELETED = ("num_target_rows_deleted", "num_deleted_rows")


class Malformed(ValueError):
    """An action breaks the protocol. The message says what it has."""


class File(NamedTuple):
    """The same path with another deletion vector is another file. `rows` leaves out the deleted rows."""

    path: str
    vector: str
    size: int | None
    rows: int | None
    partition: dict[str, Any] | None
    modified_ms: int | None  # Only an `add` has it.

    @classmethod
    def of(cls, body: dict[str, Any]) -> "File":
        """Statistics are optional, so a number of rows or a time that makes no sense is taken as unknown."""
        path, stats, vector = body.get("path"), body.get("stats"), body.get("deletionVector")
        if not isinstance(path, str) or "\0" in path:
            raise Malformed("a file without a valid path")
        if isinstance(stats, str) and (found := _RECORDS.search(stats)):
            rows = _count(found[1])
        else:
            rows = _count(parsed.get("numRecords")) if isinstance(parsed := body.get("stats_parsed"), dict) else None
        vector_id = ""
        match vector:
            case {"storageType": str(storage), "pathOrInlineDv": str(place), **rest}:
                offset, deleted = rest.get("offset"), _count(rest.get("cardinality"))
                vector_id = storage + place + ("" if offset is None else f"@{offset}")
                rows = rows and (None if deleted is None else _count(rows - deleted))
            case _ if vector:
                raise Malformed("a deletion vector without its storageType and pathOrInlineDv")
        size, modified = _count(body.get("size")), _count(body.get("modificationTime"))
        if size is None and body.get("size") is not None:
            raise Malformed("a file whose size is no number of bytes")
        return cls(unquote(path), vector_id, size, rows, body.get("partitionValues"), modified)


class Commit:
    """`signature` is the size and time of its file."""

    def __init__(self, version: int, actions: list[Action], signature: tuple[int, ...]) -> None:
        self.version, self.actions, self.signature = version, actions, signature
        self.info: dict[str, Any] = {}
        self.metadata: dict[str, Any] | None = None
        self.added: list[File] = []
        self.removed: list[File] = []
        self._changes: set[str] = set()  # The kinds of action that change data, and do not just rearrange it.
        for kind, body in actions:
            if kind in ("add", "remove"):
                files = self.added if kind == "add" else self.removed
                files.append(File.of(body))
                if body.get("dataChange", True):
                    self._changes.add(kind)
            elif kind == "commitInfo":
                self.info = body
            elif kind == "metaData":
                self.metadata = body
        self.operation = _text(self.info.get("operation"))
        given = self.info.get("operationMetrics")
        self.metrics: dict[str, Any] = {}
        if isinstance(given, dict):
            self.metrics = {_snake_case(key): _integer(value) for key, value in given.items()}
        if milliseconds := _count(self.info.get("inCommitTimestamp") or self.info.get("timestamp")):
            self.point = milliseconds * 1_000
        else:
            self.point = signature[1] // 1_000

    @property
    def is_write(self) -> bool:
        """Whether it delivered data. Deleting rows, tidying files or going back makes no table fresh."""
        if self.operation == "MERGE" and self._metric(_ADDED) == self._metric(_UPDATED) == 0 and self.removed:
            return False
        if self.added:
            return "add" in self._changes and self.operation not in ("DELETE", "OPTIMIZE", "REORG", "RESTORE")
        return bool(_WRITES.fullmatch(self.operation or ""))

    def summary(self) -> dict[str, Any]:
        """A number of rows is None where neither the metrics nor the files' statistics tell it."""
        added, updated, deleted = self._metric(_ADDED), self._metric(_UPDATED), self._metric(_DELETED)
        if self.operation == "UPDATE":
            added = deleted = 0
        elif self.operation == "DELETE":
            added = updated = 0
        elif self.operation != "MERGE" or not (self.added or self.removed):
            updated = updated or 0
            if added is None:
                added = _rows(self.added) if "add" in self._changes else 0
            if deleted is None:
                deleted = _rows(self.removed) if "remove" in self._changes else 0
        return {
            "version": self.version,
            "point": self.point,
            "operation": self.operation,
            "user_name": _text(self.info.get("userName") or self.info.get("userId")),
            "engine": _text(self.info.get("engineInfo") or self.info.get("clientVersion")),
            "is_write": self.is_write,
            "rows_added": added,
            "rows_updated": updated,
            "rows_deleted": deleted,
            "files_added": len(self.added),
            "files_removed": len(self.removed),
            "bytes_added": sum(file.size or 0 for file in self.added),
            "metrics": self.metrics,
        }

    def _metric(self, names: Iterable[str]) -> int | None:
        """Engines have different names for the same count."""
        for name in names:
            if name in self.metrics and (number := _count(self.metrics[name])) is not None:
                return number
        return None


def _rows(files: Iterable[File]) -> int | None:
    counts = [file.rows for file in files]
    return None if None in counts else sum(filter(None, counts))


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _integer(value: Any) -> Any:
    """Spark writes its numbers as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else value


def _count(value: Any) -> int | None:
    """A number of rows, bytes or milliseconds. The limit is beyond any real one, and keeps sums and dates in range."""
    number = value if type(value) is int else _integer(value)
    return number if type(number) is int and 0 <= number < 10**14 else None


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
