"""What one commit of a Delta table did, whichever engine wrote it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

Action = tuple[str, dict[str, Any]]

_WRITES = re.compile(r"WRITE|STREAMING UPDATE|MERGE|COPY INTO|.* AS SELECT")  # Even when they bring no file.
_RECORDS = re.compile(r'"numRecords"\s*:\s*([0-9]+)')  # The protocol puts it before the columns' statistics.
_ADDED = ("num_target_rows_inserted", "num_added_rows", "num_output_rows")
_UPDATED = ("num_target_rows_updated", "num_updated_rows")
_DELETED = ("num_target_rows_deleted", "num_deleted_rows")


class File(NamedTuple):
    """The same path with another deletion vector is another file. `rows` is without those that the vector hides."""

    path: str
    vector: str
    size: int | None
    rows: int | None
    partition: dict[str, Any] | None
    modified_ms: int | None  # Only an `add` has it.

    @classmethod
    def of(cls, body: dict[str, Any]) -> "File":
        found = _RECORDS.search(body.get("stats") or "")
        rows, name = int(found[1]) if found else (body.get("stats_parsed") or {}).get("numRecords"), ""
        if vector := body.get("deletionVector"):
            offset = "" if vector.get("offset") is None else f"@{vector['offset']}"
            name, rows = (
                vector["storageType"] + vector["pathOrInlineDv"] + offset,
                rows and rows - vector["cardinality"],
            )
        return cls(
            unquote(body["path"]),
            name,
            body.get("size"),
            rows,
            body.get("partitionValues"),
            body.get("modificationTime"),
        )


class Commit:
    """`signature` is the size and time of its file."""

    def __init__(self, version: int, actions: list[Action], signature: tuple[int, int]) -> None:
        self.version, self.actions, self.signature = version, actions, signature
        self.info: dict[str, Any] = {}
        self.metadata: dict[str, Any] | None = None
        self.added, self.removed, self._changes = list[File](), list[File](), set[str]()
        for kind, body in actions:
            if kind in ("add", "remove"):
                (self.added if kind == "add" else self.removed).append(File.of(body))
                self._changes.add(kind if body.get("dataChange", True) else "")
            elif kind == "commitInfo":
                self.info = body
            elif kind == "metaData":
                self.metadata = body
        self.operation = _text(self.info.get("operation"))
        given = self.info.get("operationMetrics")
        self.metrics = {_snake(key): _whole(it) for key, it in given.items()} if isinstance(given, dict) else {}
        stamp = _whole(self.info.get("inCommitTimestamp") or self.info.get("timestamp"))
        self.point = stamp * 1_000 if isinstance(stamp, int) and 0 < stamp < 10**14 else signature[1] // 1_000

    @property
    def is_write(self) -> bool:
        """Whether it delivered data. Deleting rows, tidying files or going back makes no table fresh."""
        if self.operation == "MERGE" and self._counts()[:2] == (0, 0) and self.removed:
            return False
        if self.added:
            return "add" in self._changes and self.operation not in ("DELETE", "OPTIMIZE", "REORG", "RESTORE")
        return bool(_WRITES.fullmatch(self.operation or ""))

    def summary(self) -> dict[str, Any]:
        """A number of rows is None where neither the metrics nor the files' statistics tell it."""
        info, (added, updated, deleted) = self.info, self._counts()
        if self.operation in ("UPDATE", "DELETE"):
            added, updated, deleted = (0, updated, 0) if self.operation == "UPDATE" else (0, 0, deleted)
        elif self.operation != "MERGE" or not self._changes:
            updated = updated or 0
            if added is None:
                added = _rows(self.added) if "add" in self._changes else 0
            if deleted is None:
                deleted = _rows(self.removed) if "remove" in self._changes else 0
        return {
            "version": self.version,
            "point": self.point,
            "operation": self.operation,
            "user_name": _text(info.get("userName") or info.get("userId")),
            "engine": _text(info.get("engineInfo") or info.get("clientVersion")),
            "is_write": self.is_write,
            "rows_added": added,
            "rows_updated": updated,
            "rows_deleted": deleted,
            "files_added": len(self.added),
            "files_removed": len(self.removed),
            "bytes_added": sum(file.size or 0 for file in self.added),
            "metrics": self.metrics,
        }

    def _counts(self) -> tuple[int | None, int | None, int | None]:
        return _first(self.metrics, _ADDED), _first(self.metrics, _UPDATED), _first(self.metrics, _DELETED)


def _rows(files: Iterable[File]) -> int | None:
    counts = [file.rows for file in files]
    return None if None in counts else sum(filter(None, counts))


def _first(metrics: dict[str, Any], names: Iterable[str]) -> int | None:
    for name in names:
        if isinstance(number := metrics.get(name), int):
            return number
    return None


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _whole(value: Any) -> Any:
    """Spark writes its numbers as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else value


@lru_cache(maxsize=1024)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
