"""Open an Iceberg table by its catalog, metadata file or folder. A scan opens it once, and so sees one snapshot."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fieldhealth.core.errors import Code, SourceError, needs_extra
from fieldhealth.sources.buckets.answers import remembered
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.frames import read_polars, with_uuids_as_text
from fieldhealth.sources.location import is_folder
from fieldhealth.sources.request import ReadRequest
from fieldhealth.sources.table import Table

if TYPE_CHECKING:
    from pyiceberg.table import Table as IcebergTable

METADATA_ENDING = ".metadata.json"
_NUMBERED = re.compile(r"v([0-9]+)(?:\.gz)?\.metadata\.json")
_needs_extra = partial(needs_extra, "iceberg", "an Iceberg table")


def is_table_folder(folder: AnyPath) -> bool:
    metadata = folder / "metadata"
    return is_folder(metadata) and any(file.name.endswith(METADATA_ENDING) for file in metadata.iterdir())


def open_at(path: AnyPath, storage_options: Mapping[str, str]) -> "IcebergTable":
    with _needs_extra():
        from fieldhealth.sources.iceberg.catalogs import table_at
    file = path if path.name.endswith(METADATA_ENDING) else _current_metadata(path)
    address = str(file.absolute() if isinstance(file, Path) else file)
    return remembered((table_at, address, *storage_options.items()), partial(table_at, address, storage_options))


def open_in(catalog: Mapping[str, str], name: str, folder: Path, storage_options: Mapping[str, str]) -> "IcebergTable":
    with _needs_extra():
        from fieldhealth.sources.iceberg.catalogs import table_in
    key = (table_in, name, folder, *catalog.items(), *storage_options.items())
    return remembered(key, partial(table_in, catalog, name, folder, storage_options))


def list_tables(catalog: Mapping[str, str], folder: Path, test: Callable[[str], bool]) -> list[tuple[str, ...]]:
    with _needs_extra():
        from fieldhealth.sources.iceberg.catalogs import tables_in
    return tables_in(catalog, folder, test)


def read_iceberg(name: str, iceberg: "IcebergTable", wanted: ReadRequest) -> Table:
    from fieldhealth.sources.iceberg.rows import count_rows, scan_rows, statistics, uuid_columns
    from fieldhealth.sources.iceberg.snapshots import IcebergVersion

    rows = remembered((scan_rows, iceberg.metadata_location), partial(scan_rows, iceberg))
    table = with_uuids_as_text(read_polars(name, rows, wanted), uuid_columns(iceberg))
    table.count_rows = partial(count_rows, iceberg, rows)
    table.statistics = partial(statistics, iceberg)
    table.versioned = IcebergVersion(iceberg)
    return table


def _current_metadata(folder: AnyPath) -> AnyPath:
    """A table without a catalog commits by writing the next number. In others, the newest file may be uncommitted."""
    found = ((_NUMBERED.fullmatch(file.name), file) for file in (folder / "metadata").iterdir())
    if numbered := {int(number[1]): file for number, file in found if number}:
        return numbered[max(numbered)]
    hint = "Write source: {catalog: {...}, table: ...}, or give the path of one of its .metadata.json files."
    raise SourceError.of(Code.FORMAT, f"{folder} is an Iceberg table, whose catalog knows its current state", hint)
