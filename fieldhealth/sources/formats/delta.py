"""Delta tables, at their newest version."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import polars as pl

from fieldhealth.core.errors import needs_extra
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.buckets.answers import remembered
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.delta.log import LOG, DeltaVersion, open_log
from fieldhealth.sources.formats.registry import TableFormat
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.location import is_folder
from fieldhealth.sources.request import ReadOptions, ReadRequest
from fieldhealth.sources.statistics import Statistics, has_exact_extremes
from fieldhealth.sources.table import Table

if TYPE_CHECKING:
    from deltalake import DeltaTable


def _read(name: str, folder: AnyPath, options: ReadOptions, wanted: ReadRequest) -> Table:
    delta = _open(folder)
    from deltalake.exceptions import DeltaProtocolError

    storage = None if isinstance(folder, Path) else folder.bucket.scan_options["storage_options"]
    try:
        table = read_polars(name, pl.scan_delta(delta, storage_options=storage), wanted)
        table.statistics = partial(_statistics, delta)
    except DeltaProtocolError:  # Column mapping or a v2 checkpoint, which only delta-rs itself can read.
        table = read_polars(name, pl.DataFrame(delta.scan()), wanted)
    table.versioned = DeltaVersion(open_log(name, folder), delta.version())
    return table


def _statistics(delta: "DeltaTable", dtypes: Mapping[str, pl.DataType]) -> dict[str, list[Statistics]]:
    """The log's statistics count the rows that a deletion vector hides, and cut timestamps to milliseconds."""
    if "deletionVectors" in (delta.protocol().reader_features or ()):
        return {}
    files = pl.DataFrame(delta.get_add_actions())
    if files["size_bytes"].sum() < tuning.statistics_bytes:
        return {}

    def values(kind: str, name: str) -> list[Any]:
        is_exact = kind == "null_count" or (has_exact_extremes(dtypes[name]) and dtypes[name] != pl.Datetime)
        fields = files[kind].struct.fields if isinstance(files.schema.get(kind), pl.Struct) else []
        if not is_exact or name not in fields:
            return [None] * files.height
        return files[kind].struct.unnest().get_column(name).to_physical().to_list()

    return {
        name: list(map(Statistics, files["num_records"], *(values(it, name) for it in ("null_count", "min", "max"))))
        for name in dtypes
    }


def _version(folder: AnyPath, options: ReadOptions) -> object:
    delta = _open(folder)
    return delta.metadata().id, delta.version()


def _open(folder: AnyPath) -> "DeltaTable":
    with needs_extra("delta", "a Delta table"):
        if isinstance(folder, Path):
            return _open_in_fixed_order(folder)
        return remembered((LOG, folder, folder.bucket), partial(_open_in_fixed_order, folder))


def _open_in_fixed_order(folder: AnyPath) -> "DeltaTable":
    """Open a table that lists its files, and their statistics and partitions, in one order every time.

    Polars asks for the two lists separately and pairs them by position. If a checkpoint is in parts, delta-rs
    returns each list in another order, and Polars then skips files by the statistics of other files.
    """
    from deltalake import DeltaTable

    class OrderedTable(DeltaTable):
        @cached_property
        def _uris(self) -> list[str]:
            return sorted(super().file_uris(), key=None if isinstance(folder, Path) else unquote)

        def file_uris(self, *arguments: Any, **options: Any) -> list[str]:
            return super().file_uris(*arguments, **options) if arguments or options else self._uris

        def get_add_actions(self, flatten: bool = False) -> Any:
            actions = pl.DataFrame(super().get_add_actions(flatten))
            # The log has each path percent-encoded, and relative to the table unless it is a clone's.
            root = unquote(self.table_uri).removeprefix("file://").removesuffix("/")
            paths = [unquote(path).removeprefix("file://") for path in actions["path"]]
            paths = [path if path.startswith("/") or "://" in path else f"{root}/{path}" for path in paths]
            if not isinstance(folder, Path):
                paths = list(map(unquote, paths))
            return actions[pl.Series(paths, dtype=pl.String).arg_sort()]

    if isinstance(folder, Path):
        return OrderedTable(folder.absolute())
    return OrderedTable(str(folder), storage_options=folder.bucket.options)


FORMAT = TableFormat("delta", lambda folder: is_folder(folder / LOG), _read, _version, log_folder=LOG)
