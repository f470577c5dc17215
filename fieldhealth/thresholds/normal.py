"""Keep a learned band where it was while a fault lasts, and move it when a person accepts the change."""

from dataclasses import replace

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold
from fieldhealth.thresholds.kinds import Kind

HOLD = 0.35  # After two failures in a row, a value passes only if no more than this share of their miss is left.
STARTS_TRIED = 4
ESTABLISHED = np.timedelta64(14, "D")  # A younger series may still be showing its weekly rhythm for the first time.


def lasting_faults(failed: Flags, values: Values, least: int) -> Flags:
    """The runs of failures that go on up to the newest scan, or that were at least so many scans long.

    A shorter run that has ended is left to the threshold, which may find that it is a weekend or a month end.
    """
    scans = np.arange(len(failed))[:, None]
    ends_a_run = ~failed & ~np.isnan(values)
    ends_a_run[-1] = True
    before = np.maximum.accumulate(np.where(ends_a_run, scans, -1))
    after = np.minimum.accumulate(np.where(ends_a_run, scans, len(failed))[::-1])[::-1]
    return np.asarray(failed & ((after == len(failed) - 1) | (after - before > least)))


def last_run(flags: Flags, values: Values) -> Flags:
    """The flagged scans that lead up to the newest without a break. The newest is left out."""
    is_break = ~flags[:-1] & ~np.isnan(values[:-1])
    return np.asarray(flags[:-1] & ~np.logical_or.accumulate(is_break[::-1])[::-1])


def with_hysteresis(bands: Bands, history: History) -> Bands:
    """Return the newest band. After two faults on one side, a value must come most of the way back to pass."""
    lower, upper, centre = (field[-1:] for field in bands)
    if len(bands.lower) < 3 or not (held := history.faults[-3:-1].all(0)).any():
        return Bands(lower, upper, centre)
    with np.errstate(invalid="ignore", divide="ignore"):
        misses = history.values[-3:-1] - bands.centre[-3:-1]
        # Where less is expected, as on a weekend, the same fault makes a smaller miss.
        left = HOLD * (misses * np.fmin(np.abs(centre / bands.centre[-3:-1]), 1)).mean(0)
        too_low, too_high = (held & side[-3:-1].all(0) for side in _not_back(bands, history.values))
        upper = np.where(too_high, np.fmin(upper, centre + np.fmax(left, HOLD * (upper - centre))), upper)
        lower = np.where(too_low, np.fmax(lower, centre + np.fmin(left, HOLD * (lower - centre))), lower)
    return Bands(lower, upper, centre)


def _not_back(bands: Bands, values: Values) -> tuple[Flags, Flags]:
    """Whether each of the judged values is below, or above, the inner part of its band."""
    misses = values[-len(bands.centre) :] - bands.centre
    with np.errstate(invalid="ignore"):
        return misses < HOLD * (bands.lower - bands.centre), misses > HOLD * (bands.upper - bands.centre)


def at_new_level(values: Values, kind: Kind | None, expected: float, accepted: float) -> Values:
    """Return a series' earlier values as if they had always been at the accepted level. Their rhythm is kept."""
    if not np.isfinite([expected, accepted]).all():
        return values
    if kind and not kind.proportional and kind.scale:
        return kind.unscale(kind.scale(values) + kind.scale(np.array(accepted)) - kind.scale(np.array(expected)))
    if expected and accepted / expected >= 0 and not (values / expected < 0).any():
        return np.asarray(values * (accepted / expected))
    return np.asarray(values + (accepted - expected))


def unreported_faults(threshold: LearnedThreshold, history: History, bands: Bands) -> Flags:
    """Find the faults that began in scans which nobody judged at the time, and that last up to the newest scan.

    `bands` are those of these scans and of the newest. A threshold follows a change that nobody holds it back from, so
    each start of a run of failures is tried: it is a fault's start if, without learning from it, all later scans fail.
    """
    scans = len(bands.lower)
    failed = bands.fail(history.values[-scans:])
    starts = failed & ~np.vstack([np.zeros_like(failed[:1]), failed[:-1]])
    starts[-1] = False
    found = np.zeros(history.values.shape, bool)
    for _ in range(STARTS_TRIED):
        if not len(series := np.flatnonzero(starts.any(0))):
            break
        start = scans - 1 - starts[::-1, series].argmax(0)
        starts[start, series] = False
        part, suspect = history.part(series=series), np.arange(scans)[:, None] >= start
        faults = part.faults.copy()
        faults[-scans:] |= suspect
        held = threshold.bands(replace(part, faults=faults), scans)
        fails = held.fail(part.values[-scans:]) & suspect
        # As after a reported fault, a value that has not come most of the way back does not end it.
        twice = (fails.cumsum(0) - fails >= 2) & (2 * fails.sum(0) > suspect.sum(0))
        for side in _not_back(held, part.values):
            fails = fails | (side & twice & (side | ~fails).all(0))
        says_nothing = np.isnan(part.values[-scans:]) | (part.rows[-scans:] == 0)
        lasts = (fails | says_nothing | ~suspect).all(0) & fails[-1]
        age = history.times[-scans:][start] - history.times[np.isnan(part.values).argmin(0)]
        lasts &= (age >= ESTABLISHED) | (failed[:, series] | ~(suspect & fails)).all(0)
        found[-scans:, series[lasts]] = suspect[:, lasts]
    return found
