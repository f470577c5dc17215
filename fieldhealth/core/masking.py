"""Keep substituted values out of what names a result, since any of them may be a secret."""

import re
from collections.abc import Mapping
from typing import Any


class Mask:
    """`written` maps each setting as it was filled in to the same setting with ${NAME} left in it."""

    def __init__(self, written: Mapping[str, str]) -> None:
        self._written = dict(written)
        longest_first = sorted(written, key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![\w{{])(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")

    def __bool__(self) -> bool:
        return bool(self._written)

    def hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._written[found[0]], text) if self._written else text

    def hide_value(self, value: Any, text: str | None) -> Any:
        """`text` is how the value is spelled. The value becomes text only if the mask changes it."""
        return value if text is None or self.hide(text) == text else self.hide(text)

    def hide_within(self, value: Any) -> Any:
        """Hide the values in all the text of nested lists and mappings."""
        if isinstance(value, dict):
            return {key: self.hide_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_within(item) for item in value]
        return self.hide(value) if isinstance(value, str) else value

    def reveal(self, text: str) -> str:
        for filled, written in self._written.items():
            text = text.replace(written, filled)
        return text


NO_MASK = Mask({})
