"""Parse cron and Quartz expressions, and find the times at which they fire."""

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
    """Return six fields with cron's meaning, the seconds first. Refuse what would not fire as its author means."""
    fields = _NAMED.get(text.strip().upper(), text.upper()).split()
    try:
        if len(fields) not in (5, 6, 7) or len(text) > 1_000:
            raise CronSimError("It must have five fields, or six or seven for Quartz")
        if len(fields) == 5:
            *times, weekday = fields
            fields = ["0", *times, re.sub("(?<!SUN)(?<!0)-SUN", "-7", weekday)]  # FRI-SUN does not wrap around.
        else:
            fields = _from_quartz(*fields)
        if len(list(islice(CronSim(" ".join(fields), _SOME_DAY), 2))) < 2:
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
    first, last, ending = found.groups("")
    if not last and ending.startswith("/"):
        last = "SAT"
    days = [_DAYS.index(name) if name in _DAYS else int(name) - 1 for name in (first, last) if name]
    return "-".join(map(str, days)) + ending


@lru_cache(maxsize=256)
def gaps(expression: str) -> list[float]:
    """Return the hours between some consecutive firings, the shortest first."""
    fires = islice(CronSim(expression, _SOME_DAY), 12)
    return sorted((later - earlier) / timedelta(hours=1) for earlier, later in pairwise(fires))


def around(moment: datetime, expression: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return the last firing at or before a moment, and the first after it."""
    after = moment.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
    start = next(fire for fire in _firings(expression, after, zone, reverse=True) if fire <= moment)
    for fire in _firings(expression, start, zone, reverse=False):
        if fire > moment:
            return start, fire
        start = fire
    raise AssertionError("parse has seen it fire")


def _firings(expression: str, start: datetime, zone: ZoneInfo, reverse: bool) -> Iterator[datetime]:
    """A time of day that the clock repeats fires once, and one that it skips fires at the change.

    An expression that fires in every hour also fires in the repeated one.
    """
    local = start.astimezone(zone)
    hourly = len(CronSim(expression, _SOME_DAY).hours) == 24
    for fire in CronSim(expression, local if hourly else local.replace(tzinfo=None), reverse):
        fire = fire if fire.tzinfo else fire.replace(tzinfo=zone, fold=0)
        # A time that does not survive the trip to UTC and back is one that the clock skips.
        while fire.astimezone(UTC).astimezone(zone).replace(tzinfo=None) != fire.replace(tzinfo=None):
            fire = fire.replace(second=0) + timedelta(minutes=1)
        yield fire.astimezone(UTC)
