"""Ask an Iceberg catalog for its tables. Nothing is ever written to it."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import StaticTable, Table
from pyiceberg.utils.config import Config
from requests import RequestException

from fieldhealth.core.background import BackgroundCall
from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.buckets.failures import remember_secrets
from fieldhealth.sources.iceberg.file_io import BucketIO, io_properties
from fieldhealth.sources.table import reading

T = TypeVar("T")
Settings = Mapping[str, str]

_REFUSALS = (
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.AuthorizationExpiredError,
)


def table_at(metadata_file: str, storage_options: Settings) -> Table:
    return _with_own_io(StaticTable.from_metadata(metadata_file, io_properties(storage_options)), storage_options)


def table_in(properties: Settings, name: str, folder: Path, storage_options: Settings) -> Table:
    def load(catalog: Catalog) -> Table:
        try:
            return _with_own_io(catalog.load_table(name), storage_options)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError, exceptions.NoSuchIdentifierError):
            hint = (
                "Write namespace.table, in its own case. In a SQL catalog, name must be the one that its writers use."
            )
            raise SourceError.of(Code.NO_SOURCE, f"the catalog {catalog.name} has no table {name}", hint) from None

    return _ask(properties, folder, storage_options, name, load)


def tables_in(properties: Settings, folder: Path, may_hold_tables: Callable[[str], bool]) -> list[tuple[str, ...]]:
    """Return each table's namespace and name. Only the namespaces whose names pass the test are looked into."""

    def namespaces(catalog: Catalog, parent: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for namespace in catalog.list_namespaces(parent):
            # A catalog without nested namespaces may ignore the parent.
            if len(namespace) > len(parent) and may_hold_tables(".".join(namespace)):
                yield namespace
                yield from namespaces(catalog, namespace)

    def tables(catalog: Catalog) -> list[tuple[str, ...]]:
        return sorted(table for namespace in namespaces(catalog, ()) for table in catalog.list_tables(namespace))

    return _ask(properties, folder, {}, "its tables", tables, lists=True)


def _with_own_io(table: Table, storage_options: Settings) -> Table:
    """A catalog or a table may name another FileIO. Its properties may hold credentials that the catalog hands out."""
    remember_secrets({name: value for name, value in table.io.properties.items() if isinstance(value, str)})
    table.io = BucketIO({**table.io.properties, **io_properties(storage_options)})
    return table


def _ask(
    given: Settings, folder: Path, options: Settings, what: str, question: Callable[[Catalog], T], lists: bool = False
) -> T:
    """PyIceberg would wait for ever for a silent catalog. An answer may repeat credentials, so none is shown."""
    properties = dict(given)
    name = properties.pop("name", None) or Config().get_default_catalog_name()
    configured = {key: it for key, it in (Config().get_catalog_config(name) or {}).items() if isinstance(it, str)}
    remember_secrets(configured | properties)
    if uri := properties.get("uri"):
        properties["uri"] = _sql_uri(uri, folder)
    properties = {"init_catalog_tables": "false"} | properties | io_properties(options)

    def ask() -> T:
        catalog = load_catalog(name, **properties)
        try:
            return question(catalog)
        finally:
            catalog.close()

    seconds = tuning.catalog_seconds * (10 if lists else 1)
    hint = "Check its uri and the network."
    with reading(f"{what} in the catalog {name}"):
        try:
            return BackgroundCall(ask, seconds).result()
        except TimeoutError:
            reason = f"it did not answer within {seconds:g} seconds"
        except _REFUSALS:
            reason, hint = "access is denied", "Check its credential or token."
        except (exceptions.RESTError, RequestException) as error:
            reason = f"the request failed ({type(error).__name__})"
    raise SourceError.of(Code.CONNECTION, f"cannot read {what} in the catalog {name}: {reason}", hint)


def _sql_uri(uri: str, folder: Path) -> str:
    """A SQLite file's path starts at the project's folder, and SQLite must not make the file."""
    scheme, _, rest = uri.partition("://")
    if scheme in ("postgres", "postgresql"):
        return f"postgresql+psycopg://{rest}"
    if scheme != "sqlite":
        return uri
    file = folder / os.path.expanduser(rest.removeprefix("/"))
    if not os.path.isfile(file):
        raise SourceError.of(Code.NO_SOURCE, f"no catalog at {file}", f"Paths start at {folder.resolve()}.")
    return f"sqlite:///{file}"
