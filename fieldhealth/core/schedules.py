"""A schedule: the period of its windows, and when each is due to be scanned."""

import re
from calendar import monthrange
from datetime import datetime, time, timedelta
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from fieldhealth.core import cron
from fieldhealth.core.errors import Code, ConfigError, at_setting
from fieldhealth.core.models import Model
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import (
    HOURS,
    WEEKDAYS,
    Window,
    after,
    before,
    last_complete_window,
    window_of,
    with_fixed_offset,
)

Every = Literal["1h", "3h", "6h", "12h", "1d", "1w", "1mo"]
NAMED: dict[str, Every] = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1mo"}


class Schedule(Model):
    """A calendar period or a cron expression. `at` and `on` say when a scan is due; they do not move the window."""

    every: Every | None = Field(default=None, description="The length of a window.")
    at: str | None = Field(default=None, description="The time of day at which a scan is due, such as 06:00.")
    on: int | str | None = Field(default=None, description="A weekday for 1w; a day of the month or last for 1mo.")
    cron: str | None = Field(default=None, description="Cron or Quartz. A window runs from one firing to the next.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.every is None) == (self.cron is None) or (self.cron and (self.at or self.on)):
            hint = 'Write {every: 1d, at: "06:00"} or {cron: "0 6 * * *"}.'
            raise ConfigError.of(Code.VALUE, "a schedule takes either every, with at and on, or cron", hint)
        if self.cron is not None:
            with at_setting("cron"):
                cron.parse(self.cron)
        if self.at is not None and not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", self.at):
            raise ConfigError.of(Code.VALUE, f"{quoted(self.at)} is no time of day", "Write 06:00.", ("at",))
        days = {"1w": [*WEEKDAYS, *(day[:3] for day in WEEKDAYS)], "1mo": [*map(str, range(1, 32)), "last"]}
        if self.on is not None and str(self.on).lower() not in days.get(self.every or "", ()):
            hint = "Give a weekday's name with every: 1w, and 1 to 31 or last with every: 1mo."
            raise ConfigError.of(Code.VALUE, f"on: {self.on} does not fit every: {self.every}", hint, ("on",))
        return self

    def __str__(self) -> str:
        on = f" on {self.on}" if self.on else ""
        at = f" at {self.at}" if self.at else ""
        return self.cron or f"{self.every}{on}{at}"

    @property
    def period(self) -> str:
        return self.every or cron.parse(str(self.cron))

    @property
    def hours(self) -> float:
        """The length of a usual window."""
        return HOURS[self.every] if self.every else (gaps := cron.gaps(self.period))[len(gaps) // 2]

    def due(self, window: Window, delay: str, zone: ZoneInfo) -> datetime:
        """Return when a window is due: at the schedule's time in the period in which its delay ends, but not before."""
        ready = after(window.end, delay, zone)
        if not (self.at or self.on):
            return ready
        start = window_of(ready, self.period, zone).start
        on = str(self.on or "").lower()
        hour, minute = map(int, (self.at or "0:0").split(":"))
        if self.hours < 24:
            return max(ready, start + timedelta(hours=hour % self.hours, minutes=minute))
        if self.every == "1w":
            days = next(number for number, name in enumerate(WEEKDAYS) if name.startswith(on))
        else:
            days = min(31 if on == "last" else int(on or 1), monthrange(start.year, start.month)[1]) - 1
        return max(ready, with_fixed_offset(datetime.combine(start.date() + timedelta(days), time(hour, minute)), zone))

    def latest(self, now: datetime, delay: str, zone: ZoneInfo) -> Window:
        """Return the newest window that is due."""
        window = last_complete_window(before(now, delay, zone), self.period, zone)
        while self.due(window, delay, zone) > now:
            window = last_complete_window(window.start, self.period, zone)
        return window
