"""The settings of a source: where a table is, and how its files are read."""

import codecs
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.models import Model, Texts, text_or
from fieldhealth.core.text import quoted
from fieldhealth.sources.buckets.options import SecretSettings
from fieldhealth.sources.buckets.paths import AnyPath, ObjectPath
from fieldhealth.sources.buckets.urls import is_bucket_url, split_url
from fieldhealth.sources.formats import FILE_FORMATS, format_by_ending, format_names, table_format_of
from fieldhealth.sources.listing import Listing, list_data
from fieldhealth.sources.location import Location

_DATE = re.compile(r"\{date(?::([^{}]+))?\}")
# Messages show paths. Whatever looks like a URL or a connection string may hold a password, so it is no path.
_ADDRESS = re.compile(r"(?i)://|\b(password|pwd) *=|^\w{2,}:.*@")


def _format(name: str) -> str:
    """An ending stands for its format, as xlsx does for excel."""
    if name in format_names():
        return name
    for format in FILE_FORMATS.values():
        if f".{name}" in format.endings:
            return format.name
    *others, last = map(repr, format_names())
    raise ConfigError.of(Code.VALUE, f"format cannot be {quoted(name)}", f"It must be {', '.join(others)} or {last}.")


class _FormatNames:
    """Lists the formats in the JSON Schema when that is made, so that those registered later are there too."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> dict[str, Any]:
        return {"enum": format_names(), "type": "string"}


def _delimiter(value: Any) -> Any:
    return "\t" if value in ("tab", "\\t") else value


def _catalog(value: Any) -> Any:
    if isinstance(value, str):
        return {"uri" if "://" in value else "name": value}
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)  # This refuses codecs that are not for text, such as hex.
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        hint = "Write a name such as utf-8 or cp1251."
        raise ConfigError.of(Code.VALUE, f"unknown encoding {quoted(name)}", hint) from None


class Source(Model):
    path: str = Field(
        default="",
        kw_only=False,
        description="A file, glob, folder or bucket's URL, which may hold {date}; or - for standard input.",
    )
    url: str | None = Field(default=None, description="A database, such as postgresql://host/name or sc://host.")
    catalog: Annotated[
        SecretSettings | None, BeforeValidator(_catalog, json_schema_input_type=str | dict[str, Any] | None)
    ] = Field(
        default=None, description="An Iceberg catalog: its properties as PyIceberg takes them, or its name there."
    )
    table: str | None = Field(default=None, description="In a database; by default the name that it has here.")
    storage_options: SecretSettings = Field(default={}, description="A bucket's credentials, region and endpoint.")
    format: Annotated[str, AfterValidator(_format), _FormatNames] | None = Field(
        default=None, description="By default it follows from the file's ending, or else its first bytes."
    )
    delimiter: Annotated[str, Field(pattern='^[^"\r\n]$'), BeforeValidator(_delimiter)] | None = Field(
        default=None, description="One character; by default a comma, semicolon, tab or bar, as fits."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(default=None, description="Such as cp1251.")
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    date_format: str | None = Field(default=None, pattern="%", description="As for strptime, such as %d/%m/%Y.")
    skip_rows: int | None = Field(default=None, ge=0, le=1_000, description="The lines before the header.")
    null_values: Texts | None = Field(default=None, description="The file's words for missing.")
    text: Texts = Field(default=(), description="Columns of codes to keep as text in SQL and profiles too.")
    sheet: str | None = Field(default=None, description="The name of a workbook's sheet.")

    @model_validator(mode="before")
    @classmethod
    def _a_url_is_no_path(cls, settings: dict[str, Any]) -> dict[str, Any]:
        path, url = settings.get("path"), settings.get("url")
        if settings.get("catalog") is not None:
            if path or url or not settings.get("table"):
                hint = "Write catalog: {uri: ...} and table: namespace.name."
                raise ConfigError.of(Code.MISSING_KEY, "a catalog takes a table, and no path or url", hint)
            return settings
        if bool(path) == bool(url):
            hint = "Write path: orders.csv, or url: and table: for a database."
            raise ConfigError.of(Code.MISSING_KEY, "a source needs either a path or a url", hint)
        if is_bucket_url(address := str(path or url)):
            bucket, key = split_url(address)
            return settings | {"path": f"{bucket}/{key}".removesuffix("/"), "url": None}
        return settings | {"path": "", "url": path} if _ADDRESS.search(str(path)) else settings

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        secret = ("url", "catalog", "storage_options")
        return ((key, "..." if key in secret and value else value) for key, value in super().__repr_args__())

    def __hash__(self) -> int:
        return hash((self.path, self.url, self.table))

    @property
    def title(self) -> str:
        """What a message calls files or an Iceberg table."""
        return self.path or self.table or ""

    @property
    def catalog_name(self) -> str:
        return (self.catalog or {}).get("name", "default")

    @property
    def in_bucket(self) -> bool:
        return is_bucket_url(self.path)

    @property
    def dated(self) -> bool:
        return bool(_DATE.search(self.path))

    def on(self, day: datetime) -> "Source":
        """Return the source with this day in place of {date}."""
        if not self.dated:
            return self
        path = _DATE.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), self.path)
        return self.model_copy(update={"path": path})

    def moved(self, to: "Source") -> "Source":
        """Return the same settings for another place. If that has a known ending, the ending wins over `format`."""
        format = None if format_by_ending(Path(to.path)) else self.format
        moved = {"path": to.path, "url": to.url, "format": format}
        return self.model_copy(update=moved if self.catalog is None else moved | {"catalog": None, "table": None})

    def format_of(self, file: AnyPath) -> str | None:
        return self.format or format_by_ending(file)

    def location(self, folder: Path) -> Location:
        """Return where its files are. Any URL but a bucket's is an error."""
        if self.url:
            hint = "Give the path of local files, or the URL of a bucket or a database."
            raise SourceError.of(Code.FORMAT, "the source is a URL of a kind that cannot be read", hint)
        return self._location(self.path, folder)

    def _location(self, path: str, folder: Path) -> Location:
        if not self.in_bucket:
            return Location(path, folder)
        found = ObjectPath.of(path, self.storage_options)
        return Location(found.key, found.at(""))

    def files(self, folder: Path) -> Listing:
        return list_data(self.location(folder), self.format)

    def changed(self, folder: Path) -> datetime | None:
        return self.location(folder).changed()

    def has_log(self, folder: Path) -> bool:
        """Whether it is a table with a log of its own, and not plain files."""
        if self.catalog is not None:
            return True
        return not self.url and table_format_of(self.location(folder)) is not None

    def may_be_several(self, folder: Path) -> bool:
        """Whether it is a folder or a glob, and not one file, a table with a log or a database."""
        return not (self.url or self.has_log(folder) or self.location(folder).is_one_file())

    def covers(self, path: Path, folder: Path) -> bool:
        """Whether a file at this path would be read as part of the source, on any day."""
        return bool(self.path) and self._location(_DATE.sub("*", self.path), folder).covers(path)

    def newest(self, days: Iterable[datetime], folder: Path) -> datetime | None:
        """Return the first of these days for which a path with {date} has data."""
        if not self._any_day_exists(folder):
            return None
        return next((day for day in days if self.on(day).location(folder).exists()), None)

    def first_year(self, last: int, folder: Path) -> int:
        """Return the first year up to `last` in which a path with {date} may have data."""
        fields = _DATE.sub(lambda field: (field[1] or "%F").replace("%F", "%Y-%m-%d").replace("%G", "%Y"), self.path)
        any_day = re.sub(r"(%-?[^Yy])+", "?*", fields).replace("?**", "?*")
        if self.in_bucket and not self._any_day_exists(folder):  # This one listing answers for all the years.
            return last
        years = ((year, f"{datetime(year, 1, 1):{any_day}}") for year in range(1970, last))
        return next((year for year, path in years if self._location(path, folder).exists()), last)

    def _any_day_exists(self, folder: Path) -> bool:
        """A date such as %Y/%m spans several folders."""
        any_day = _DATE.sub(lambda field: "?*" + "/?*" * (field[1] or "").count("/"), self.path)
        return self._location(any_day.replace("?**", "?*"), folder).exists()


if TYPE_CHECKING:
    SourceSetting = str | Source
else:
    SourceSetting = text_or(Source)
