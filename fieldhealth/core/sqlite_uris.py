"""Name a file to SQLite."""

import os
from pathlib import PurePath
from urllib.parse import quote


def sqlite_uri(path: PurePath) -> str:
    """`Path.as_uri` makes the server of a Windows UNC path the URI's host, which SQLite refuses."""
    text = path.as_posix()
    return "file://" + quote(os.fsencode(text if text.startswith("/") else f"/{text}"), safe="/:")
