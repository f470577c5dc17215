"""Where a table is: its files, or its database."""

import codecs
import glob
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.models import Model, Texts, text_or
from fieldhealth.core.text import quoted

Format = Literal["parquet", "csv", "json", "excel", "arrow", "delta"]

_KINDS: dict[Format, str] = {
    "parquet": ".parquet .pq",
    "csv": ".csv .csv.gz .tsv .tsv.gz",
    "json": ".json .json.gz .jsonl .jsonl.gz .ndjson .ndjson.gz",
    "excel": ".xlsx .xlsm .xls .ods",
    "arrow": ".arrow .arrows .feather .ipc",
}
ENDINGS = {ending: format for format, endings in _KINDS.items() for ending in endings.split()}
_ALIASES = {ending[1:]: format for ending, format in ENDINGS.items()}
_DELIMITERS = {"tab": "\t", "\\t": "\t"}
_DATE = re.compile(r"\{date(?::([^{}]+))?\}")
_ADDRESS = re.compile(r"(?i)://|\b(password|pwd) *=|^\w{2,}:.*@")  # A path is shown in messages; this never is.
_ISO_DAY = "%Y-%m-%d"


class Listing(NamedTuple):
    data: list[Path]
    others: list[Path]  # Files of another kind that lie among them.
    underscored: list[str]  # Data files that are left out for a leading _, each from that name on.


def _encoding(name: str) -> str:
    try:
        b"".decode(name), "".encode(name)
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise ConfigError.of(Code.VALUE, f"unknown encoding {quoted(name)}", "Write such as utf-8 or cp1251.") from None


class Source(Model):
    path: str = Field(
        default="", kw_only=False, description="A file, glob or folder, which may hold {date}; or - for standard input."
    )
    url: str | None = Field(default=None, description="A database: postgresql://, sc://, duckdb:// or sqlite://.")
    table: str | None = Field(default=None, description="In a database; by default the name that it has here.")
    format: Annotated[Format, BeforeValidator(lambda name: _ALIASES.get(name, name))] | None = Field(
        default=None, description="By default it follows from the file's ending, or else its first bytes."
    )
    delimiter: (
        Annotated[str, Field(pattern='^[^"\r\n]$'), BeforeValidator(lambda it: _DELIMITERS.get(it, it))] | None
    ) = Field(default=None, description="One character; by default a comma, semicolon, tab or bar, as fits.")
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
        if bool(path) == bool(url):
            hint = "Write path: orders.csv, or url: and table: for a database."
            raise ConfigError.of(Code.MISSING_KEY, "a source needs either a path or a url", hint)
        return settings | {"path": "", "url": path} if _ADDRESS.search(str(path)) else settings

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return ((key, "..." if key == "url" else value) for key, value in super().__repr_args__())

    @property
    def dated(self) -> bool:
        return bool(_DATE.search(self.path))

    def on(self, day: datetime) -> "Source":
        path = _DATE.sub(lambda field: day.strftime(field[1] or _ISO_DAY), self.path)
        return self.model_copy(update={"path": path}) if self.dated else self

    def newest(self, days: Iterable[datetime], folder: Path) -> datetime | None:
        """The first of these for which a dated path has data."""
        wild = _DATE.sub(lambda field: "/".join(["?*"] * ((field[1] or "").count("/") + 1)), self.path)
        if not expand(re.sub(r"\?\*\*", "?*", wild), folder):
            return None
        return next((day for day in days if expand(self.on(day).path, folder)), None)

    def files(self, folder: Path) -> Listing:
        named = Path(os.path.expanduser(self.path)).parts
        tops, skipped = list[Path](), list[Path]()
        for top in map(Path, expand(self.path, folder)):
            if any(hidden(part) and part not in named for part in top.parts):
                skipped.append(folder / top)
            else:
                tops.append(folder / top)
        if len(tops) == 1 and tops[0].name == Path(self.path).name and tops[0].is_file():
            return Listing(tops, [], [])
        inside = [file for top in tops if top.is_dir() for file in _walk(top, skipped)]
        taken = set(filter(self._takes, inside))
        # Writers leave manifests among their Parquet files.
        taken = {file for file in taken if self.format_of(file) == "parquet"} or taken
        data = {top for top in tops if top.is_file()} | taken
        folders = {file.parent for file in data} | (set(tops) - data)
        for parent in folders.union(*(each.parents for each in folders)):
            if (parent / "_delta_log").is_dir():
                hint = "Its Parquet files hold deleted rows too. Name the table's own folder."
                raise SourceError.of(Code.FORMAT, f"{self.path} is in a Delta table", hint)
        formats = {self.format_of(file) for file in data} - {None} or set(_KINDS)
        underscored = {
            _from_underscore(file)
            for top in skipped
            for file in (_walk(top, []) if top.is_dir() else [top])
            if _by_ending(file) in formats
        }
        return Listing(sorted(data), [file for file in inside if file not in data], sorted(underscored - {""}))

    def may_be_several(self, folder: Path) -> bool:
        """Whether it is a folder or a glob, and not one file, a Delta table or a database."""
        path = folder / os.path.expanduser(self.path)
        return not (self.url or self.path == "-" or os.path.isfile(path) or self.delta(folder))

    def changed(self, folder: Path) -> datetime | None:
        """When anything at its path was last written or moved there; None if nothing is there."""
        tops = [folder / name for name in expand(self.path, folder)]
        files = (file for top in tops for file in ([top, *_walk(top, [])] if top.is_dir() else [top]))
        times = [max(status.st_mtime, status.st_ctime) for status in map(os.stat, files)]
        return datetime.fromtimestamp(max(times), UTC) if times else None

    def delta(self, folder: Path) -> Path | None:
        """Its folder, if it is a Delta table."""
        path = folder / os.path.expanduser(self.path)
        return path if os.path.isdir(path / "_delta_log") else None

    def covers(self, path: Path, folder: Path) -> bool:
        """Whether a file at this path would be read as part of it."""
        wild, path = _DATE.sub("*", os.path.expanduser(self.path)), path.resolve()
        pattern = os.path.realpath(Path(glob.escape(str(folder)), wild)).replace("**/", "*")
        return not self.url and any(
            fnmatchcase(str(each), pattern) or each == (folder / wild).resolve() for each in (path, *path.parents)
        )

    def moved(self, to: "Source") -> "Source":
        """The same settings for another place. Its ending, if it has a known one, wins over `format`."""
        format = None if _by_ending(Path(to.path)) else self.format
        return self.model_copy(update={"path": to.path, "url": to.url, "format": format})

    def format_of(self, file: Path) -> Format | None:
        return self.format or _by_ending(file)

    def _takes(self, file: Path) -> bool:
        ending = _by_ending(file)
        return bool(ending) if self.format is None else ending == self.format or not file.suffix


if TYPE_CHECKING:
    SourceSetting = str | Source
else:
    SourceSetting = text_or(Source)


def expand(pattern: str, folder: Path) -> list[str]:
    """What a path or glob names, from `folder`. A name such as x[1].csv is a path if that path exists."""
    pattern = os.path.expanduser(pattern)
    return (
        [pattern] if os.path.exists(folder / pattern) else sorted(glob.glob(pattern, root_dir=folder, recursive=True))
    )


def _by_ending(file: Path) -> Format | None:
    return next((format for ending, format in ENDINGS.items() if file.name.lower().endswith(ending)), None)


def hidden(name: str) -> bool:
    """Writers keep markers and unfinished work under such names. A partition may be called _day=1."""
    return name.startswith(("_", ".", "~$")) and "=" not in name


def _from_underscore(file: Path) -> str:
    """Return the path from its last hidden name on, or "" if that name is hidden for another reason than a _."""
    start = max(position for position, part in enumerate(file.parts) if hidden(part))
    return "/".join(file.parts[start:]) if file.parts[start].startswith("_") else ""


def _walk(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders. What is hidden for a leading _ goes into `skipped`."""
    for entry in folder.iterdir():
        if not hidden(entry.name):
            yield from _walk(entry, skipped) if entry.is_dir() else [entry]
        elif entry.name.startswith("_"):
            skipped.append(entry)
