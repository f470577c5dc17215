"""Make a new store's tables in SQLite, or bring those of an older format up to date."""

import os
import sqlite3
from pathlib import Path, PurePosixPath

import numpy as np

from fieldhealth.store.event_outcomes import outcome_of_stored
from fieldhealth.store.history import SAMPLE
from fieldhealth.store.schema import FORMAT, script
from fieldhealth.store.sqlite_connection import for_sqlite

APPLICATION_ID = 0x46484C54  # "FHLT"


def upgrade(raw: sqlite3.Connection, found: int, folder: Path) -> None:
    """`found` is the format that it has, or 0 if it is empty. `folder` is where the store's file lies."""
    statements = for_sqlite(script("schema.sql"))
    if found:  # An upgrade script has a line that stands for the current schema.
        statements = script(f"upgrade_from_{found}.sql").replace("\n-- schema.sql\n", statements)
        raw.create_function("file_name", 1, lambda path: path and PurePosixPath(path).name)
        raw.create_function("file_exists", 1, lambda path: bool(path) and os.path.exists(folder / path))
        raw.create_function("shift_groups", 2, _shift_groups)
        raw.create_function("event_outcome", 2, outcome_of_stored)
    statement = ""
    for line in statements.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):  # executescript would end the transaction.
            raw.execute(statement)
            statement = ""
    raw.execute(f"PRAGMA user_version = {FORMAT}")
    raw.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def _shift_groups(packed: bytes | None, shift: int) -> bytes | None:
    if not packed:
        return packed
    samples = np.frombuffer(packed, SAMPLE).copy()
    samples["group"][samples["group"] > 0] += shift
    return samples.tobytes()
