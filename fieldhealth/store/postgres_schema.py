"""Make a store's tables in PostgreSQL, from the schema that SQLite uses too."""

import re

from fieldhealth.store.postgres_values import TYPES
from fieldhealth.store.schema import FORMAT, script

_REWRITES = {
    r"--.*": "",
    r"(?s)CREATE TRIGGER.*?\nEND;": "",  # They are in postgres.sql.
    r" REFERENCES \w+": "",  # SQLite does not enforce them either.
    r" AUTOINCREMENT| WITHOUT ROWID| IF NOT EXISTS": "",
    r"(BOOLEAN NOT NULL DEFAULT) 0": r"\1 false",
    r" TEXT\b": ' TEXT COLLATE "C"',  # Texts sort by their bytes, as in SQLite.
}


def creation_script() -> str:
    schema = script("schema.sql")
    for pattern, replacement in _REWRITES.items():
        schema = re.sub(pattern, replacement, schema)
    schema = re.sub(rf"\b({'|'.join(TYPES)})\b", lambda found: TYPES[found[1]], schema)
    whole = script("postgres.sql").replace("\n-- schema.sql\n", schema)
    return f"{whole} INSERT INTO store_format VALUES ({FORMAT})"
