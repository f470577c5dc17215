"""The `holidays` setting, and the days that it names."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from fieldhealth.core.errors import Code, ConfigError, suggest
from fieldhealth.core.models import listed
from fieldhealth.core.text import quoted

if TYPE_CHECKING:
    from holidays import HolidayBase

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_REGION = re.compile(r"[A-Za-z]{2,3}(-.+)?")
_HINT = "Give a country such as US, a subdivision such as DE-BY, a date such as 2026-12-24, or a list of them."
_SATURDAY_AND_SUNDAY = {5, 6}


def holiday_flags(holidays: "Holidays | None", days: NDArray[np.datetime64]) -> NDArray[np.bool_]:
    """Whether each moment, on the table's clock, lies in a holiday or a bridge day.

    A bridge day is a single working day between a holiday and a weekend or another holiday.
    """
    if not holidays or not days.size:
        return np.zeros(days.shape, bool)
    entries, days = _entries(holidays), days.astype("datetime64[D]")
    years = np.unique(days.astype("datetime64[Y]")).astype(int) + 1970
    return np.isin(days, np.concatenate([_flagged_days(entries, year) for year in years.tolist()]))


@lru_cache(maxsize=256)
def _flagged_days(entries: tuple[str, ...], year: int) -> NDArray[np.datetime64]:
    calendars = [_calendar(entry, (year - 1, year, year + 1)) for entry in entries if not _DATE.fullmatch(entry)]
    dates = [*filter(_DATE.fullmatch, entries), *(day for calendar in calendars for day in calendar)]
    weekend = {day for calendar in calendars for day in calendar.weekend} or _SATURDAY_AND_SUNDAY
    holidays = np.array(dates, "datetime64[D]")
    working = np.busdaycalendar([day not in weekend for day in range(7)], holidays)
    beside = np.concatenate([holidays - 1, holidays + 1])
    before, itself, after = (np.is_busday(beside + step, busdaycal=working) for step in (-1, 0, 1))
    return np.concatenate([holidays, beside[itself & ~before & ~after]])


def _calendar(region: str, years: tuple[int, ...] = ()) -> "HolidayBase":
    import holidays  # It loads only the country that is asked for.

    country, _, subdivision = region.partition("-")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some countries warn of years for which their lunar dates are not known.
        return holidays.country_holidays(country, subdiv=subdivision or None, years=years)


def _entries(value: Any) -> tuple[str, ...]:
    return tuple(_entry(item) for item in listed(value))


def _entry(value: Any) -> str:
    """A date or a region, in its standard spelling."""
    if isinstance(value, date):
        return (value.date() if isinstance(value, datetime) else value).isoformat()
    if value is False:
        raise ConfigError.of(Code.VALUE, "holidays cannot be false", 'Write "NO" for Norway, or none for no holidays.')
    if isinstance(value, str) and _REGION.fullmatch(value):
        return _region(value)
    if isinstance(value, str) and _DATE.fullmatch(value):
        with suppress(ValueError):
            return date.fromisoformat(value).isoformat()
    raise ConfigError.of(Code.VALUE, f"{quoted(value)} is no country, subdivision or date", _HINT)


@lru_cache(maxsize=256)
def _region(written: str) -> str:
    from holidays.registry import EntityLoader

    country, _, subdivision = written.upper().partition("-")
    if country not in EntityLoader.get_country_codes():
        raise ConfigError.of(Code.VALUE, f"no holidays are known for the country {quoted(country)}", _HINT)
    if not subdivision:
        return country
    known = {name.upper(): f"{country}-{name}" for name in _calendar(country).subdivisions}
    if subdivision not in known:
        hint = suggest(written, known.values(), "subdivisions") if known else f"Write {country} alone."
        raise ConfigError.of(Code.VALUE, f"no holidays are known for the subdivision {quoted(written)}", hint)
    return known[subdivision]


# What a caller may pass is wider than what the model keeps.
if TYPE_CHECKING:
    Holidays = str | date | Sequence[str | date]
else:
    Holidays = Annotated[tuple[str, ...], BeforeValidator(_entries, json_schema_input_type=str | list[str])]
