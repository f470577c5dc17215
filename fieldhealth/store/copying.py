"""Copy a whole store into an empty one. Every row keeps its id, so links to incidents and waiting alerts stay valid."""

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.progress import report_step
from fieldhealth.store.backend import Backend
from fieldhealth.store.connection import Connection
from fieldhealth.store.schema import column_types

_ROWS_PER_BATCH = 20_000
_LARGE_ROWS_PER_BATCH = 50
_WITH_LARGE_ROWS = ("history", "other_ages", "commit_actions", "deliveries")
_KEPT_IN_ORDER = ("profile_records", "profile_drift")


def copy(source: Backend, target: Backend) -> int:
    """Return the number of rows. The source is read as it is at one moment, and the target gets all or nothing."""
    with source.transaction("read", {}) as old, target.transaction("write", {}) as new:
        if new.has_rows("tables"):
            hint = "Nothing was copied. Name a new file, database or schema."
            raise ConfigError.of(Code.CONFLICT, f"the store {target.location} is not empty", hint)
        copied = sum(_copy_table(old, new, table) for table in column_types())
        new.execute(f"DELETE FROM {target.last_ids_table}")
        last_ids = old.rows(f"SELECT name, seq FROM {source.last_ids_table}")
        new.execute_many(f"INSERT INTO {target.last_ids_table} VALUES (:name, :seq)", last_ids)
    return copied


def _copy_table(old: Connection, new: Connection, table: str) -> int:
    new.execute(f"DELETE FROM {table}")  # A new store has a group, and copied readings add to the scores.
    names = ", ".join(f'"{name}"' for name in column_types()[table])
    query = f"SELECT {names} FROM {table}{' ORDER BY rowid' if table in _KEPT_IN_ORDER else ''}"
    copied = 0
    for rows in old.batches(query, _LARGE_ROWS_PER_BATCH if table in _WITH_LARGE_ROWS else _ROWS_PER_BATCH):
        new.insert_rows(table, rows)
        copied += len(rows)
        report_step("copying", len(rows))
    return copied
