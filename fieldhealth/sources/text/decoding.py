"""Decompress a text file, and convert it to UTF-8."""

import gzip
from pathlib import Path
from typing import BinaryIO, cast

from fieldhealth.core.errors import Code, SourceError

# Single-byte encodings cannot be told apart by their bytes, so only the commonest is ever assumed.
_LIKELY = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def opened(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.name.lower().endswith(".gz") else path.open("rb")


def recoded(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    from charset_normalizer import from_bytes

    with opened(path) as file:
        data = file.read()
    if encoding:  # The user's choice is accepted however odd the text looks.
        found = from_bytes(data, cp_isolation=[encoding], threshold=9).best()
    else:
        found = from_bytes(data, cp_isolation=_LIKELY, threshold=0.5).best()
    if found is None:
        message = f"the encoding of {path.name} is not {encoding or 'one that can be detected'}"
        raise SourceError.of(Code.FORMAT, message, "Name it, as in source: {path: ..., encoding: cp1251}.")
    if found.encoding == "cp1252" and not encoding:
        notes.append(f"{path.name} is not UTF-8 and was read as cp1252; if that is wrong, set its encoding")
    return str(found).removeprefix("\ufeff").encode()
