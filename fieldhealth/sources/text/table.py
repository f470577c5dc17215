"""A table that was read from text files or sheets, where both the header and the types are inferred."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.metrics import ColumnUse
from fieldhealth.sources.table import Column, Table
from fieldhealth.sources.text_types import is_code, is_quantity, merges_spellings

_AMOUNT_NAME = re.compile(
    r"(?:price|amount|cost|fee|total|balance|salary|revenue|preis|betrag|prix|montant|precio|importe)s?"
    r"(?:[\W_]+(?:eur|usd|gbp|chf|net|gross))?\W*$"
)


@dataclass
class TextTable(Table):
    names_are_certain: bool = False  # If not, the header may be a row of values, which no message may show.
    header_is_absent: bool = False
    file_count: int = 1
    _compared: dict[tuple[str, ColumnUse], Column] = field(default_factory=dict, init=False)

    def column(self, name: str, need: ColumnUse = "any") -> Column:
        if need not in ("key", "value", "group"):
            return super().column(name, need)
        if (name, need) not in self._compared:
            self._compared[name, need] = self._to_compare(name, need)
        return self._compared[name, need]

    def _to_compare(self, name: str, need: ColumnUse) -> Column:
        """Choose the text as written where numbers would merge different codes, such as 250.1 and 250.10."""
        column, written = super().column(name, need), super().column(name, "written")
        if column == written or not column.dtype.is_numeric() or _AMOUNT_NAME.search(fold_name(name)):
            return column
        values, text = self.frame.lazy().select(column.key, written.key).collect()
        if values.dtype.is_integer() and not is_code(values, text):
            return column
        # The other spelling of a key may be in another table, or in a list of allowed values.
        may_merge = (need == "key" and is_code(values, text)) or merges_spellings(values, text, self.file_count == 1)
        return written if may_merge and not is_quantity(text) else column

    def position(self, name: str) -> int:
        if name in self or self.names_are_certain:
            return super().position(name)
        if self.header_is_absent:
            hint = "The file has no header. Add one, or name the columns by position, starting with column_1."
        elif spelled := self._respelled(name):
            hint = f"Did you mean {quoted(spelled)}?"
        else:
            hint = "Check that the file has a header with this name. Its first row is not shown, as it may be data."
        raise ConfigError.of(Code.NO_COLUMN, f"no column {quoted(name)} in {self.name}", hint)

    def _respelled(self, name: str) -> str | None:
        """Find a name so near to this one that it gives nothing away, even if it is a value."""
        words = {
            fold_name(own): own for own in self.names if re.fullmatch(r"[^\d@]+", own) and abs(len(own) - len(name)) < 2
        }
        return next((words[close] for close in get_close_matches(fold_name(name), words, n=1, cutoff=0.75)), None)
