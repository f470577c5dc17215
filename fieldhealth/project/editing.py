"""Change one monitor in a project's YAML, and no other byte: comments, quotes and ${NAME} stay as they are."""

import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.project import document
from fieldhealth.project.document import spelled

_WRITING = threading.Lock()
_BOM = "\ufeff"


class Edit(NamedTuple):
    """The text that replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str = ""


class _Composer(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """PyYAML gives an alias the position of its anchor, so return an empty node at the alias's own position."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.SequenceNode("", [], event.start_mark, event.end_mark, flow_style=True)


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
            return [_addition(text, root, ["tables", table, "monitors"], settings)]
        monitor = _value(_value(_value(root, "tables"), table), "monitors").value[index]
        return _changes(text, monitor, before, settings)

    return _applied(data, path, edits, expected)


def without_monitor(data: bytes, path: Path, table: str, index: int) -> bytes:
    """Return the file without the table's monitor at `index`, and without the keys that held nothing else."""
    expected = document.read(path, path.name, data=data).value
    tables = expected["tables"]
    holders = [expected, tables, tables[table], tables[table]["monitors"]]
    depth = max((depth for depth, holder in enumerate(holders) if len(holder) > 1), default=0)
    keys = ["tables", table, "monitors", index][: depth + 1]
    del holders[depth][keys[-1]]
    return _applied(
        data, path, lambda text, root: [_removal(text, reduce(_value, map(str, keys[:-1]), root), keys[-1])], expected
    )


def _applied(data: bytes, path: Path, edits: Callable[[str, Any], Iterable[Edit]], expected: Any) -> bytes:
    """`edits` takes the file's text and its root node."""
    try:
        original = data.decode()
        text = original.removeprefix(_BOM).replace("\r\n", "\n")
        root = yaml.compose(text, _Composer)
        for edit in sorted(edits(text, root), key=lambda edit: (edit.start, edit.end), reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        if "\r\n" in original:
            text = text.replace("\n", "\r\n")
        result = text.encode("utf-8-sig" if original.startswith(_BOM) else "utf-8")
        if _comparable(document.read(path, path.name, data=result).value) == _comparable(expected):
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


def _addition(text: str, node: Any, keys: list[str], settings: Mapping[str, Any]) -> Edit:
    """Append a monitor to the list at these keys, and add the keys that are missing, in the style that is there."""
    if not keys:
        item = spelled(settings)
        if not node.flow_style:
            return _insert(_line_end(text, _end(node)), f"\n{' ' * node.start_mark.column}- {item}")
        return _append_in_flow(node, item)
    key, inner = next(((key, value) for key, value in node.value if key.value == keys[0]), (None, None))
    if isinstance(inner, yaml.CollectionNode):
        return _addition(text, inner, keys[1:], settings)
    if node.flow_style:
        nested: Any = [settings]
        for name in reversed(keys[1:]):
            nested = {name: nested}
        return _append_in_flow(node, _entry(keys[0], nested))
    lines = [f"{spelled(name)}:" for name in keys] + [f"- {spelled(settings)}"]
    indented = [f"{_new_line(node)}{'  ' * depth}{line}" for depth, line in enumerate(lines)]
    return _insert(_line_end(text, _end(key or node)), "".join(indented[1:] if key else indented))


def _removal(text: str, node: Any, key: object) -> Edit:
    """Remove an item from a list, or a key from a mapping. One with a comment is left, so the edit is refused."""
    is_list = isinstance(node, yaml.SequenceNode)
    pairs = [(item, item) for item in node.value] if is_list else node.value
    at = next(at for at, (name, _) in enumerate(pairs) if (at if is_list else name.value) == key)
    start, end = pairs[at][0].start_mark.index, _end(pairs[at][1])
    if not node.flow_style:
        start, end = text.rfind("\n", 0, start) + 1, _line_end(text, end) + 1
    elif at:
        start = _end(pairs[at - 1][1])
    else:
        end = pairs[1][0].start_mark.index
    has_comment = re.search(r"(^|\s)#", text[start:end])
    return Edit(start, start if has_comment else end)


def _append_in_flow(node: Any, item: str) -> Edit:
    if not node.value:
        return _insert(node.start_mark.index + 1, item)
    return _insert(_end_of_entries(node) if isinstance(node, yaml.MappingNode) else _end(node.value[-1]), f", {item}")


def _changes(text: str, monitor: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Edit]:
    """Rewrite the keys that changed, remove those that are gone but not their comments, and append the new ones."""
    keys = [key for key, _ in monitor.value if key.value != "<<"]
    ends = [_end(value) for key, value in monitor.value if key.value != "<<"]
    for index, key in enumerate(keys):
        name, start, end = key.value, key.start_mark.index, ends[index]
        if name in after:
            if _comparable(before[name], name) != _comparable(after[name], name):
                yield Edit(start, end, _entry(name, after[name]))
        elif not any(earlier.value in after for earlier in keys[:index]):  # It is first, so the next key moves up.
            yield Edit(start, keys[index + 1].start_mark.index)
        elif monitor.flow_style:
            comma = text.index(",", ends[index - 1])
            if "#" in text[comma:start]:
                yield from (Edit(comma, comma + 1), Edit(start, end))
            else:
                yield Edit(comma, end)
        elif "#" in text[end : _line_end(text, end)]:
            yield Edit(start, text.index("#", end))
        else:
            yield Edit(text.rindex("\n", 0, start), _line_end(text, end))
    # A value that comes from a merge key is in `before` but not in the text. It is written only if it changed.
    written = {key.value for key in keys}
    new = [
        _entry(name, value)
        for name, value in after.items()
        if name not in written and (name, value) not in before.items()
    ]
    if monitor.flow_style:
        yield _insert(_end_of_entries(monitor), "".join(f", {entry}" for entry in new))
    else:
        yield _insert(_line_end(text, _end(monitor)), "".join(_new_line(monitor) + entry for entry in new))


def _insert(position: int, text: str) -> Edit:
    return Edit(position, position, text)


def _entry(key: str, value: Any) -> str:
    return spelled({key: value}).removeprefix("{").removesuffix("}")


def _new_line(mapping: Any) -> str:
    """A line break, and the indentation of the mapping's keys."""
    first_key, _ = mapping.value[0]
    return "\n" + " " * int(first_key.start_mark.column)


def _value(node: Any, name: str) -> Any:
    return next(value for key, value in node.value if key.value == name)


def _end(node: Any) -> int:
    """The position after a node's last character. PyYAML's own end mark of a block is at the next token."""
    if isinstance(node, yaml.ScalarNode):
        ends_with_line_break = node.style in ("|", ">") and node.end_mark.column == 0
        return int(node.end_mark.index) - (1 if ends_with_line_break else 0)
    if node.flow_style:
        return int(node.end_mark.index)
    return _end_of_entries(node) if isinstance(node, yaml.MappingNode) else _end(node.value[-1])


def _end_of_entries(mapping: Any) -> int:
    _, last_value = mapping.value[-1]
    return _end(last_value)


def _line_end(text: str, position: int) -> int:
    return (text + "\n").index("\n", position)


def _comparable(value: Any, key: str = "") -> Any:
    """Turn all values into text, so that 0.5 equals "0.5", and the test null equals "null"."""
    if isinstance(value, Mapping):
        return {name: _comparable(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    if value is None:
        return "null" if key == "test" else None
    return str(value)
