"""Refresh a table that has a timestamp: profile its new and recent windows, and older ones that got labels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import groupby, pairwise

from fieldhealth.core.windows import (
    HOURS,
    Window,
    before,
    last_complete_window,
    moment_of,
    point_of,
    seconds,
    window_of,
)
from fieldhealth.engines import OtherTables, reader_for
from fieldhealth.metrics import Present, Rows
from fieldhealth.profiling.refresh import LONG_AGO, Refresh, check, selection
from fieldhealth.sources import Table
from fieldhealth.store.profiles import ProfileWindow

WINDOWS_AT_ONCE = 500


class WindowsToRefresh:
    """`judged` are the windows that tests are about to judge. They are read as any monitor would read them."""

    def __init__(
        self, refresh: Refresh, table: Table, others: OtherTables, judged: Collection[tuple[str, Window]]
    ) -> None:
        self.refresh, self.table, self.others, self.judged = refresh, table, others, judged
        self.profile, self.zone, self.at = refresh.profile, refresh.zone, refresh.at

    def run(self) -> None:
        self.refresh.profiler = check(self.profile, self.table, self.others, by_timestamp=True)
        for granularity in self.profile.granularities:
            self._refresh(granularity)

    def _refresh(self, granularity: str) -> None:
        judged_starts = [window.start for length, window in self.judged if length == granularity]
        start = min([self._first_unsettled(granularity), *judged_starts])
        span = Window(start, window_of(self.at, granularity, self.zone).end)
        with self.refresh.stored() as stored:
            recent = stored.windows(granularity, start=point_of(span.start), end=point_of(span.end))
            unlabelled = stored.lacking_labels(granularity, point_of(start)) if self.profile.label else []
        keep_stored = partial(self._was_pruned, {old.start: old.row_count for old in (*unlabelled, *recent)})
        for windows in (*self._with_new_labels(unlabelled), *self._with_rows(granularity, span)):
            self.refresh.measure(self.table, self.others, granularity, windows, True, keep_stored)
        for old in recent:
            window = Window(moment_of(old.start, self.zone), moment_of(old.end, self.zone))
            if (granularity, window) not in self.refresh.with_rows and self._oldest and self._oldest < window.start:
                self.refresh.emptied.append(old)

    def _was_pruned(self, stored_rows: Mapping[int, int], window: Window, rows: int) -> bool:
        """Whether a window has lost rows because the source now starts within it, rather than by a correction."""
        if self.refresh.full or rows >= stored_rows.get(point_of(window.start), 0):
            return False
        if window.end - window.start < timedelta(days=2) and any(window == judged for _, judged in self.judged):
            return False
        return self._oldest is None or self._oldest > window.start

    @cached_property
    def _oldest(self) -> datetime | None:
        return self._first_timestamp(Window(LONG_AGO, self.at + timedelta(days=400)))

    def _first_timestamp(self, window: Window) -> datetime | None:
        rows = replace(selection(self.profile, [window]), where=None)
        return reader_for(self.table, rows, self.others).timestamp_at("min")

    def _first_unsettled(self, granularity: str) -> datetime:
        """Return the start of the first window that is new, or that could still get rows when it was last profiled."""
        profile_id = self.refresh.profile_id
        with self.refresh.stored() as stored:
            newest = stored.newest_of_version(granularity, profile_id)
            earlier = stored.previous(granularity, point_of(self.at))
        if self.refresh.full or not (newest and earlier):
            return LONG_AGO
        last_refresh = moment_of(newest.as_at, self.zone)
        recheck, delay = str(self.profile.recheck or "0"), str(self.profile.delay or "0")
        grace = timedelta(seconds=max(min(HOURS[granularity], 24) * 3_600, seconds(recheck), seconds(delay)))
        start = window_of(min(last_refresh - grace, moment_of(newest.end, self.zone)), granularity, self.zone).start
        if self.at > last_refresh:
            return start
        # A rerun for an earlier time also reads the window that was due then.
        return min(start, last_complete_window(before(self.at, delay, self.zone), granularity, self.zone).start)

    def _with_rows(self, granularity: str, span: Window) -> Iterator[list[Window]]:
        """Yield runs of consecutive windows. Each starts at a row, so a stray one from 1970 does not make millions."""
        start = span.start
        while start < span.end and (first := self._first_timestamp(Window(start, span.end))):
            windows = [window_of(first, granularity, self.zone)]
            while len(windows) < WINDOWS_AT_ONCE and windows[-1].end < span.end:
                windows.append(window_of(windows[-1].end, granularity, self.zone))
            yield windows
            start = windows[-1].end

    def _with_new_labels(self, unlabelled: Sequence[ProfileWindow]) -> Iterator[list[Window]]:
        """Yield runs of consecutive windows that have more labels than before. Only timestamps and labels are read."""
        if not unlabelled:
            return
        edges = sorted({point for old in unlabelled for point in (old.start, old.end)})
        spans = [Window(*pair) for pair in pairwise(moment_of(point, self.zone) for point in edges)]  # With the gaps.
        label = Present(str(self.profile.label))
        reader = reader_for(self.table, selection(self.profile, spans), self.others)
        measured = reader.measure({(): [Rows(), label]}, self.refresh.report_progress)[()]
        labels = {start: measured.part(number).values[label][0] for number, start in enumerate(edges[:-1])}
        grown = {old.start for old in unlabelled if labels[old.start] > old.labelled}
        for has_grown, run in groupby(spans, lambda window: point_of(window.start) in grown):
            if has_grown:
                yield list(run)
