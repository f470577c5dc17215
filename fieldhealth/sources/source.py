"""Where a table's files are."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fieldhealth.errors import Code, SourceError
from fieldhealth.models import Model, text_or

Format = Literal["parquet", "csv"]

ENDINGS: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv"}
_DATE = re.compile(r"\{date(?::([^{}]+))?\}")
_ISO_DAY = "%Y-%m-%d"


class Source(Model):
    path: str = Field(kw_only=False, min_length=1, description="A file, glob or folder; may hold {date}.")
    format: Format | None = Field(default=None, description="By default it follows from the file's ending.")
    null_values: Sequence[str] | None = Field(default=None, description="A CSV file's words for missing.")

    @property
    def dated(self) -> bool:
        return bool(_DATE.search(self.path))

    def on(self, day: datetime) -> "Source":
        path = _DATE.sub(lambda field: day.strftime(field[1] or _ISO_DAY), self.path)
        return self.model_copy(update={"path": path}) if self.dated else self

    def deliveries(self, folder: Path) -> Iterator[datetime]:
        """The dates in the names of the files that a dated path matches."""
        spelled = _DATE.sub(lambda field: re.sub("%(.)", "\0\\1", field[1] or _ISO_DAY), os.path.expanduser(self.path))
        directives = re.findall("\0(.)", spelled)
        wild = {"*": ".*?", "?": ".", "\0Y": "([0-9]{4})", "\0j": "([0-9]{3})"}
        regex = "".join(
            wild.get(part) or (r"([0-9]{2}|[^\W\d]+)" if part[0] == "\0" else re.escape(part))
            for part in re.findall("\0.|.", spelled)
        )
        for name in expand(re.sub("(\0.)+\\*?", "*", spelled), folder):
            if found := re.fullmatch(regex, name):
                fields = dict(zip(directives, found.groups(), strict=True))
                with suppress(ValueError):
                    yield datetime.strptime(" ".join(fields.values()), " ".join(f"%{key}" for key in fields))

    def files(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The data files, and the other files that lie among them in a folder."""
        if "://" in self.path:
            raise SourceError.of(Code.FORMAT, "the source is a URL", "Give the path of local files.")
        tops = [folder / name for name in expand(self.path, folder)]
        if len(tops) == 1 and tops[0].name == Path(self.path).name and tops[0].is_file():
            return tops, []
        inside = [file for top in tops if top.is_dir() for file in _walk(top)]
        data = {top for top in tops if top.is_file() and not _hidden(top)} | set(filter(self._takes, inside))
        for parent in {parent for file in data for parent in file.parents} | set(tops):
            if (parent / "_delta_log").is_dir():
                hint = "Its Parquet files hold deleted rows too. Pass polars.scan_delta's frame instead."
                raise SourceError.of(Code.FORMAT, f"{self.path} is in a Delta table", hint)
        return sorted(data), [file for file in inside if file not in data]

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
    return [pattern] if (folder / pattern).exists() else sorted(glob.glob(pattern, root_dir=folder, recursive=True))


def _by_ending(file: Path) -> Format | None:
    return next((format for ending, format in ENDINGS.items() if file.name.lower().endswith(ending)), None)


def _hidden(entry: Path) -> bool:
    """Writers keep markers and unfinished work under such names. A partition may be called _day=1."""
    return entry.name.startswith(("_", ".")) and "=" not in entry.name


def _walk(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if not _hidden(entry):
            yield from _walk(entry) if entry.is_dir() else [entry]
