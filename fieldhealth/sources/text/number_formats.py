"""Show a number as a spreadsheet does under a format that pads it with zeros, such as 00000 or 000-0000."""

import re
from functools import cache

# Places for digits, each perhaps after some literal text, and then perhaps decimals.
_DIGITS_FORMAT = re.compile(r'(?:(?:"[\w -]*"|\\[\w ()/+-]|[ ()+-])*[0#])+(?:\.0+)?')
_LITERAL = re.compile(r'"([^"]*)"|\\(.)')
_LITERAL_ZERO = "\0"  # It stands for a zero that is text, and not a place for a digit.


def pads_zeros(number_format: str) -> bool:
    return _template(number_format, 0) is not None


def zero_padded(number: float, number_format: str) -> str | None:
    """Return None if the format does not pad this number, or would hide some of its digits."""
    template = _template(number_format, number)
    if template is None or number < 0:
        return None
    template, point, decimals = template.partition(".")
    if round(number, len(decimals)) != number:
        return None
    whole, _, fraction = f"{number:.{len(decimals)}f}".partition(".")
    digits, shown = list(whole), list(template)
    places = [place for place, char in enumerate(template) if char in "0#"]
    for place in reversed(places):
        shown[place] = digits.pop() if digits else template[place].strip("#")
    shown[places[0]] = "".join(digits) + shown[places[0]]  # The first place takes all the digits that are left.
    return "".join(shown).replace(_LITERAL_ZERO, "0") + point + fraction


def _template(number_format: str, number: float) -> str | None:
    """Return the section of the format that applies to this number, unquoted, or None if it adds no zeros."""
    section, *others = number_format.split(";")
    if limit := re.match(r"\[<=([0-9]+)\]", section):  # As in the formats for postal codes and telephone numbers.
        section = others[0] if others and number > int(limit[1]) else section[limit.end() :]
    return _section_template(section)


@cache
def _section_template(section: str) -> str | None:
    if not _DIGITS_FORMAT.fullmatch(section):
        return None
    template = _LITERAL.sub(lambda text: (text[1] or text[2] or "").replace("0", _LITERAL_ZERO), section)
    whole = template.partition(".")[0]
    return template if _LITERAL_ZERO in whole or "0" in whole[:-1] else None
