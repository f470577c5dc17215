"""The smallest changes to YAML text that give it other values. They keep its comments and its style."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import yaml

from fieldhealth.project.document import spelled


class Edit(NamedTuple):
    """The text that replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str = ""


class Composer(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """PyYAML gives an alias the position of its anchor, so return an empty node at the alias's own position."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.SequenceNode("", [], event.start_mark, event.end_mark, flow_style=True)


def addition(text: str, node: Any, keys: list[str], settings: Mapping[str, Any]) -> Edit:
    """Append a mapping to the list at these keys, and add the keys that are missing, in the style that is there."""
    if not keys:
        if node.flow_style:
            return _append_in_flow(node, spelled(settings))
        indent = " " * node.start_mark.column
        return _insert(_line_end(text, _end(node)), f"\n{indent}- {_list_item(settings, len(indent) + 2)}")
    key, inner = next(((key, value) for key, value in node.value if key.value == keys[0]), (None, None))
    if isinstance(inner, yaml.CollectionNode):
        return addition(text, inner, keys[1:], settings)
    if node.flow_style:
        nested: Any = [settings]
        for name in reversed(keys[1:]):
            nested = {name: nested}
        return _append_in_flow(node, _entry(keys[0], nested))
    item = _list_item(settings, _indent(node) + 2 * len(keys) + 2)
    lines = [f"{spelled(name)}:" for name in keys] + [f"- {item}"]
    indented = [f"{_new_line(node)}{'  ' * depth}{line}" for depth, line in enumerate(lines)]
    return _insert(_line_end(text, _end(key or node)), "".join(indented[1:] if key else indented))


def removal(text: str, node: Any, key: object, with_comments: bool) -> Edit:
    """Remove an item from a list, or a key from a mapping. One with a comment is left, unless `with_comments`."""
    is_list = isinstance(node, yaml.SequenceNode)
    pairs = [(item, item) for item in node.value] if is_list else node.value
    at = next(at for at, (name, _) in enumerate(pairs) if (at if is_list else name.value) == key)
    start, end = pairs[at][0].start_mark.index, _end(pairs[at][1])
    if not node.flow_style:
        start, end = _line_start(text, _dash(text, start) if is_list else start), _line_end(text, end) + 1
    elif at:
        start = _end(pairs[at - 1][1])
    else:
        end = pairs[1][0].start_mark.index
    is_kept = not with_comments and _comments(text, start, end, pairs[at])
    return Edit(start, start if is_kept else end)


def changes(text: str, mapping: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Edit]:
    """Rewrite the keys that changed, remove those that are gone but not their comments, and append the new ones."""
    pairs = [(key, value) for key, value in mapping.value if key.value != "<<"]
    for index, (key, value) in enumerate(pairs):
        name, start, end = key.value, key.start_mark.index, _end(value)
        if name in after:
            if comparable(before[name], name) != comparable(after[name], name):
                yield from _value_changes(text, mapping, (key, value), before[name], after[name])
        elif not any(earlier.value in after for earlier, _ in pairs[:index]):  # It is first, so the next key moves up.
            following = pairs[index + 1][0].start_mark.index
            yield Edit(start, following, _comment_lines(text, start, following, (key, value), _new_line(mapping)))
        elif mapping.flow_style:
            comma = text.index(",", _end(pairs[index - 1][1]))
            if "#" in text[comma:start]:
                yield from (Edit(comma, comma + 1), Edit(start, end))
            else:
                yield Edit(comma, end)
        else:
            yield _without_lines(text, start, (key, value))
    # A value that comes from a merge key is in `before` but not in the text. It is written only if it changed.
    written = {key.value for key, _ in pairs}
    new = [(name, it) for name, it in after.items() if name not in written and (name, it) not in before.items()]
    if mapping.flow_style:
        yield _insert(_end_of_entries(mapping), "".join(f", {_entry(*pair)}" for pair in new))
    else:
        lines = (_new_line(mapping) + _block_entry(*pair, _indent(mapping)) for pair in new)
        yield _insert(_line_end(text, _end(mapping)), "".join(lines))


def value_of(mapping: Any, name: str) -> Any:
    return next(value for key, value in mapping.value if key.value == name)


def comparable(value: Any, key: str = "") -> Any:
    """Turn all values into text, so that 0.5 equals "0.5", and the test null equals "null"."""
    if isinstance(value, Mapping):
        return {name: comparable(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if value is None:
        return "null" if key == "test" else None
    return str(value)


def _value_changes(text: str, mapping: Any, pair: tuple[Any, Any], before: Any, after: Any) -> Iterator[Edit]:
    """Change a block from within. Any other value is written anew, below the comments that stood in it."""
    key, node = pair
    is_block = isinstance(node, yaml.CollectionNode) and not node.flow_style
    if is_block and isinstance(before, Mapping) and isinstance(after, Mapping) and before.keys() & after.keys():
        yield from changes(text, node, before, after)
    elif is_block and isinstance(before, list) and isinstance(after, list) and after:
        yield from _list_changes(text, node, before, after)
    else:
        start, end = key.start_mark.index, _end(node)
        entry = _entry(key.value, after)
        if not mapping.flow_style:
            entry = _block_entry(key.value, after, _indent(mapping), was_block=_is_block_text(node))
        if "\n" in entry:  # A comment after the old value would become part of the new text.
            end = _line_end(text, end)
        yield Edit(start, end, _comment_lines(text, start, end, pair, _new_line(mapping)) + entry)


def _list_changes(text: str, node: Any, before: Sequence[Any], after: Sequence[Any]) -> Iterator[Edit]:
    """The items that stay keep their lines. An item that goes leaves its comment."""
    old, new = ([repr(comparable(item)) for item in items] for items in (before, after))
    dashes = [_dash(text, item.start_mark.index) for item in node.value]
    new_line = "\n" + " " * (dashes[0] - _line_start(text, dashes[0]))
    for kind, first, last, first_new, last_new in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        lines = "".join(f"{new_line}- {spelled(item)}" for item in after[first_new:last_new])
        yield from (_without_lines(text, dashes[at], [node.value[at]]) for at in range(first, last))
        position = _line_end(text, _end(node.value[last - 1])) if last else _line_start(text, dashes[0]) - 1
        yield _insert(position, lines)


def _without_lines(text: str, start: int, nodes: Sequence[Any]) -> Edit:
    """Remove the lines of these nodes, apart from their comments."""
    line_start, end = _line_start(text, start), _line_end(text, _end(nodes[-1]))
    indent = " " * (start - line_start)
    return Edit(line_start - 1, end, "".join(f"\n{indent}{it}" for it in _comments(text, start, end, nodes)))


def _comment_lines(text: str, start: int, end: int, nodes: Sequence[Any], new_line: str) -> str:
    return "".join(comment + new_line for comment in _comments(text, start, end, nodes))


def _comments(text: str, start: int, end: int, nodes: Sequence[Any]) -> list[str]:
    """The comments in a part of the text. A # in one of the nodes' values starts none."""
    between = []
    for scalar in _scalars(nodes):
        first = scalar.start_mark.index
        between.append(text[start : _line_end(text, first) if _is_block_text(scalar) else first])
        start = _end(scalar)
    return [comment for part in (*between, text[start:end]) for comment in re.findall(r"#.*", part)]


def _scalars(nodes: Sequence[Any]) -> Iterator[Any]:
    for node in nodes:
        if isinstance(node, yaml.ScalarNode):
            yield node
        else:
            yield from _scalars(node if isinstance(node, tuple) else node.value)


def _list_item(settings: Mapping[str, Any], indent: int) -> str:
    """A mapping stands on one line, unless it has text of several lines."""
    entries = [_block_entry(name, value, indent) for name, value in settings.items()]
    return f"\n{' ' * indent}".join(entries) if any("\n" in entry for entry in entries) else spelled(settings)


def _block_entry(key: str, value: Any, indent: int, was_block: bool = False) -> str:
    """Text of several lines is written after a |, if that can hold it exactly."""
    if isinstance(value, str) and (was_block or "\n" in value):
        lines = value.removesuffix("\n").split("\n")
        if lines[0][:1].strip() and lines[-1].strip() and all(it.expandtabs().isprintable() for it in lines):
            body = "".join(f"\n{' ' * (indent + 2)}{line}" if line else "\n" for line in lines)
            header = "|" if value.endswith("\n") else "|-"
            return f"{spelled(key)}: {header}{body}"
    return _entry(key, value)


def _entry(key: str, value: Any) -> str:
    return spelled({key: value}).removeprefix("{").removesuffix("}")


def _append_in_flow(node: Any, item: str) -> Edit:
    if not node.value:
        return _insert(node.start_mark.index + 1, item)
    return _insert(_end_of_entries(node) if isinstance(node, yaml.MappingNode) else _end(node.value[-1]), f", {item}")


def _insert(position: int, text: str) -> Edit:
    return Edit(position, position, text)


def _is_block_text(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style in ("|", ">")


def _indent(mapping: Any) -> int:
    first_key, _ = mapping.value[0]
    return int(first_key.start_mark.column)


def _new_line(mapping: Any) -> str:
    """A line break, and the indentation of the mapping's keys."""
    return "\n" + " " * _indent(mapping)


def _end(node: Any) -> int:
    """The position after a node's last character. PyYAML's own end mark of a block is at the next token."""
    if _is_block_text(node):
        start: int = node.start_mark.index
        body = node.end_mark.buffer[start : node.end_mark.index]
        return start + len(re.sub(r"(\n *)+\Z", "", body))
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    return _end_of_entries(node) if isinstance(node, yaml.MappingNode) else _end(node.value[-1])


def _end_of_entries(mapping: Any) -> int:
    _, last_value = mapping.value[-1]
    return _end(last_value)


def _dash(text: str, item_start: int) -> int:
    """The position of the dash that starts an item of a block list. A comment may stand between the two."""
    start = _line_start(text, item_start)
    while start and not text[start:item_start].lstrip(" ").startswith("-"):
        start = _line_start(text, start - 1)
    return text.index("-", start)


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
