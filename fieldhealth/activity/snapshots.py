"""Read the new snapshots of an Iceberg table, which are stored as commits.

A source's checkpoint has the table's "id", and the last "snapshot" that was read with its "version". A table can be
rolled back, so "newest" has the sequence number and the time of the newest snapshot that was ever read.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldhealth.activity.streams import Stream
from fieldhealth.sources.buckets.client import REQUESTS_AT_ONCE, in_parallel
from fieldhealth.sources.opening import open_iceberg
from fieldhealth.sources.table import reading
from fieldhealth.store.activity import LogBatch

if TYPE_CHECKING:
    from fieldhealth.sources.iceberg.snapshots import IcebergVersion, SnapshotCommit


def read(
    stream: Stream, checkpoint: dict[str, Any], folder: Path, opened: Callable[["IcebergVersion"], None]
) -> Iterator[LogBatch]:
    """`opened` is given the table once it is open."""
    assert stream.source
    with reading(stream.name):
        table = open_iceberg(stream.source, folder)
        from fieldhealth.sources.iceberg.snapshots import IcebergVersion

        opened(versioned := IcebergVersion(table))
        details = {"id": str(table.metadata.table_uuid), "name": stream.source.table}
        batch = LogBatch(checkpoint | details, new_table=checkpoint.get("id", details["id"]) != details["id"])
        if batch.new_table:
            batch.checkpoint = dict(details)
        batch.checkpoint["partitionColumns"] = [field.name for field in table.spec().fields]
        yield from _batches(versioned, batch)


def _batches(table: "IcebergVersion", batch: LogBatch) -> Iterator[LogBatch]:
    last_read = batch.checkpoint.get("snapshot")
    new = [commit for commit in table.history if _order(commit) > batch.checkpoint.get("newest", [])]
    if new and new[0].snapshot.parent_snapshot_id != last_read:  # Snapshots have expired, or were rolled back.
        batch.live = (new[0].version, table.live_files(new[0]))
        if new[0] is table.history[0] and (write := table.expired_write()):
            batch.checkpoint["cleaned_write"] = {"point": write.point, "version": new[0].version}
    elif not new and table.history and (current := table.history[-1]).snapshot.snapshot_id != last_read:
        batch.live = (batch.checkpoint["version"], table.live_files(current))
        batch.checkpoint["snapshot"] = current.snapshot.snapshot_id
        batch.notes.append(f"the table {batch.checkpoint['name'] or ''} was rolled back to version {current.version}")
    for start in range(0, len(new), REQUESTS_AT_ONCE):
        some = new[start : start + REQUESTS_AT_ONCE]
        batch.commits += in_parallel(table.with_files, some)
        last = some[-1]
        batch.checkpoint |= {"snapshot": last.snapshot.snapshot_id, "version": last.version, "newest": _order(last)}
        yield batch
        batch = LogBatch(dict(batch.checkpoint))
    yield batch


def _order(commit: "SnapshotCommit") -> list[int]:
    """The snapshots of format 1 have no sequence number, and come before those from after an upgrade."""
    return [commit.snapshot.sequence_number or 0, commit.version]
