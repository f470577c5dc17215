"""Lay the suggestions out as a short YAML file, with comments."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldhealth.onboarding.monitors import Draft
from fieldhealth.project.document import spelled
from fieldhealth.sources import Source

URL_NAME = "DATABASE_URL"
_HEAD = (
    "# Suggested by fieldhealth init. Keep what matters, and delete the rest.",
    "# `watch` learns what is normal for each column. The other tests hold for the data as it is today.",
)
_ALL_RECORDS = "# With `timestamp: none`, a test looks at all records and not at one window."
_REMARKS = {"allow_empty": "the exact tests pass in a window with no rows", "delay": "its newest rows are that old"}


def project_text(drafts: Mapping[str, Draft], timezone: str, holidays: Sequence[str], folder: Path) -> str:
    """Paths are written as seen from `folder`."""
    lines = list(_HEAD)
    if any("timestamp" in it.settings for draft in drafts.values() for it in draft.suggestions):
        lines.append(_ALL_RECORDS)
    if timezone != "UTC":
        lines.append(f"timezone: {timezone}")
    if holidays:
        lines.append(f"defaults: {_yaml({'holidays': holidays})}")
    lines.append("tables:")
    for name, draft in drafts.items():
        lines += _table_lines(name, draft, folder)
    return "\n".join(lines).rstrip() + "\n"


def _table_lines(name: str, draft: Draft, folder: Path) -> Iterator[str]:
    yield f"  {_yaml(name)}:"
    yield f"    source: {_source(draft.job.data, folder)}"
    for key, value in draft.settings.items():
        yield _with_remark(f"    {key}: {_yaml(value)}", _REMARKS.get(key))
    yield "    monitors:"
    yield from (_with_remark(f"      - {_yaml(it.settings)}", it.remark) for it in draft.suggestions)
    yield ""


def _with_remark(line: str, remark: str | None) -> str:
    return f"{line}  # {remark}" if remark else line


def _source(source: Source, folder: Path) -> str:
    if source.url:
        key, location = "url", '"${' + URL_NAME + '}"'
    elif source.path.startswith("~") or Path(source.path).is_absolute():
        key, location = "path", _yaml(source.path)
    else:
        key, location = "path", _yaml(Path(os.path.relpath(source.path, folder)).as_posix())
    return f"{{{key}: {location}, table: {_yaml(source.table)}}}" if source.table else location


def _yaml(value: Any) -> str:
    """Escape ${NAME}, so that a name from the data is never taken for a substitution."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", spelled(value))
