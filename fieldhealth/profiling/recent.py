"""Which windows of a table with a timestamp a refresh reads: the new, the recent, and those that got labels."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby, pairwise

from fieldhealth.core.windows import HOURS, Window, before, last_whole, moment_of, point_of, seconds, window_of
from fieldhealth.engines import OtherTables, reader_for
from fieldhealth.metrics import Present, Rows
from fieldhealth.profiling.refresh import LONG_AGO, Refresh, check, selection
from fieldhealth.sources import Table

WINDOWS_AT_ONCE = 500


class WindowsToRefresh:
    """`judged` are the windows that tests are about to judge. They are read as any monitor would read them."""

    def __init__(
        self, refresh: Refresh, table: Table, others: OtherTables, judged: Collection[tuple[str, Window]]
    ) -> None:
        self.refresh, self.table, self.others, self.judged = refresh, table, others, judged
        self.profile, self.zone, self.at = refresh.profile, refresh.zone, refresh.at

    def run(self) -> None:
        self.refresh.measuring = check(self.profile, self.table, self.others, by_timestamp=True)
        for granularity in self.profile.granularities:
            start = min([self._start(granularity), *(it.start for own, it in self.judged if own == granularity)])
            span = Window(start, window_of(self.at, granularity, self.zone).end)
            for windows in (*self._late_labels(granularity, start), *self._with_rows(granularity, span)):
                self.refresh.measure(self.table, self.others, granularity, windows, True, self._pruned)
            with self.refresh.stored() as stored:
                earlier = stored.windows(granularity, start=point_of(start), end=point_of(span.end))
            for old in earlier:
                window = Window(moment_of(old.start, self.zone), moment_of(old.end, self.zone))
                if (granularity, window) not in self.refresh.with_rows and self._oldest and self._oldest < window.start:
                    self.refresh.emptied.append(old)

    def _pruned(self, window: Window) -> bool:
        """A source that starts within a window may have lost its first rows, and not have had them mended."""
        short = window.end - window.start < timedelta(2) and any(window == it for _, it in self.judged)
        return not (self.refresh.full or short) and (self._oldest or window.end) > window.start

    @cached_property
    def _oldest(self) -> datetime | None:
        return self._first(Window(LONG_AGO, self.at + timedelta(400)))

    def _first(self, window: Window) -> datetime | None:
        rows = replace(selection(self.profile, [window]), where=None)
        return reader_for(self.table, rows, self.others).stamp_at("min")

    def _start(self, granularity: str) -> datetime:
        """Of the windows that are new, or that could still get rows when they were last profiled."""
        profile_id, profile = self.refresh.profile_id, self.profile
        with self.refresh.stored() as stored:
            newest = stored.newest_of_version(granularity, profile_id)
            earlier = stored.previous(granularity, point_of(self.at))
        if self.refresh.full or not (newest and earlier):
            return LONG_AGO
        as_at, end = (moment_of(point, self.zone) for point in (newest.as_at, newest.end))
        spans = (seconds(str(it or "0")) for it in (profile.recheck, profile.delay))
        grace = timedelta(seconds=max(min(HOURS[granularity], 24) * 3_600, *spans))
        start = window_of(min(as_at - grace, end), granularity, self.zone).start
        again = last_whole(before(self.at, str(profile.delay or "0"), self.zone), granularity, self.zone)
        return start if self.at > as_at else min(start, again.start)

    def _with_rows(self, granularity: str, span: Window) -> Iterator[list[Window]]:
        """Runs of windows. Each starts at a row, so that one from 1970 does not make millions of them."""
        start = span.start
        while start < span.end and (first := self._first(Window(start, span.end))):
            windows = [window_of(first, granularity, self.zone)]
            while len(windows) < WINDOWS_AT_ONCE and windows[-1].end < span.end:
                windows.append(window_of(windows[-1].end, granularity, self.zone))
            yield windows
            start = windows[-1].end

    def _late_labels(self, granularity: str, end: datetime) -> Iterator[list[Window]]:
        """Runs of older windows that have more labels than they had. Only their timestamps and labels are read."""
        if not self.profile.label:
            return
        with self.refresh.stored() as stored:
            waiting = stored.lacking_labels(granularity, point_of(end))
        if not waiting:
            return
        edges = sorted({point for it in waiting for point in (it.start, it.end)})
        spans = [Window(*pair) for pair in pairwise(moment_of(point, self.zone) for point in edges)]
        label, reader = Present(self.profile.label), reader_for(self.table, selection(self.profile, spans), self.others)
        found, had = (
            reader.measure({(): [Rows(), label]}, self.refresh.advance)[()],
            {it.start: it.labelled for it in waiting},
        )
        grown = [found.part(at).values[label][0] > had.get(edges[at], 2**62) for at in range(len(spans))]
        for changed, run in groupby(zip(grown, spans, strict=True), lambda pair: pair[0]):
            yield from [[window for _, window in run]] if changed else ()
