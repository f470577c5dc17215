"""The records of a JSON file, a block at a time. A number with a fraction stays its literal, as bytes."""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import quoted
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.text.json_lines import RegularLines

Batch = list[dict[str, Any]] | pl.DataFrame
Block = tuple[bytes, pl.DataFrame | None]  # The frame has its records, if Polars could read them.
ReadLines = Callable[[bytes], pl.DataFrame | None]

_DECODER = json.JSONDecoder(parse_float=str.encode)
_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_FIRST_KEY = re.compile(r'\{\s*"[^"]*"')
_CUT_CHARACTERS = 16  # An error or a number this near to the end of a block may only be cut off there.


def read_records(
    open_file: Callable[[], IO[bytes]], name: str, is_wanted: Callable[[str], bool], notes: list[str]
) -> Iterator[Batch]:
    """A batch is a list of records, or a frame of the wanted keys. A frame has no key that is new."""
    wrapper = []
    if name.lower().endswith(".json"):
        with open_file() as file:
            wrapper = _wrapped_list(_Parser(file, name))
    with open_file() as file:
        lines = RegularLines(is_wanted)
        parser = _Parser(file, name, lines.read)
        if wrapper:
            for number, key in enumerate(parser.keys()):
                if number == wrapper[0]:
                    notes.append(f"read the list {quoted(key)} of {name}")
                    yield from _objects(parser.items(), name)
                    return
                parser.skip()
        elif parser.peek() == "[":
            yield from _objects(_only_list(parser), name)
        else:
            for batch in _objects(parser.values(), name):
                if isinstance(batch, list) and parser.may_be_long:
                    lines.learn(batch)
                yield batch


def _wrapped_list(parser: "_Parser") -> list[int]:
    """If the file is one object that has one list of objects, return that list's place among its members."""
    if parser.peek() != "{":
        return []
    places = {key: number if parser.skip() else None for number, key in enumerate(parser.keys())}
    lists = [number for number in places.values() if number is not None]
    return lists if len(lists) == 1 and not parser.peek() else []


def _only_list(parser: "_Parser") -> Iterator[list[Any]]:
    yield from parser.items()
    if parser.peek():
        deque(parser.values(), maxlen=0)
        raise _no_object(1, parser.name)


def _objects(batches: Iterable[list[Any] | pl.DataFrame], name: str) -> Iterator[Batch]:
    rows, batches = 0, iter(batches)
    for batch in batches:
        if isinstance(batch, list) and not set(map(type, batch)) <= {dict}:
            deque(batches, maxlen=0)  # If the file is no JSON, that is the better thing to say.
            raise _no_object(rows + [isinstance(value, dict) for value in batch].index(False) + 1, name)
        rows += len(batch)
        yield batch


def _no_object(number: int, name: str) -> SourceError:
    return SourceError.of(Code.FORMAT, f"record {number} of {name} is no object", "Each row must be one.")


def _blocks(file: IO[bytes], read_lines: ReadLines) -> Iterator[Block]:
    """Only Python can parse the first block, so that is small. It also gets only the odd parts of an odd block."""
    size = tuning.json_block_bytes
    yield next(_cut(file, _first_block_bytes()), b""), None
    for block, rows in parallel_map(lambda block: (block, read_lines(block)), _cut(file, size)):
        if rows is None:
            yield from ((part, read_lines(part)) for part in _cut(io.BytesIO(block), size // 8))
        else:
            yield block, rows


def _first_block_bytes() -> int:
    return tuning.json_block_bytes // 32


def _cut(file: IO[bytes], size: int) -> Iterator[bytes]:
    """A block ends at the end of a line, if one is near."""
    return iter(lambda: file.read(size) + file.readline(size), b"")


class _Parser:
    """Walks through the outer lists and objects of a file, and has Python's decoder parse the values in them."""

    def __init__(self, file: IO[bytes], name: str, read_lines: ReadLines = lambda block: None) -> None:
        self.name = name
        self._blocks = _blocks(file, read_lines)
        first, _ = next(self._blocks)
        self.may_be_long = len(first) >= _first_block_bytes()
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(first))()
        self._text, self._at = self._decoder.decode(first), 0
        self._line = 1  # The line on which the text starts.

    def values(self) -> Iterator[list[Any] | pl.DataFrame]:
        """Yield, in batches, the values that follow one another, on one line each or not."""
        while True:
            batch, text = [], self._text
            while self._text is text and (found := _NOT_SPACE.search(text, self._at)):
                self._at = found.start()
                batch.append(self._value())
            yield batch
            if self._text is text:
                block, rows = next(self._blocks, (b"", None))
                if rows is not None:
                    self._line += rows.height
                    yield rows
                elif not self._append(block):
                    return

    def items(self) -> Iterator[list[Any]]:
        """Yield the items of the list that starts here, in batches."""
        batch, text = list[Any](), self._text
        for _ in self._members("]"):
            batch += (not batch and self._whole_items()) or [self._value()]
            if self._text is not text:
                yield batch
                batch, text = [], self._text
        yield batch

    def keys(self) -> Iterator[str]:
        """Yield the keys of the object that starts here. The caller has to read or skip each one's value."""
        for _ in self._members("}"):
            if self.peek() != '"':
                raise self._error("Expecting property name enclosed in double quotes", self._at)
            key = self._value()
            self._expect(":")
            self.peek()
            yield key

    def skip(self) -> bool:
        """Pass over a value, and return whether it is a list that starts with an object."""
        if self.peek() != "[":
            self._value()
            return False
        return [isinstance(batch[0], dict) for batch in self.items() if batch][:1] == [True]

    def peek(self) -> str:
        """Move on to the next character that is no space, and return it. At the end of the file, it is empty."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._append(next(self._blocks, (b"", None))[0]):
                return ""
        self._at = found.start()
        return found[0]

    def _whole_items(self) -> list[Any]:
        """Parse items of a list in one call, up to the last that starts like this one. If that fails, give none."""
        if start := _FIRST_KEY.match(self._text, self._at):
            end = self._text.rfind(",", self._at, self._text.rfind(start[0]))
            with suppress(ValueError, RecursionError):
                items: list[Any] = _DECODER.decode(f"[{self._text[self._at : max(end, 0)]}]")
                self._at = max(end, self._at)
                return items
        return []

    def _members(self, closing: str) -> Iterator[None]:
        """Stop at the start of each member of a list or an object."""
        self._at += 1
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self._expect(",")
                self.peek()
                yield
        self._at += 1

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._error(f"Expecting '{mark}' delimiter", self._at)
        self._at += 1

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - _CUT_CHARACTERS or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._double()):
                    raise self._error(error.msg, error.pos) from None
            except RecursionError:
                raise self._error("Its lists and objects are about 1,000 levels deep, or more", self._at) from None
            except ValueError:
                raise self._error("A whole number has more than 4,300 digits", self._at) from None
            else:
                if isinstance(value, dict) or end < len(self._text) - _CUT_CHARACTERS or not self._double():
                    self._at = end
                    return value

    def _double(self) -> bool:
        """Add as much text as is left to parse, so that a value of many blocks is parsed only a few times."""
        more = bytearray()
        while len(more) <= len(self._text) - self._at and (block := next(self._blocks, None)):
            more += block[0]
        return self._append(more)

    def _append(self, block: bytes | bytearray) -> bool:
        """Let go of the text that has been parsed. An empty block is the end of the file."""
        more = self._decoder.decode(block, final=not block)
        if block:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(block)

    def _error(self, reason: str, at: int) -> SourceError:
        for block, _ in chain(self._blocks, [(b"", None)]):  # A wrong encoding is the better thing to say.
            self._decoder.decode(block, final=not block)
        line = self._line + self._text.count("\n", 0, at)
        message = f"line {line} of {self.name} is no JSON, or the file is cut off there"
        return SourceError.of(Code.RAGGED, message, f"{reason}.")
