"""What the rest of the product needs to know of a table that keeps a history of commits, as Delta and Iceberg do."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

ESTIMATED_AGE = "its last write was cleaned out of the log, so the age comes from its files and may be greater"
ROLLBACK = "ROLLBACK"  # The operation of a commit that takes no version of its own.


class LastWrite(NamedTuple):
    point: int  # Microseconds since 1970.
    note: str = ""  # If the time is only an estimate, this tells the user why.


class VersionedTable(Protocol):
    @property
    def version(self) -> int:
        """The version that was read."""

    def commits(self) -> Iterator[dict[str, Any]]:
        """Yield a summary of each commit up to `version`, newest first, as far back as the table keeps them.

        A summary has the keys version, point, operation, user_name, engine, is_write, rows_added, rows_updated,
        rows_deleted, files_added, files_removed, bytes_added and metrics.
        """

    def count_after(self, version: int) -> int:
        """Count the commits after this version, up to the one that was read."""

    def last_write(self, until: int) -> LastWrite | None:
        """Find the last commit up to `version` and up to this time that delivered data."""
