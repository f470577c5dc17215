from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldhealth.core.windows import before, last_complete_window, local_time, parse_moment, window_of

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("period", "at", "start", "end"),
    [
        ("1h", "2026-03-04T10:00", "2026-03-04T09:00+01:00", "2026-03-04T10:00+01:00"),
        ("6h", "2026-03-04T05:59", "2026-03-03T18:00+01:00", "2026-03-04T00:00+01:00"),
        ("1d", "2026-03-30T06:00", "2026-03-29T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("1h", "2026-10-25T02:30+01:00", "2026-10-25T02:00+02:00", "2026-10-25T02:00+01:00"),
        ("1w", "2026-03-08T23:00", "2026-02-23T00:00+01:00", "2026-03-02T00:00+01:00"),
        ("1mo", "2026-01-31", "2025-12-01T00:00+01:00", "2026-01-01T00:00+01:00"),
    ],
)
def test_the_last_whole_period(period, at, start, end):
    window = last_complete_window(parse_moment(at, BERLIN), period, BERLIN)
    assert [edge.isoformat(timespec="minutes") for edge in (window.start, window.end)] == [start, end]


@pytest.mark.parametrize(
    ("duration", "expected"), [("2d", "03-29T00:00+01:00"), ("48h", "03-28T23:00+01:00"), ("1mo", "02-28T00:00+01:00")]
)
def test_days_go_by_the_calendar_and_hours_by_the_clock(duration, expected):
    assert before(parse_moment("2026-03-31", BERLIN), duration, BERLIN).isoformat(timespec="minutes")[5:] == expected


CLOCK_CHANGES = [
    ("Europe/Berlin", datetime(2026, 10, 25, tzinfo=UTC)),
    ("America/New_York", datetime(2026, 3, 8, tzinfo=UTC)),
    ("America/Santiago", datetime(2025, 9, 7, tzinfo=UTC)),
    ("America/Havana", datetime(2025, 11, 2, tzinfo=UTC)),
    ("Australia/Lord_Howe", datetime(2026, 4, 4, tzinfo=UTC)),
    ("Pacific/Apia", datetime(2011, 12, 30, tzinfo=UTC)),
]


@given(
    st.sampled_from(CLOCK_CHANGES), st.sampled_from(["1h", "3h", "6h", "12h", "1d", "1w", "1mo"]), st.integers(0, 59)
)
def test_windows_tile_time_across_clock_changes(change, period, minutes):
    zone, moment = ZoneInfo(change[0]), change[1] - timedelta(hours=12, minutes=minutes)
    window = window_of(moment, period, zone)
    assert window.start <= moment < window.end
    for _ in range(36):
        following = window_of(window.end, period, zone)
        assert window.start < window.end == following.start
        assert local_time(window.start, zone) <= local_time(window.end, zone)
        assert last_complete_window(following.start, period, zone) == window
        window = following
