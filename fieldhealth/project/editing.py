"""Change one monitor in a project's YAML, and no other byte: comments, quotes and ${NAME} stay as they are."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.project import document
from fieldhealth.project.yaml_edits import Composer, Edit, addition, changes, comparable, removal, value_of

_WRITING = threading.Lock()
_BOM = "\ufeff"


def version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def edited(data: bytes, path: Path, table: str, index: int | None, settings: Mapping[str, Any]) -> bytes:
    """Return the file with these settings for the table's monitor at `index`, or with a new monitor if that is None.

    A table that the file lacks is added. The edited text is parsed again, and refused unless it gives exactly the
    expected values.
    """
    expected = document.read(path, path.name, data=data).value
    tables = expected.get("tables") or {}
    monitors = list(tables.get(table, {}).get("monitors") or ())
    if index is None:
        before = {}
        monitors.append(settings)
    else:
        before = monitors[index]
        monitors[index] = settings
    # The table is copied, since an alias elsewhere may stand for the same object and must not change.
    expected["tables"] = tables | {table: tables.get(table, {}) | {"monitors": monitors}}

    def edits(text: str, root: Any) -> Iterable[Edit]:
        if index is None:
            return [addition(text, root, ["tables", table, "monitors"], settings)]
        monitor = reduce(value_of, ["tables", table, "monitors"], root).value[index]
        return changes(text, monitor, before, settings)

    return _applied(data, path, edits, expected)


def without_monitor(data: bytes, path: Path, table: str, index: int, with_comments: bool) -> bytes:
    """Return the file without the table's monitor at `index`, and without the keys that held nothing else.

    If comments stand on those lines, it is refused unless they may go too.
    """
    expected = document.read(path, path.name, data=data).value
    tables = expected["tables"]
    holders = [expected, tables, tables[table], tables[table]["monitors"]]
    depth = max((depth for depth, holder in enumerate(holders) if len(holder) > 1), default=0)
    keys = ["tables", table, "monitors", index][: depth + 1]
    del holders[depth][keys[-1]]

    def edits(text: str, root: Any) -> Iterable[Edit]:
        return [removal(text, reduce(value_of, map(str, keys[:-1]), root), keys[-1], with_comments)]

    return _applied(data, path, edits, expected)


def _applied(data: bytes, path: Path, edits: Callable[[str, Any], Iterable[Edit]], expected: Any) -> bytes:
    """`edits` takes the file's text and its root node."""
    try:
        original = data.decode()
        text = original.removeprefix(_BOM).replace("\r\n", "\n")
        root = yaml.compose(text, Composer)
        in_order = sorted(edits(text, root), key=lambda edit: (edit.start, edit.end))
        for edit in reversed(in_order):  # Two insertions at one place keep their order.
            text = text[: edit.start] + edit.text + text[edit.end :]
        if "\r\n" in original:
            text = text.replace("\n", "\r\n")
        result = text.encode("utf-8-sig" if original.startswith(_BOM) else "utf-8")
        if comparable(document.read(path, path.name, data=result).value) == comparable(expected):
            return result
    except (ConfigError, IndexError, StopIteration, UnicodeError, yaml.YAMLError):
        pass
    hint = "It may use an anchor or a merge there, or not be UTF-8. Change it in an editor."
    raise ConfigError.of(Code.CONFLICT, f"{path.name} cannot be changed at that place without changing more", hint)


def replace_file(path: Path, version: str, change: Callable[[bytes], bytes]) -> None:
    """Replace the file atomically with `change` of its bytes, but only if it is still at that version."""

    def current() -> bytes:
        if version_of(data := path.read_bytes()) != version:
            raise ConfigError.of(Code.CONFLICT, f"{path.name} has changed meanwhile", "Nothing was saved. Look again.")
        return data

    path = path.resolve()  # Replace a symbolic link's target, and not the link.
    try:
        with _WRITING, tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            with (draft := Path(folder, path.name)).open("wb") as file:
                file.write(change(current()))
                file.flush()
                os.fsync(file.fileno())
            if not os.access(path, os.W_OK):
                raise PermissionError(13, "It is read-only")
            draft.chmod(path.stat().st_mode)
            current()  # Someone may have saved the file while the change was being checked.
            draft.replace(path)
    except OSError as error:
        raise ConfigError.of(Code.NO_FILE, f"cannot write {path.name}", f"{error.strerror}.") from error
