"""Lay the suggestions out as a short YAML file, with comments."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldhealth.onboarding.discovery import Pattern
from fieldhealth.onboarding.monitors import MANY_TABLES, Draft, Suggestion
from fieldhealth.onboarding.sharing import split_shared
from fieldhealth.project.document import spelled
from fieldhealth.sources import Source

URL_NAME = "DATABASE_URL"
_HEAD = (
    "# Suggested by fieldhealth init. Keep what matters, and delete the rest.",
    "# `watch` learns what is normal for each column. The other tests hold for the data as it is today.",
)
_ALL_RECORDS = "# With `timestamp: none`, a test looks at all records and not at one window."
_REMARKS = {"allow_empty": "no rows is no fault, unless watch expects some", "delay": "its newest rows are that old"}
_SET = "common"


def project_text(
    drafts: Mapping[str, Draft],
    pattern: Pattern | None,
    timezone: str,
    holidays: Sequence[str],
    channels: Sequence[str],
    folder: Path,
) -> str:
    """With a `pattern`, the tables are discovered. Paths are written as seen from `folder`."""
    shared, own = split_shared(drafts)
    defaults: dict[str, Any] = {"schedule": "daily"} if shared or pattern else {}
    if holidays:
        defaults["holidays"] = holidays
    lines = list(_HEAD)
    if any("timestamp" in it.settings for draft in drafts.values() for it in draft.suggestions):
        lines.append(_ALL_RECORDS)
    lines += channels
    if timezone != "UTC":
        lines.append(f"timezone: {timezone}")
    if defaults:
        lines += [f"defaults: {_yaml(defaults)}", ""]
    if pattern:
        lines += _discover_lines(pattern, shared, folder)
    elif shared:
        lines += ["monitor_sets:", f"  {_SET}:", *_monitor_lines(shared, "    "), ""]
        own = {name: [Suggestion({"use": _SET}), *monitors] for name, monitors in own.items()}
    tables: list[str] = []
    for name, draft in drafts.items():
        settings = {key: value for key, value in draft.settings.items() if defaults.get(key) != value}
        # A discovered table finds its own timestamp, and watch its own key.
        if pattern and len(drafts) > MANY_TABLES and not own[name] and settings.keys() <= {"timestamp", "key"}:
            continue
        body = [] if pattern else [f"    source: {_source(draft.job.data, folder)}"]
        body += [_with_remark(f"    {key}: {_yaml(value)}", _REMARKS.get(key)) for key, value in settings.items()]
        if own[name]:
            body += ["    monitors:", *_monitor_lines(own[name], "      ")]
        if body:
            tables += [f"  {_yaml(name)}:", *body, ""]
    return "\n".join([*lines, "tables:", *tables] if tables else lines).rstrip() + "\n"


def _discover_lines(pattern: Pattern, shared: Sequence[Suggestion], folder: Path) -> Iterator[str]:
    yield "discover:  # A new table is watched from the next run. `each` applies where a table has that column."
    yield f"  - source: {_source(pattern.source, folder)}"
    if pattern.exclude:
        yield f"    exclude: {_yaml(pattern.exclude)}"
    yield from ("    timestamp: auto", "    monitors:", *_monitor_lines(shared, "      "), "")


def _monitor_lines(suggestions: Iterable[Suggestion], indent: str) -> Iterator[str]:
    return (_with_remark(f"{indent}- {_yaml(it.settings)}", it.remark) for it in suggestions)


def _with_remark(line: str, remark: str | None) -> str:
    return f"{line}  # {remark}" if remark else line


def _source(source: Source, folder: Path) -> str:
    if source.url:
        key, location = "url", '"${' + URL_NAME + '}"'
    elif source.in_bucket or source.path.startswith("~") or Path(source.path).is_absolute():
        key, location = "path", _yaml(source.path)
    else:
        key, location = "path", _yaml(Path(os.path.relpath(source.path, folder)).as_posix())
    return f"{{{key}: {location}, table: {_yaml(source.table)}}}" if source.table else location


def _yaml(value: Any) -> str:
    """Escape ${NAME}, so that a name from the data is never taken for a substitution."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", spelled(value))
