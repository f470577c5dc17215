"""Parse a pattern into a tree. Only regular expressions that can mean the same on every engine are accepted."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import NoReturn, assert_never

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import Match

MAX_LENGTH = 100_000
MAX_DEPTH = 50
MAX_REPEAT = 1_000


@value_class
class Char:
    """One character out of a set. `regex` includes its own flags."""

    regex: str


@value_class
class Anchor:
    regex: str


@value_class
class Repeat:
    node: "Node"
    least: int
    most: int | None


@value_class
class Chain:
    nodes: tuple["Node", ...]


@value_class
class Choice:
    nodes: tuple["Node", ...]


Node = Char | Anchor | Repeat | Chain | Choice

START, END = Anchor(r"\A"), Anchor(r"\z")
WORD = Char(r"[\p{L}\p{M}\p{Nd}_]")
_ANY = Char("(?s:.)")
_SETS = {"d": "[0-9]", "D": "[^0-9]", "w": WORD.regex, "W": f"[^{WORD.regex[1:]}", "s": r"\s", "S": r"\S"}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v", "a": "\a"}
_ANCHORS = {"A": START, "z": END, "Z": END, "b": Anchor(r"\b"), "B": Anchor(r"\B")}
_REFUSED = {
    r"\(\?[=!]": "a lookahead (lookaround)",
    r"\(\?<[=!]": "a lookbehind (lookaround)",
    r"\\[1-9kg]|\(\?P=": "a backreference",
    r"\(\?>": "an atomic group",
    r"\(\?\(": "a conditional",
}


@lru_cache(maxsize=1024)
def parse(pattern: str, match: Match = "whole") -> Node:
    """Return the tree to search a value with. For `whole` and `like`, it is anchored at both ends."""
    if len(pattern) > MAX_LENGTH:
        raise ConfigError.of(Code.LIMIT, f"the pattern is longer than {MAX_LENGTH:,} characters", "Split it.")
    if surrogate := re.search("[\ud800-\udfff]", pattern):
        message = f"the pattern has {ascii(surrogate[0])[1:-1]}, which is not a character"
        raise ConfigError.of(Code.PATTERN, message, "Write the character itself.")
    node = _like(pattern) if match == "like" else _Parser(pattern).whole()
    if _spelled_length(node) > MAX_LENGTH:
        message = f"the pattern {quoted(pattern)} expands to more than {MAX_LENGTH:,} characters"
        raise ConfigError.of(Code.LIMIT, message, "Use + or * in place of nested counts.")
    return node if match == "anywhere" else Chain((START, node, END))


def render(
    node: Node,
    char: Callable[[Char], str] = lambda char: char.regex,
    anchors: Mapping[str, str] = {},
    limit: int = MAX_REPEAT,
) -> str:
    """Write the tree in Polars' syntax, or with other sets and anchors. A repeat above `limit` becomes several."""
    inside = partial(render, char=char, anchors=anchors, limit=limit)
    match node:
        case Char():
            return char(node)
        case Anchor():
            return anchors.get(node.regex, node.regex)
        case Repeat(inner, least, most):
            # Without a group around a single character, Java repeats it in a loop and not on the stack.
            text = char(inner) if isinstance(inner, Char) else f"(?:{inside(inner)})"
            before = ""
            while max(least, most or 0) > limit:
                before += f"{text}{{{min(least, limit)},{limit}}}"
                least = max(least - limit, 0)
                most = None if most is None else most - limit
            counts = f"{{{least},{'' if most is None else most}}}"
            return before + text + {"{0,}": "*", "{1,}": "+"}.get(counts, counts)
        case Chain(nodes):
            return "".join(map(inside, nodes))
        case Choice(nodes):
            return f"(?:{'|'.join(map(inside, nodes))})"
    assert_never(node)


def chars(node: Node, times: int = 1) -> Iterator[tuple[Char, int]]:
    """Yield each character set in the tree, with the number of copies that compiling its repeats makes."""
    match node:
        case Char():
            yield node, times
        case Repeat(inner, least, most):
            yield from chars(inner, times * max(most or least, 1))
        case Chain(nodes) | Choice(nodes):
            for inner in nodes:
                yield from chars(inner, times)


def _spelled_length(node: Node) -> int:
    """An anchor or an empty group counts as a character, since some engines get a copy of it for each repeat."""
    match node:
        case Repeat(inner, least, most):
            return _spelled_length(inner) * max(most or least, 1)
        case Chain(nodes) | Choice(nodes):
            return max(sum(map(_spelled_length, nodes)), 1)
    return 1


def literal(char: str) -> str:
    return char if char.isascii() and char.isalnum() else f"\\x{{{ord(char):x}}}"


def _like(pattern: str) -> Node:
    wild: dict[str, Node] = {"%": Repeat(_ANY, 0, None), "_": _ANY}
    parts = re.findall(r"\\[%_\\]|.", pattern, re.DOTALL)
    return Chain(tuple(wild.get(part) or Char(literal(part[-1])) for part in parts))


_compile = cache(partial(re.compile, flags=re.DOTALL))  # With only the cache in `re`, parsing takes twice as long.


class _Parser:
    """A recursive descent parser. Each method reads what it is named after, from the current position."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.position = 0
        self.flags = frozenset[str]()

    def whole(self) -> Node:
        node = self.choice(0)
        if self.position < len(self.pattern):
            self.fail("a ) that closes nothing", r"Write \) for the character itself.")
        return node

    def take(self, regex: str) -> re.Match[str] | None:
        """If the regex matches at the current position, move past it."""
        if found := _compile(regex).match(self.pattern, self.position):
            self.position = found.end()
        return found

    def fail(self, fault: str, hint: str) -> NoReturn:
        raise ConfigError.of(Code.PATTERN, f"the pattern {quoted(self.pattern)} has {fault}", hint)

    def choice(self, depth: int) -> Node:
        if depth > MAX_DEPTH:
            self.fail(f"groups nested more than {MAX_DEPTH} deep", "Flatten it.")
        branches: list[list[Node]] = [[]]
        while self.position < len(self.pattern) and self.pattern[self.position] != ")":
            if self.take(r"\|"):
                branches.append([])
            elif flags := self.take(r"\(\?([a-zA-Z-]+)\)"):
                self.set_flags(flags[1])
            else:
                branches[-1].append(self.repeated(self.item(depth)))
        chains = tuple(Chain(tuple(branch)) for branch in branches)
        return chains[0] if len(chains) == 1 else Choice(chains)

    def set_flags(self, flags: str) -> None:
        on, _, off = flags.partition("-")
        if unknown := set(on + off) - set("imsu"):
            self.fail(f"the flag {min(unknown)}", "The flags are i, m and s.")
        self.flags = (self.flags | set(on)) - set(off)

    def repeated(self, node: Node) -> Node:
        found = self.take(
            r"(?:(?P<sign>[*+?])|\{(?=,?[0-9])(?P<least>[0-9]{0,9})(?P<comma>,?)(?P<most>[0-9]{0,9})\})(?P<mode>[?+]?)"
        )
        if not found:
            return node
        if found["mode"] == "+":
            self.fail("a possessive repeat", "Leave out the last +.")
        if found["sign"]:
            return Repeat(node, least=1 if found["sign"] == "+" else 0, most=1 if found["sign"] == "?" else None)
        least = int(found["least"] or 0)
        most = None if found["comma"] else least
        if found["most"]:
            most = int(found["most"])
        if max(least, most or 0) > MAX_REPEAT:
            self.fail(f"a repeat count above {MAX_REPEAT:,}", "Use + with a string_length monitor.")
        if most is not None and most < least:
            self.fail(f"the repeat {found[0]}", "Put the smaller count first.")
        return Repeat(node, least, most)

    def item(self, depth: int) -> Node:
        if self.pattern[self.position] in "(\\":
            for regex, name in _REFUSED.items():
                if self.take(regex):
                    self.fail(f"{name}, which not every engine has", "Use two monitors, or a where filter.")
        if group := self.take(r"\((?:\?(?:P?<\w+>|([a-zA-Z-]*):))?"):
            outer = self.flags
            self.set_flags(group[1] or "")
            node = self.choice(depth + 1)
            self.flags = outer
            if not self.take(r"\)"):
                self.fail("a ( that is never closed", r"Close it, or write \( for the character itself.")
            return node
        if found := self.take(r"[*+?]|\{,?[0-9]+,?[0-9]*\}"):
            self.fail(f"a {found[0]} with nothing to repeat", "Write .* for any text, or put \\ before it.")
        if found := self.take(r"[$^]"):
            if "m" in self.flags:
                return Anchor(f"(?m:{found[0]})")
            return START if found[0] == "^" else END
        if found := self.take(r"\\([AzZbB])"):
            return _ANCHORS[found[1]]
        if self.take(r"\."):
            return _ANY if "s" in self.flags else Char(".")
        regex = self.brackets() if self.take(r"\[") else self.named_set() or literal(self.character())
        return Char(f"(?i:{regex})" if "i" in self.flags else regex)

    def brackets(self) -> str:
        opening = "[^" if self.take(r"\^") else "["
        members: list[str] = []
        while not (members and self.take(r"\]")):
            if self.position == len(self.pattern):
                self.fail("a [ that is never closed", r"Close it, or write \[ for the character itself.")
            if posix := self.take(r"\[:\^?[a-z]+:\]"):
                members.append(self.posix(posix[0]))
            elif named := self.named_set():
                members.append(named)
            else:
                first = self.character()
                last = self.character() if self.take(r"-(?=[^\]])(?!\\[dDwWsSpP])") else first
                if last < first:
                    self.fail(f"the range {first}-{last}, which runs backwards", r"Write \- for a hyphen.")
                members.append(literal(first) if first == last else f"{literal(first)}-{literal(last)}")
        return f"{opening}{''.join(members)}]"

    def posix(self, name: str) -> str:
        known = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
        if name.strip("[:^]") not in known.split():
            self.fail(f"the unknown class {name}", f"The classes are: {known}.")
        return name

    def named_set(self) -> str | None:
        if found := self.take(r"\\([dDwWsS])"):
            return _SETS[found[1]]
        if found := self.take(r"\\(?P<p>[pP])(?:(?P<letter>[A-Z])|\{(?P<name>[\w= ]+)\})"):
            return f"\\{found['p']}{{{found['letter'] or found['name']}}}"
        return None

    def character(self) -> str:
        digit = "[0-9a-fA-F]"
        if code := self.take(rf"\\(?:x\{{({digit}{{1,6}})\}}|x({digit}{{2}})|u({digit}{{4}})|U({digit}{{8}}))"):
            number = int(code[code.lastindex or 0], 16)
            if number > 0x10FFFF or 0xD800 <= number <= 0xDFFF:
                self.fail(f"{code[0]}, which is not a character", "Write the character itself.")
            return chr(number)
        found = self.take(r"\\(.?)|.")
        assert found
        escaped = found[1]
        if escaped is None:
            return found[0]
        if not escaped or (escaped.isascii() and escaped.isalnum() and escaped not in _CONTROLS):
            self.fail(f"the unknown escape {found[0]}", r"Write \\ for a backslash.")
        return _CONTROLS.get(escaped, escaped)
