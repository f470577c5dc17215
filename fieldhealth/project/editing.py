"""Change one monitor in a project's YAML, and no other byte: comments, quotes and ${NAME} stay as they are."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.project import document
from fieldhealth.project.document import spelled

Edit = tuple[int, int, str]  # What to put in the place of a span of the text.

_WRITING = threading.Lock()


class _Composer(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias is an empty node at its own place, and not at its anchor's."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.SequenceNode("", [], event.start_mark, event.end_mark, flow_style=True)


def version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def edited(data: bytes, path: Path, table: str, index: int | None, settings: Mapping[str, Any]) -> bytes:
    """With these settings for the table's monitor at `index`, or for one more."""
    expected = deepcopy(document.read(path, path.name, data=data).value)
    own = expected["tables"][table] = dict(expected["tables"][table])  # An alias must not change its other uses.
    old = own["monitors"] = list(own.get("monitors") or ())
    before = {} if index is None else old[index]
    old[slice(len(old), None) if index is None else slice(index, index + 1)] = [dict(settings)]
    try:
        text = data.decode()
        newline, text = "\r\n" if "\r\n" in text else "\n", text.replace("\r\n", "\n")
        node = _value(_value(yaml.compose(text.removeprefix("\ufeff"), _Composer), "tables"), table)
        start, text = ("\ufeff", text[1:]) if text.startswith("\ufeff") else ("", text)
        edits = (
            _added(text, node, settings)
            if index is None
            else _changed(text, _value(node, "monitors").value[index], before, settings)
        )
        for begin, end, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
            text = text[:begin] + new + text[end:]
        result = (start + text.replace("\n", newline)).encode()
        if _plain(document.read(path, path.name, data=result).value) == _plain(expected):
            return result
    except (ConfigError, IndexError, StopIteration, UnicodeError, yaml.YAMLError):
        pass
    hint = "It may use an anchor or a merge there, or not be UTF-8. Change it in an editor."
    raise ConfigError.of(Code.CONFLICT, f"{path.name} cannot be changed at that place without changing more", hint)


def replace_file(path: Path, version: str, change: Callable[[bytes], bytes]) -> None:
    """All at once, and only if it is still at that version."""

    def current() -> bytes:
        if version_of(data := path.read_bytes()) != version:
            raise ConfigError.of(Code.CONFLICT, f"{path.name} has changed meanwhile", "Nothing was saved. Look again.")
        return data

    path = path.resolve()  # A link stays one.
    try:
        with _WRITING, tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            with (draft := Path(folder, path.name)).open("wb") as file:
                file.write(change(current()))
                file.flush()
                os.fsync(file.fileno())
            if not os.access(path, os.W_OK):
                raise PermissionError(13, "It is read-only")
            draft.chmod(path.stat().st_mode)
            current()
            draft.replace(path)
    except OSError as error:
        raise ConfigError.of(Code.NO_FILE, f"cannot write {path.name}", f"{error.strerror}.") from error


def _added(text: str, table: Any, settings: Mapping[str, Any]) -> Iterator[Edit]:
    item = spelled(settings)
    key, monitors = next((pair for pair in table.value if pair[0].value == "monitors"), (None, None))
    if isinstance(monitors, yaml.SequenceNode) and monitors.flow_style:
        end = _end(monitors.value[-1]) if monitors.value else monitors.start_mark.index + 1
        yield end, end, f", {item}" if monitors.value else item
    elif isinstance(monitors, yaml.SequenceNode):
        end = _line_end(text, _end(monitors))
        yield end, end, f"\n{' ' * monitors.start_mark.column}- {item}"
    elif table.flow_style:
        yield (end := _end(table.value[-1][1])), end, f", monitors: [{item}]"
    else:
        indent, end = " " * table.value[0][0].start_mark.column, _line_end(text, _end(key or table))
        yield end, end, f"\n{indent}monitors:" * (not key) + f"\n{indent}  - {item}"


def _changed(text: str, monitor: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Edit]:
    pairs = [pair for pair in monitor.value if pair[0].value != "<<"]
    for at, (key, value) in enumerate(pairs):
        start, end = key.start_mark.index, _end(value)
        if key.value in after:
            if _plain({key.value: before[key.value]}) != _plain({key.value: after[key.value]}):
                yield start, end, spelled({key.value: after[key.value]})[1:-1]
        elif not any(it.value in after for it, _ in pairs[:at]):  # The next key takes its place.
            yield start, pairs[at + 1][0].start_mark.index, ""
        elif monitor.flow_style:
            comma = text.index(",", _end(pairs[at - 1][1]))
            yield from [(comma, comma + 1, ""), (start, end, "")] if "#" in text[comma:start] else [(comma, end, "")]
        elif "#" in text[end : _line_end(text, end)]:
            yield start, text.index("#", end), ""
        else:
            yield text.rindex("\n", 0, start), _line_end(text, end), ""
    own = {key.value for key, _ in pairs}
    new = [
        spelled({key: it})[1:-1]
        for key, it in after.items()
        if key not in own and (key not in before or before[key] != it)
    ]
    end = _end(monitor.value[-1][1])
    gap, end = (", ", end) if monitor.flow_style else (f"\n{' ' * pairs[0][0].start_mark.column}", _line_end(text, end))
    yield end, end, "".join(gap + pair for pair in new)


def _value(node: Any, name: str) -> Any:
    return next(value for key, value in node.value if key.value == name)


def _end(node: Any) -> int:
    """Of its last character. PyYAML lets a block run on to the next token."""
    if isinstance(node, yaml.ScalarNode):
        return int(node.end_mark.index) - (node.end_mark.column == 0 and node.style in ("|", ">"))
    last = None if node.flow_style else node.value[-1]
    return int(node.end_mark.index) if last is None else _end(last[1] if isinstance(last, tuple) else last)


def _line_end(text: str, at: int) -> int:
    return len(text) if (found := text.find("\n", at)) < 0 else found


def _plain(value: Any) -> Any:
    """As what it says: 0.5 is "0.5", and the test null is "null"."""
    if isinstance(value, Mapping):
        return {key: _plain("null" if key == "test" and it is None else it) for key, it in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else None if value is None else str(value)
