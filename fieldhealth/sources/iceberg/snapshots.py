"""An Iceberg table's snapshots, in the terms of Delta's commits. A snapshot's version is its sequence number."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pyiceberg.manifest import DataFileContent, ManifestEntry, ManifestEntryStatus
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from fieldhealth.sources.buckets.client import in_parallel
from fieldhealth.sources.delta.commit import Action, Commit, File
from fieldhealth.sources.versions import ESTIMATED_AGE, ROLLBACK, LastWrite


class SnapshotCommit(Commit):
    """Its counts come from the snapshot's summary, so they are known without its files."""

    def __init__(self, version: int, snapshot: Snapshot, files: list[Action]) -> None:
        summary = dict(snapshot.summary.additional_properties) if snapshot.summary else {}
        counts = (name for name in summary if name.startswith(("added-", "deleted-", "removed-", "total-")))
        info = {
            "timestamp": snapshot.timestamp_ms,
            "snapshotId": snapshot.snapshot_id,
            "operation": snapshot.summary.operation.value.upper() if snapshot.summary else None,
            "operationMetrics": {name.replace("-", "_"): summary[name] for name in counts},
            "userName": summary.get("trino_user"),
            "engineInfo": " ".join(filter(None, map(summary.get, ("engine-name", "engine-version")))) or None,
        }
        super().__init__(version, [("commitInfo", info), *files], (0, snapshot.timestamp_ms * 1_000_000))
        self.snapshot = snapshot

    @property
    def is_write(self) -> bool:
        """Deleting rows or compacting files makes no table fresh. An old snapshot may not name its operation."""
        return self.operation in ("APPEND", None) or (self.operation == "OVERWRITE" and self._sum("added_records") > 0)

    def summary(self) -> dict[str, Any]:
        counts = {
            "rows_added": self._sum("added_records"),
            "rows_updated": 0,
            "rows_deleted": self._sum("deleted_records", "added_position_deletes", "added_equality_deletes"),
            "files_added": self._sum("added_data_files", "added_delete_files"),
            "files_removed": self._sum("deleted_data_files", "removed_delete_files"),
            "bytes_added": self._sum("added_files_size"),
        }
        if self.operation == "REPLACE":
            counts |= {"rows_added": 0, "rows_deleted": 0}
        unknown = {} if self.metrics else {"rows_added": None, "rows_deleted": None}
        return super().summary() | counts | unknown

    def _sum(self, *names: str) -> int:
        return sum(self._metric([name]) or 0 for name in names)


class IcebergVersion:
    """An Iceberg table as a `VersionedTable`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._until: int | None = None  # The snapshots after this version are left out.

    def at(self, version: int | None) -> "IcebergVersion":
        earlier = copy.copy(self)
        earlier._until = version
        return earlier

    @cached_property
    def history(self) -> list[SnapshotCommit]:
        """The current snapshot and those of its ancestors that have not expired, oldest first, without their files."""
        by_id: dict[int | None, Snapshot] = {snapshot.snapshot_id: snapshot for snapshot in self.table.snapshots()}
        line, snapshot = [], self.table.current_snapshot()
        while snapshot:
            line.append(snapshot)
            snapshot = by_id.pop(snapshot.parent_snapshot_id, None)
        commits: list[SnapshotCommit] = []
        for snapshot in reversed(line):
            # Format 1 has no sequence numbers, so the time in milliseconds stands in.
            version = snapshot.sequence_number or max(snapshot.timestamp_ms, commits[-1].version + 1 if commits else 0)
            commits.append(SnapshotCommit(version, snapshot, []))
        return commits

    @property
    def version(self) -> int:
        if self._until is not None:
            return self._until
        if rollback := self._rollback():
            return rollback.version
        return self.history[-1].version if self.history else 0

    def commits(self) -> Iterator[dict[str, Any]]:
        rollback = self._rollback()
        commits = [*self.history, rollback] if rollback else self.history
        end = next((at + 1 for at, commit in enumerate(commits) if commit.version == self._until), len(commits))
        return (commit.summary() for commit in reversed(commits[:end]))

    def count_after(self, version: int) -> int:
        return sum(commit["version"] > version or commit["operation"] == ROLLBACK for commit in self.commits())

    def last_write(self, until: int) -> LastWrite | None:
        if points := [commit.point for commit in self.history if commit.is_write and commit.point <= until]:
            return LastWrite(points[-1])
        if (expired := self.expired_write()) and expired.point <= until:
            return expired
        return None

    def expired_write(self) -> LastWrite | None:
        """If the oldest snapshot that is left is no write, the write before it can be no later than it."""
        oldest = next(iter(self.history), None)
        return LastWrite(oldest.point, ESTIMATED_AGE) if oldest and not oldest.is_write else None

    def with_files(self, commit: SnapshotCommit) -> SnapshotCommit:
        snapshot, io = commit.snapshot, self.table.io
        written = (it for it in snapshot.manifests(io) if it.added_snapshot_id in (snapshot.snapshot_id, None))
        entries = (entry for manifest in written for entry in manifest.fetch_manifest_entry(io, discard_deleted=False))
        kinds = {ManifestEntryStatus.ADDED: "add", ManifestEntryStatus.DELETED: "remove"}
        files = [
            (kinds[entry.status], self._body(entry) | {"dataChange": commit.operation != "REPLACE"})
            for entry in entries
            if entry.status in kinds and entry.snapshot_id == snapshot.snapshot_id
        ]
        return SnapshotCommit(commit.version, snapshot, files)

    def live_files(self, commit: SnapshotCommit) -> list[File]:
        io = self.table.io
        entries = in_parallel(lambda manifest: manifest.fetch_manifest_entry(io), commit.snapshot.manifests(io))
        return [File.of(self._body(entry)) for some in entries for entry in some]

    def _body(self, entry: ManifestEntry) -> dict[str, Any]:
        """Describe a file as Delta's log does. How many rows a file of deletes takes away is not known."""
        file = entry.data_file
        fields = self.table.specs()[file.spec_id].fields
        values = {
            it.name: None if file.partition[at] is None else str(file.partition[at]) for at, it in enumerate(fields)
        }
        path = file.file_path.removeprefix(f"{self.table.location().rstrip('/')}/").replace("%", "%25")
        rows = file.record_count if file.content == DataFileContent.DATA else None
        return {
            "path": path,
            "size": file.file_size_in_bytes,
            "partitionValues": values,
            "stats_parsed": {"numRecords": rows},
        }

    def _rollback(self) -> Commit | None:
        """Going back to an earlier snapshot makes no new one. The table's log of its current snapshots shows it."""
        if not (self.history and self.table.history()):
            return None
        *earlier, last = self.table.history()
        ids = [entry.snapshot_id for entry in earlier]
        if last.snapshot_id not in ids or ids[-1] == last.snapshot_id:
            return None
        version = getattr(self.table.metadata, "last_sequence_number", 0) or last.timestamp_ms
        return Commit(version, [("commitInfo", {"operation": ROLLBACK, "timestamp": last.timestamp_ms})], (0, 0))
