"""Patterns for a database. Each set of characters is spelled out, so that no engine's own idea of one counts."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from fieldhealth.patterns import parser
from fieldhealth.patterns.parser import Anchor, Chain, Char, Choice, Match, Node, Repeat
from fieldhealth.sql.dialects.base import Database
from fieldhealth.sql.dialects.syntax import Expr

MOST_RANGES = 200  # With more in all, the text is mapped to a small alphabet first.

# Characters are known by their place in `_characters`, and a set by where each run of them starts and ends.
Edges = tuple[int, ...]

_WORD = Char(r"\w")  # What Polars looks at for \b.
_BOUNDARIES = {Anchor(r"\b"), Anchor(r"\B")}
_AROUND = {
    "(?m:^)": r"(?<![^\n])",
    "(?m:$)": r"(?![^\n])",
    r"\b": "(?:(?<=W)(?!W)|(?<!W)(?=W))".replace("W", "[0-9A-Za-z_]"),
    r"\B": "(?:(?<=W)(?=W)|(?<!W)(?!W))".replace("W", "[0-9A-Za-z_]"),
}


class Flavour(NamedTuple):
    code: str  # How it writes a character by its number.
    anchors: dict[str, str]
    group: str = r"\1"
    most: int = parser.MAX_REPEAT


_FLAVOURS = {
    "duckdb": Flavour(r"\x{{{:x}}}", {}),
    "spark": Flavour(r"\x{{{:x}}}", _AROUND, "$1"),
    "postgres": Flavour(r"\U{:08x}", _AROUND | {r"\z": r"\Z"}, most=255),
    "sqlite": Flavour(r"\U{:08x}", _AROUND | {r"\z": r"\Z"}),
}


def matches(database: Database, value: Expr, pattern: str, match: Match) -> Expr:
    regex, swaps, always = _compile(pattern, match, database.dialect)
    mapped = value
    for old, new in swaps:
        mapped = database.fill(database.replaced, mapped, database.literal(old), database.literal(new))
    found, as_it_is = (database.fill(database.matches, it, database.literal(regex)) for it in (mapped, value))
    if always or not swaps:
        return found
    # What matches as it is matches when it is mapped, so only the rest is.
    foreign = database.fill("_0 > LENGTH(_1)", database.fill(database.bytes_in, value), value)
    return database.fill(
        "CASE WHEN _0 THEN TRUE WHEN _1 THEN _2 WHEN _3 IS NOT NULL THEN FALSE END", as_it_is, foreign, found, value
    )


@lru_cache(maxsize=256)
def _compile(pattern: str, match: Match, dialect: str) -> tuple[str, list[tuple[str, str]], bool]:
    """The regular expression, what to replace in a value first, and whether it must be replaced in each."""
    tree, flavour = parser.parse(pattern, match), _FLAVOURS[dialect]
    bounded = _has_boundary(tree)
    counted = [*parser.chars(tree), *[(_WORD, 1)] * bounded]
    sets, swaps = {char: _edges(char) for char, _ in counted}, []
    if sum(len(sets[char]) * copies for char, copies in counted) > 2 * MOST_RANGES:
        sets, kinds = _small_alphabet(sets)
        swaps = [(_spell(kind, flavour), _characters()[kind[0]]) for kind in kinds]
    spelled = {char: _spell(edges, flavour) for char, edges in sets.items()}
    if not bounded:
        return parser.render(tree, spelled.__getitem__, flavour.anchors, flavour.most), swaps, False
    # Engines differ on what a word is, but agree on ASCII. So each character is written three times, and
    # where it is a letter of another script, an "a" stands on either side.
    anything, foreign = _spell((0, len(_characters())), flavour), _spell(_beyond_ascii(sets[_WORD]), flavour)
    swaps += [(f"({anything})", flavour.group * 3), (f"({foreign}){foreign}{foreign}", f"a{flavour.group}a")]
    wrapped = {char: f"(?:{anything}{text}{anything})" for char, text in spelled.items()}
    regex = parser.render(tree, wrapped.__getitem__, flavour.anchors, flavour.most)
    return rf"\A(?:{anything * 3})*{regex}", swaps, True


def _has_boundary(node: Node) -> bool:
    if isinstance(node, Chain | Choice):
        return any(map(_has_boundary, node.nodes))
    return _has_boundary(node.node) if isinstance(node, Repeat) else node in _BOUNDARIES


def _small_alphabet(sets: dict[Char, Edges]) -> tuple[dict[Char, Edges], list[Edges]]:
    """Of the characters beyond ASCII that no set tells apart, the first stands for all."""
    cuts = np.unique([128, len(_characters()), *(edge for edges in sets.values() for edge in _beyond_ascii(edges))])
    inside = np.array([np.searchsorted(edges, cuts[:-1], "right") % 2 for edges in sets.values()], np.int8)
    _, firsts, kinds = np.unique(inside, axis=1, return_index=True, return_inverse=True)
    small = {
        char: (
            *(edge for edge in edges if edge < 128),
            *[128] * (sum(edge < 128 for edge in edges) % 2),
            *(int(cuts[first]) + step for first in sorted(firsts) if row[first] for step in (0, 1)),
        )
        for (char, edges), row in zip(sets.items(), inside, strict=True)
    }
    runs = np.column_stack([cuts[:-1], cuts[1:]])
    members = (tuple(runs[kinds == kind].ravel().tolist()) for kind in range(len(firsts)))
    return small, [edges for edges in members if edges[-1] - edges[0] > 1]


def _beyond_ascii(edges: Edges) -> Edges:
    later = [edge for edge in edges if edge > 128]
    return (*[128] * (len(later) % 2), *later)


def _spell(edges: Edges, flavour: Flavour) -> str:
    def one(place: int) -> str:
        char = _characters()[place]
        return char if char.isascii() and char.isalnum() else flavour.code.format(ord(char))

    runs = list(zip(edges[::2], edges[1::2], strict=True))
    listed = "".join(one(start) if end - start == 1 else f"{one(start)}-{one(end - 1)}" for start, end in runs)
    if not runs:
        return f"[^{one(0)}-{one(-1)}]"
    return listed if edges[-1] - edges[0] == 1 else f"[{listed}]"


@lru_cache(maxsize=4096)
def _edges(char: Char) -> Edges:
    """Polars, which defines what a set means, is asked for its runs."""
    runs: list[str] = []
    if found := re.fullmatch(r"([0-9A-Za-z])|\\x\{(\w+)\}", char.regex):
        runs = [found[1] or chr(int(found[2], 16))]
    elif re.fullmatch(r"\[([0-9A-Za-z-]|\\x\{[0-7]?\w\})+\]", char.regex):
        runs = pl.Series([_characters()[:128]]).str.extract_all(f"{char.regex}+").item().to_list()
    else:
        runs = pl.Series([_characters()]).str.extract_all(f"(?:{char.regex})+").item().to_list()
    starts = (ord(run[0]) - 0x800 * (run[0] > "\ud7ff") for run in runs)
    return tuple(edge for start, run in zip(starts, runs, strict=True) for edge in (start, start + len(run)))


@cache
def _characters() -> str:
    return str(np.r_[0:0xD800, 0xE000:0x110000].astype("<u4").tobytes(), "utf-32-le")
