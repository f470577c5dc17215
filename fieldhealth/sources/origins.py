"""Which tables come from the same database or folder. An origin may hold a password, so it is never shown or stored."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Problem
from fieldhealth.sources.source import Source
from fieldhealth.sql import dialects

_WILDCARD = re.compile(r"[*?\[]|\{date")


def origins(tables: Mapping[str, tuple[Any, Path]]) -> dict[str, str]:
    """Take the data of each table and the folder that its path starts at. A frame has no origin."""
    found, globbed = {}, []
    for table, (data, folder) in tables.items():
        if isinstance(data, Problem):  # Its address is a ${NAME} with no value.
            found[table] = data.message
        elif isinstance(data, Source) and data.url:
            found[table] = data.url
        elif isinstance(data, Source) and data.catalog is not None:
            found[table] = str(data.catalog)
        elif isinstance(data, Source):
            path = Path(data.path if data.in_bucket else os.path.normpath(str(data.location(folder).path)))
            if _WILDCARD.search(path.name):
                globbed.append(table)
                while _WILDCARD.search(path.name):
                    path = path.parent
            elif not (data.table or dialects.for_file(path, any_ending=False)):
                path = path.parent
            found[table] = str(path)
    # A folder that only one table's glob reads, as in lake/orders/*.parquet, is that table and not its origin.
    users = Counter(found.values())
    return found | {table: str(Path(found[table]).parent) for table in globbed if users[found[table]] == 1}
