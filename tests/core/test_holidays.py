from datetime import date

import numpy as np
import pytest

import fieldhealth as fh
from fieldhealth.core.holidays import holiday_flags


def flagged(holidays, first, last):
    days = np.arange(np.datetime64(first), np.datetime64(last) + 1)
    return [str(day)[5:] for day in days[holiday_flags(fh.Volume(min=1, holidays=holidays).holidays, days)]]


@pytest.mark.parametrize(
    ("holidays", "first", "last", "expected"),
    [
        ("US", "2026-07-01", "2026-07-08", ["07-03", "07-04"]),  # The Friday is observed in place of the Saturday.
        ("us", "2026-11-23", "2026-11-30", ["11-26", "11-27"]),
        ("DE", "2026-01-01", "2026-01-09", ["01-01", "01-02"]),
        ("DE-BY", "2026-01-01", "2026-01-09", ["01-01", "01-02", "01-05", "01-06"]),
        ("DE", "2018-12-29", "2018-12-31", ["12-31"]),
        (["NO", date(2026, 5, 12)], "2026-05-10", "2026-05-16", ["05-11", "05-12", "05-13", "05-14", "05-15"]),
        (["IL", "2026-08-05"], "2026-08-03", "2026-08-09", ["08-05", "08-06"]),  # Its weekend starts on Friday.
        ("2026-08-05", "2026-08-03", "2026-08-09", ["08-05"]),
        ("none", "2026-12-24", "2026-12-27", []),
    ],
)
def test_holidays_and_bridge_days_are_flagged(holidays, first, last, expected):
    assert flagged(holidays, first, last) == expected


@pytest.mark.parametrize(
    ("holidays", "message"),
    [
        ("XX", 'no holidays are known for the country "XX"'),
        ("DE-BX", 'no holidays are known for the subdivision "DE-BX"'),
        (["US", "2026-02-30"], '"2026-02-30" is no country, subdivision or date'),
        ("Germany", "Give a country such as US"),
        (False, 'Write "NO" for Norway'),
    ],
)
def test_unknown_holidays_are_refused(holidays, message):
    with pytest.raises(fh.ConfigError, match=message):
        fh.Volume(min=1, holidays=holidays)
