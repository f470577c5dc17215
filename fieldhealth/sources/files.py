"""Where a table's files are, and which reader they need."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl
from pydantic import Field

from fieldhealth.errors import Code, SourceError
from fieldhealth.models import Model, text_or
from fieldhealth.sources.csv import read_csv
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.table import POLARS_ERRORS, Table, Wanted, unreadable
from fieldhealth.text import count

Format = Literal["parquet", "csv"]

_ENDINGS: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv"}
_DATE = re.compile(r"\{date(?::([^{}]+))?\}")


class Source(Model):
    path: str = Field(
        kw_only=False, min_length=1, description="A file, glob or folder; may hold {date:%Y%m%d}."
    )
    format: Format | None = Field(default=None, description="By default it follows from the file's ending.")
    null_values: Sequence[str] | None = Field(
        default=None, description="The words for missing in a CSV file."
    )

    @property
    def dated(self) -> bool:
        return bool(_DATE.search(self.path))

    def on(self, day: datetime) -> "Source":
        path = _DATE.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), self.path)
        return self.model_copy(update={"path": path}) if self.dated else self

    def deliveries(self, folder: Path) -> Iterator[datetime]:
        """The dates in the names of the files that a dated path matches."""
        pieces = _DATE.split(self.path)
        texts, formats = pieces[::2], [piece or "%Y-%m-%d" for piece in pieces[1::2]]
        wild = [re.sub("%.", "*", format) for format in formats]
        fields = [re.sub(r"\\\*|\\\?", "[^/]*?", re.escape(text)) for text in texts]
        dates = [
            f"({re.sub('%[^bBaA]', '[0-9]+', re.sub('%[bBaA]', '[A-Za-z]+', re.escape(f)))})" for f in formats
        ]
        regex = "".join(text + date for text, date in zip(fields, [*dates, ""], strict=True))
        pattern = "".join(text + date for text, date in zip(texts, [*wild, ""], strict=True))
        for name in _glob(re.sub(r"\*+", "*", pattern), folder):
            if found := re.fullmatch(regex, name):
                yield from _read_date(formats, found.groups())

    def files(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The data files, and the other files that lie among them in a folder."""
        if "://" in self.path:
            raise SourceError.of(Code.FORMAT, "the source is a URL", "Give the path of local files.")
        whole = folder / os.path.expanduser(self.path)  # noqa: PTH111 (Path.expanduser raises on ~nobody)
        if whole.is_file():
            return [whole], []
        tops = [whole] if whole.is_dir() else [folder / name for name in _glob(self.path, folder)]
        data = [top for top in tops if top.is_file() and not top.name.startswith(("_", "."))]
        inside = [file for top in tops if top.is_dir() for file in _walk(top)]
        data += [file for file in inside if self._takes(file)]
        for parent in {parent for file in data for parent in file.parents}:
            if (parent / "_delta_log").is_dir():
                hint = "Its Parquet files hold deleted rows too. Read it with polars.scan_delta and pass the frame."
                raise SourceError.of(Code.FORMAT, f"{self.path} is in a Delta table", hint)
        return sorted(set(data)), [file for file in inside if not self._takes(file)]

    def _takes(self, file: Path) -> bool:
        ending = _format(file)
        return bool(ending) if self.format is None else ending == self.format or not file.suffix


if TYPE_CHECKING:
    SourceSetting = str | Source
else:
    SourceSetting = text_or(Source)


def read_files(name: str, source: Source, folder: Path, wanted: Wanted) -> Table:
    try:
        files, others = source.files(folder)
        if not files:
            hint = f"Paths start at {folder.resolve()}; a folder's files must end in {', '.join(_ENDINGS)}."
            raise SourceError.of(Code.NO_SOURCE, f"no data at {source.path}", hint)
        formats = {source.format or _format(file) for file in files}
        if formats == {"csv"}:
            table = read_csv(name, files, source.null_values, wanted)
        elif formats == {"parquet"}:
            table = read_polars(name, _scan_parquet(files), wanted)
        else:
            hint = "Name files of one kind, or write source: {path: ..., format: csv} (or parquet)."
            raise SourceError.of(Code.FORMAT, f"cannot tell whether {source.path} is Parquet or CSV", hint)
    except (*POLARS_ERRORS, ValueError) as error:
        raise unreadable(source.path, error) from error
    table.path = source.path
    if others:
        table.notes.append(f"left out {count(len(others), 'file')} of another kind, such as {others[0].name}")
    return table


def _scan_parquet(files: list[Path]) -> pl.LazyFrame:
    hive = any("=" in part for part in files[0].parent.parts)
    return pl.scan_parquet(files, glob=False, hive_partitioning=hive, extra_columns="ignore")


def _format(file: Path) -> Format | None:
    return next((format for ending, format in _ENDINGS.items() if file.name.lower().endswith(ending)), None)


def _glob(pattern: str, folder: Path) -> list[str]:
    return glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True)  # noqa: PTH111, PTH207


def _walk(folder: Path) -> Iterator[Path]:
    """Writers keep markers and unfinished work under names that start with _ or a dot."""
    for entry in folder.iterdir():
        if "=" in entry.name.lstrip("_") or not entry.name.startswith(("_", ".")):
            yield from _walk(entry) if entry.is_dir() else [entry]


def _read_date(formats: Sequence[str], texts: Sequence[str]) -> Iterator[datetime]:
    # strptime refuses a directive that comes twice, as in {date:%Y}/{date:%Y%m%d}.csv.
    fields: dict[str, str] = {}
    for format, text in sorted(zip(formats, texts, strict=True), key=lambda pair: -len(pair[0])):
        if not any(directive in "".join(fields) for directive in re.findall("%.", format)):
            fields[format] = text
    with suppress(ValueError, re.error):
        yield datetime.strptime("/".join(fields), "/".join(fields.values()))
