"""Five-field cron and Quartz, each with its own meaning, and the times at which they fire."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted

_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_NAMED = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_SOME_DAY = datetime(2024, 1, 1)


@lru_cache(maxsize=256)
def parse(text: str) -> str:
    """As six fields with cron's meaning, the seconds first. Refuses what would not fire as its author means."""
    fields = _NAMED.get(text.strip().upper(), text.upper()).split()
    try:
        if len(fields) not in (5, 6, 7) or len(text) > 1_000:
            raise CronSimError("It must have five fields, or six or seven for Quartz")
        fields = (
            ["0", *fields[:4], re.sub("(?<!SUN)(?<!0)-SUN", "-7", fields[4])]
            if len(fields) == 5
            else _from_quartz(*fields)
        )
        if not (fires := list(islice(CronSim(" ".join(fields), _SOME_DAY), 2))) or len(fires) < 2:
            raise CronSimError("It never fires")
    except CronSimError as error:
        hint = f'{error}. Write such as "0 6 * * mon-fri"; 15W, L-3 and ranges that wrap around are not supported.'
        raise ConfigError.of(Code.VALUE, f"the cron expression {quoted(text)} cannot be honoured", hint) from None
    return " ".join(fields)


def _from_quartz(second: str, minute: str, hour: str, day: str, month: str, weekday: str, year: str = "*") -> list[str]:
    if year != "*":
        raise CronSimError("The year can only be *")
    if weekday not in ("*", "?") and day != "?":
        raise CronSimError("With a day of the week, Quartz wants ? as the day of the month")
    weekdays = "*" if weekday in ("*", "?") else ",".join(map(_weekdays, weekday.split(",")))
    return [second, minute, hour, "*" if day == "?" else day, month, weekdays]


def _weekdays(term: str) -> str:
    """Quartz counts from 1 for Sunday, and cron from 0."""
    day = rf"([1-7]|{'|'.join(_DAYS)})"
    found = re.fullmatch(rf"{day}(?:-{day})?(L|#[0-9]|/[0-9]+)?", "7" if term == "L" else term.replace("*", "1-7"))
    if not found:
        raise CronSimError("Bad day-of-week: Quartz counts from 1 for Sunday to 7 for Saturday")
    first, last = (name and str(_DAYS.index(name) if name in _DAYS else int(name) - 1) for name in found.groups()[:2])
    ending = found[3] or ""
    last = last or ("6" if ending.startswith("/") else "")
    return f"{first}{last and '-'}{last}{ending}"


@lru_cache(maxsize=256)
def gaps(expression: str) -> list[float]:
    """The hours between some firings in a row, the shortest first."""
    fires = islice(CronSim(expression, _SOME_DAY), 12)
    return sorted((later - earlier) / timedelta(hours=1) for earlier, later in pairwise(fires))


def around(moment: datetime, expression: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """The last firing at or before a moment, and the first after it."""
    after = moment.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
    start = next(fire for fire in _firings(expression, after, zone, reverse=True) if fire <= moment)
    for fire in _firings(expression, start, zone, reverse=False):
        if fire > moment:
            return start, fire
        start = fire
    raise AssertionError("parse has seen it fire")


def _firings(expression: str, start: datetime, zone: ZoneInfo, reverse: bool) -> Iterator[datetime]:
    """A time of day that the clock repeats fires once, and one that it skips fires at the change.

    What fires in every hour goes by the hours as they pass.
    """
    local, hourly = start.astimezone(zone), len(CronSim(expression, _SOME_DAY).hours) == 24
    for fire in CronSim(expression, local if hourly else local.replace(tzinfo=None), reverse):
        fire = fire if fire.tzinfo else fire.replace(tzinfo=zone, fold=0)
        while fire.astimezone(UTC).astimezone(zone).replace(tzinfo=None) != fire.replace(tzinfo=None):
            fire = fire.replace(second=0) + timedelta(minutes=1)
        yield fire.astimezone(UTC)
