"""Delta tables, at their newest version."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import polars as pl

from fieldhealth.core.errors import needs_extra
from fieldhealth.sources.delta.log import LOG, DeltaVersion, Log
from fieldhealth.sources.formats.registry import TableFormat
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.request import ReadRequest
from fieldhealth.sources.table import Table

if TYPE_CHECKING:
    from deltalake import DeltaTable


def _read(name: str, folder: Path, wanted: ReadRequest) -> Table:
    with needs_extra("delta", "a Delta table"):
        from deltalake.exceptions import DeltaProtocolError

        delta = _open_in_fixed_order(folder)
    try:
        table = read_polars(name, pl.scan_delta(delta), wanted)
    except DeltaProtocolError:  # Column mapping or a v2 checkpoint, which only delta-rs itself can read.
        table = read_polars(name, pl.DataFrame(delta.scan()), wanted)
    table.versioned = DeltaVersion(Log(name, folder), delta.version())
    return table


def _open_in_fixed_order(folder: Path) -> "DeltaTable":
    """Open a table that lists its files, and their statistics and partitions, in one order every time.

    Polars asks for the two lists separately and pairs them by position. If a checkpoint is in parts, delta-rs
    returns each list in another order, and Polars then skips files by the statistics of other files.
    """
    from deltalake import DeltaTable

    class OrderedTable(DeltaTable):
        @cached_property
        def _uris(self) -> list[str]:
            return sorted(super().file_uris())

        def file_uris(self, *arguments: Any, **options: Any) -> list[str]:
            return super().file_uris(*arguments, **options) if arguments or options else self._uris

        def get_add_actions(self, flatten: bool = False) -> Any:
            actions = pl.DataFrame(super().get_add_actions(flatten))
            # The log has each path percent-encoded, and relative to the table unless it is a clone's.
            root = Path(unquote(self.table_uri).removeprefix("file://"))
            paths = [(root / unquote(path).removeprefix("file://")).as_posix() for path in actions["path"]]
            return actions[pl.Series(paths, dtype=pl.String).arg_sort()]

    return OrderedTable(folder.absolute())


FORMAT = TableFormat("delta", LOG, _read)
