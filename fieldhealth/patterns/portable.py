"""Write a pattern for another regex engine. Every character set is spelled out, so that it means the same there."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.patterns import parser
from fieldhealth.patterns.parser import Anchor, Chain, Char, Choice, Match, Node, Repeat

MAX_RANGES = 200  # If a pattern's sets have more in all, the text is mapped to a small alphabet first.

# A character set, as the positions in `_all_characters` where its ranges start and end, in turn. Ends are exclusive.
Edges = tuple[int, ...]

_ASCII_END = 128
_SURROGATES = range(0xD800, 0xE000)
_WORD = Char(r"\w")  # Polars finds word boundaries by this set.
_LOOKAROUNDS = {
    "(?m:^)": r"(?<![^\n])",
    "(?m:$)": r"(?![^\n])",
    r"\b": "(?:(?<=W)(?!W)|(?<!W)(?=W))".replace("W", "[0-9A-Za-z_]"),
    r"\B": "(?:(?<=W)(?=W)|(?<!W)(?!W))".replace("W", "[0-9A-Za-z_]"),
}


class Flavour(NamedTuple):
    """The syntax of a regex engine."""

    code_point: str  # The format string that writes a character by its number.
    end: str = r"\z"  # The anchor for the very end of the text.
    lookaround: bool = True  # Without it, the engine's own \b must be ASCII, and its lines must end only at \n.
    first_group: str = r"\1"  # How a replacement refers to the first group.
    max_repeat: int = parser.MAX_REPEAT
    posix: bool = False  # It has only plain groups, no anchors for lines, and no numbers for characters beyond ASCII.


class Translation(NamedTuple):
    """A value matches if `regex` is found in it after each of the `replacements` has been made throughout."""

    regex: str
    replacements: list[tuple[str, str]]
    replaces_ascii: bool  # If not, a value that is ASCII, or that matches as it is, needs no replacements.


@lru_cache(maxsize=256)
def translate(pattern: str, match: Match, flavour: Flavour) -> Translation:
    tree = parser.parse(pattern, match)
    has_boundary = _has_word_boundary(tree)
    counted = list(parser.chars(tree))
    if has_boundary:
        counted.append((_WORD, 1))
    sets = {char: _edges(char) for char, _ in counted}
    replacements = []
    if sum(len(sets[char]) * copies for char, copies in counted) > 2 * MAX_RANGES:
        sets, classes = _small_alphabet(sets)
        replacements = [(_spell(edges, flavour), _all_characters()[edges[0]]) for edges in classes]
    spelled = {char: _spell(edges, flavour) for char, edges in sets.items()}
    prefix = ""
    if has_boundary:
        # Engines differ on what a word is, but agree on ASCII. So each character of the value is written three
        # times, and a letter of another script then gets an "a" on either side. The pattern tests the middle one.
        anything = _spell((0, len(_all_characters())), flavour)
        letter = _spell(_beyond_ascii(sets[_WORD]), flavour)
        replacements.append((f"({anything})", flavour.first_group * 3))
        replacements.append((f"({letter}){letter}{letter}", f"a{flavour.first_group}a"))
        spelled = {char: f"(?:{anything}{text}{anything})" for char, text in spelled.items()}
        prefix = rf"\A(?:{anything * 3})*"
    anchors = {parser.END.regex: flavour.end}
    if flavour.lookaround:
        anchors |= _LOOKAROUNDS
    regex = parser.render(tree, spelled.__getitem__, anchors, flavour.max_repeat)
    regex = prefix + regex
    if flavour.posix:
        if "(?m:" in regex:
            message = f"the pattern {quoted(pattern)} has ^ or $ under the flag m, which this database lacks"
            raise ConfigError.of(Code.PATTERN, message, r"Write (^|\n) and (\n|$) without the flag.")
        regex = regex.replace("(?:", "(").replace(parser.START.regex, "^")  # Literal punctuation stands as numbers.
    return Translation(regex, replacements, has_boundary)


def _has_word_boundary(node: Node) -> bool:
    if isinstance(node, Chain | Choice):
        return any(map(_has_word_boundary, node.nodes))
    if isinstance(node, Repeat):
        return _has_word_boundary(node.node)
    return node in (Anchor(r"\b"), Anchor(r"\B"))


def _small_alphabet(sets: dict[Char, Edges]) -> tuple[dict[Char, Edges], list[Edges]]:
    """Group the characters beyond ASCII into classes that no set tells apart, and let the first stand for its class.

    Return the sets with only those first characters, and the classes that have more than one member.
    """
    all_edges = [edge for edges in sets.values() for edge in _beyond_ascii(edges)]
    bounds = np.unique([_ASCII_END, len(_all_characters()), *all_edges])
    ranges = np.column_stack([bounds[:-1], bounds[1:]])
    # It has a row for each set, and a column for each range.
    membership = np.array([np.searchsorted(edges, bounds[:-1], "right") % 2 for edges in sets.values()], np.int8)
    _, first_ranges, class_of_range = np.unique(membership, axis=1, return_index=True, return_inverse=True)
    small_sets = {}
    for (char, edges), contains in zip(sets.items(), membership, strict=True):
        kept = [edge for edge in edges if edge < _ASCII_END]
        if len(kept) % 2:  # Its last range goes on beyond ASCII.
            kept.append(_ASCII_END)
        for first in sorted(first_ranges):
            if contains[first]:
                kept += [int(bounds[first]), int(bounds[first]) + 1]
        small_sets[char] = tuple(kept)
    classes = (tuple(ranges[class_of_range == number].ravel().tolist()) for number in range(len(first_ranges)))
    return small_sets, [edges for edges in classes if edges[-1] - edges[0] > 1]


def _beyond_ascii(edges: Edges) -> Edges:
    later = tuple(edge for edge in edges if edge > _ASCII_END)
    return (_ASCII_END, *later) if len(later) % 2 else later


def _spell(edges: Edges, flavour: Flavour) -> str:
    def character(position: int) -> str:
        char = _all_characters()[position]
        is_plain = char.isalnum() if char.isascii() else flavour.posix
        return char if is_plain else flavour.code_point.format(ord(char))

    if not edges:
        return f"[^{character(0)}-{character(-1)}]"
    listed = "".join(
        character(start) if end - start == 1 else f"{character(start)}-{character(end - 1)}"
        for start, end in zip(edges[::2], edges[1::2], strict=True)
    )
    return listed if edges[-1] - edges[0] == 1 else f"[{listed}]"


@lru_cache(maxsize=4096)
def _edges(char: Char) -> Edges:
    """Polars defines what a set means, so it is asked for the ranges. Simple sets skip the search of all Unicode."""
    if single := re.fullmatch(r"([0-9A-Za-z])|\\x\{(\w+)\}", char.regex):
        ranges = [single[1] or chr(int(single[2], 16))]
    else:
        is_ascii = re.fullmatch(r"\[([0-9A-Za-z-]|\\x\{[0-7]?\w\})+\]", char.regex)
        alphabet = _all_characters()[:_ASCII_END] if is_ascii else _all_characters()
        ranges = pl.Series([alphabet]).str.extract_all(f"(?:{char.regex})+").item().to_list()
    edges = []
    for characters in ranges:
        start = ord(characters[0])
        if start >= _SURROGATES.stop:
            start -= len(_SURROGATES)
        edges += [start, start + len(characters)]
    return tuple(edges)


@cache
def _all_characters() -> str:
    """Return every character in order. Surrogates are left out, since no text can hold one."""
    return str(np.r_[: _SURROGATES.start, _SURROGATES.stop : 0x110000].astype("<u4").tobytes(), "utf-32-le")
