import numpy as np
import pytest

from fieldhealth.thresholds.maturity import changes_with_age, find_maturing, has_matured, hint_for

USUAL = [4, 5, 3, 4, 4, 5, 3, 4] * 3


def column(*values):
    return np.array(values, float)[:, None]


def trained(newest, hint, later=()):
    """The windows are days. The later ones were each measured two hours after they ended."""
    values = column(*USUAL, *newest, *later)
    ages = np.concatenate([2 + 24.0 * np.arange(len(values) - len(later))[::-1], [2] * len(later)])
    return find_maturing(values, ages, 24, [hint])


@pytest.mark.parametrize(
    ("name", "is_null", "newest", "matures"),
    [
        ("shipped_at", True, [28, 90], True),
        ("ShipDate", True, [60], True),
        ("shipped_at", True, [4], False),
        ("created_at", True, [60], False),
        ("carrier", True, [28, 90], True),
        ("carrier", True, [15, 35, 60, 85, 100, 100], True),
        ("carrier", True, [90], False),
        ("carrier", True, [50, 100], False),
        ("carrier", True, [40, 80, 80], False),
        ("carrier", True, [12, 20, 28, 36, 44], False),
        ("order_status", False, [12, 12, 14, 12], True),
        ("order_status", False, [12], False),
        ("amount", False, [28, 90], False),
    ],
)
def test_a_series_matures_by_its_shape_and_its_name(name, is_null, newest, matures):
    found = trained(newest, hint_for(name, is_null))
    assert (found.matures.tolist(), found.comparable.sum()) == ([matures], 1 if matures else 24 + len(newest))


def test_only_windows_of_the_same_age_are_comparable():
    found = trained([28, 90], "event", later=[91, 89])
    assert (found.settled.tolist(), np.flatnonzero(found.comparable).tolist()) == ([74], [25, 26, 27])


def test_a_series_whose_later_windows_are_normal_while_young_had_a_fault():
    assert not trained([28, 90], "event", later=[4, 5]).matures.any()


def test_each_series_is_decided_alone_and_may_have_no_values():
    values = np.hstack([column(*USUAL, 28, 90), column(*USUAL, 4, 4), np.full((26, 1), np.nan)])
    found = find_maturing(values, 24.0 * np.arange(26)[::-1], 24, ["event"] * 3)
    assert (found.matures.tolist(), found.comparable.sum(0).tolist()) == ([True, False, False], [1, 26, 26])
    assert find_maturing(values[:1], np.array([np.nan]), 24, ["event"] * 3).comparable.all()


@pytest.mark.parametrize(("after", "matured"), [([4, 29, 91], True), ([28, 90, 91], False), ([4, 4, 4], False)])
def test_maturing_is_neither_a_lasting_fault_nor_a_repair(after, matured):
    assert has_matured(column(*USUAL, 28, 90, np.nan), column(*USUAL, *after)).tolist() == [matured]


@pytest.mark.parametrize(("times", "matures"), [(range(6), True), ([9] * 6, False)])
def test_windows_that_all_change_at_once_were_repaired(times, matures):
    first, later = column(90, 91, 89, 90, 92, 90), column(*USUAL[:6])
    assert changes_with_age(first, later, column(*times)).tolist() == [matures]
