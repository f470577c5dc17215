from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.core.windows import last_complete_window, parse_moment, window_of

NEW_YORK = ZoneInfo("America/New_York")


def firings(cron, start, count=4, zone=NEW_YORK):
    moment, found = parse_moment(start, zone), []
    for _ in range(count):
        found.append(moment := window_of(moment, fh.Schedule(cron=cron).period, zone).end)
    return found


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 9 * * 1-5", "Mon 02, Tue 03, Wed 04, Thu 05"),
        ("0 9 * * 0", "Sun 01, Sun 08, Sun 15, Sun 22"),
        ("0 9 * * sun-sun", "Sun 01, Sun 08, Sun 15, Sun 22"),
        ("0 9 * * 7", "Sun 01, Sun 08, Sun 15, Sun 22"),
        ("0 9 * * fri-sun", "Sun 01, Fri 06, Sat 07, Sun 08"),
        ("0 9 * * */2", "Sun 01, Tue 03, Thu 05, Sat 07"),
        ("0 9 10 * fri", "Fri 06, Tue 10, Fri 13, Fri 20"),
        ("@weekly", "Sun 08, Sun 15, Sun 22, Sun 29"),
        ("0 0 12 * * ?", "Sun 01, Mon 02, Tue 03, Wed 04"),
        ("0 0 12 ? * 1", "Sun 01, Sun 08, Sun 15, Sun 22"),
        ("0 0 12 ? * 2-3,7 *", "Mon 02, Tue 03, Sat 07, Mon 09"),
        ("0 0 12 ? * 2/2", "Mon 02, Wed 04, Fri 06, Mon 09"),
        ("0 0 12 ? * MON#2", "Mon 09, Mon 13, Mon 11, Mon 08"),
        ("0 0 12 ? * 6L", "Fri 27, Fri 24, Fri 29, Fri 26"),
        ("0 0 12 ? * L", "Sat 07, Sat 14, Sat 21, Sat 28"),
        ("0 0 12 L * ?", "Tue 31, Thu 30, Sun 31, Tue 30"),
        ("0 0 12 LW * ?", "Tue 31, Thu 30, Fri 29, Tue 30"),
    ],
)
def test_each_syntax_has_its_own_meaning(cron, days):
    assert ", ".join(f"{fire:%a %d}" for fire in firings(cron, "2026-03-01")) == days


@pytest.mark.parametrize(
    ("cron", "start", "times"),
    [
        ("30 2 * * *", "2026-03-07", "02:30-0500 03:00-0400 02:30-0400"),
        ("30 1 * * *", "2026-10-31", "01:30-0400 01:30-0400 01:30-0500"),
        ("0 30 1 * * ?", "2026-10-31", "01:30-0400 01:30-0400 01:30-0500"),
        ("0 * * * *", "2026-11-01", "01:00-0400 01:00-0500 02:00-0500"),
        ("0 0 0/1 * * ?", "2026-11-01", "01:00-0400 01:00-0500 02:00-0500"),
        ("0 */2 * * *", "2026-03-08", "03:00-0400 04:00-0400 06:00-0400"),
    ],
)
def test_a_clock_change_neither_skips_nor_doubles(cron, start, times):
    assert " ".join(f"{fire:%H:%M%z}" for fire in firings(cron, start, 3)) == times


@given(
    st.sampled_from(["30 1,2 * * *", "*/20 * * * *", "15 0-3 * * *", "*/30 */2 * * *", "0 0 * * *", "10 5 * * * ?"]),
    st.sampled_from(["America/New_York", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.sampled_from(
        ["2026-03-08", "2026-03-29", "2026-04-04T12", "2026-09-06", "2026-10-03T12", "2026-10-25", "2026-11-01"]
    ),
)
def test_cron_windows_tile_time(cron, zone, day):
    period, zone, start = fh.Schedule(cron=cron).period, ZoneInfo(zone), datetime.fromisoformat(day).replace(tzinfo=UTC)
    moments = [start + timedelta(minutes=7 * step) for step in range(100)]
    windows = [window_of(moment, period, zone) for moment in moments]
    assert all(window.start <= moment < window.end for window, moment in zip(windows, moments, strict=True))
    for earlier, later in pairwise(dict.fromkeys(windows)):
        assert earlier == last_complete_window(later.start, period, zone)


@pytest.mark.parametrize(
    "cron",
    [
        "",
        "0 9 * *",
        "0 9 30 2 *",
        "61 * * * *",
        "0 0 12 15W * ?",
        "0 0 12 ? * 0",
        "0 0 12 * * 1",
        "0 0 1 * * ? 2030",
        "0 9 * * ?",
    ],
)
def test_what_cannot_be_honoured_is_refused(cron):
    with pytest.raises(fh.ConfigError, match="cannot be honoured"):
        fh.Schedule(cron=cron)


@pytest.mark.parametrize(
    ("settings", "delay", "start", "due"),
    [
        ({"every": "1d"}, "0", "2026-03-07", "2026-03-08 00:00"),
        ({"every": "1d", "at": "06:00"}, "2h", "2026-03-07", "2026-03-08 06:00"),
        ({"every": "1d", "at": "06:00"}, "8h", "2026-03-05", "2026-03-06 08:00"),
        ({"every": "1d", "at": "06:00"}, "1d", "2026-03-05", "2026-03-07 06:00"),
        ({"every": "1d", "at": "02:30"}, "0", "2026-03-07", "2026-03-08 03:30"),
        ({"every": "6h", "at": "07:15"}, "0", "2026-03-05T06:00", "2026-03-05 13:15"),
        ({"every": "1w", "on": "wed", "at": "09:00"}, "0", "2026-03-02", "2026-03-11 09:00"),
        ({"every": "1w", "at": "09:00"}, "0", "2026-03-02", "2026-03-09 09:00"),
        ({"every": "1mo", "on": "last"}, "0", "2026-01-01", "2026-02-28 00:00"),
        ({"every": "1mo", "on": 31}, "0", "2026-03-01", "2026-04-30 00:00"),
        ({"cron": "0 6 * * *"}, "1h", "2026-03-04T06:00", "2026-03-05 07:00"),
    ],
)
def test_a_window_is_due_at_its_time_and_no_sooner(settings, delay, start, due):
    schedule, moment = fh.Schedule(**settings), parse_moment(due, NEW_YORK)
    window = window_of(parse_moment(start, NEW_YORK), schedule.period, NEW_YORK)
    assert schedule.due(window, delay, NEW_YORK) == moment
    assert schedule.latest(moment, delay, NEW_YORK) == window
    assert schedule.latest(moment - timedelta(seconds=1), delay, NEW_YORK).end == window.start
