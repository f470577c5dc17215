"""Whatever is scanned, repaired or triaged, and in whatever order, the incidents agree with a plain model."""

import tempfile
from contextlib import ExitStack, chdir, suppress
from datetime import date, timedelta
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import fieldhealth as fh
from fieldhealth.store.outbox import OutboxRepository
from tests.conftest import OneTable

FIRST, DAYS = date(2026, 3, 1), 10
ROWS = {"good": [1], "bad": [99], "empty": []}
ANY = st.integers(0, 100)


class Crash(Exception):
    pass


class Incidents(RuleBasedStateMachine):
    """The model knows each day's rows, and what the last scan of each day saw."""

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.cleanup.enter_context(chdir(self.cleanup.enter_context(tempfile.TemporaryDirectory())))
        self.table = OneTable().define({"test": "max", "column": "x", "max": 5}, timestamp="ts", schedule="daily")
        self.rows = {-1: "good"}
        self.seen = {}  # For each scanned day, the faults that are not known to be repaired: bad, empty or both.
        self.dismissed = set()  # The days and faults whose incidents a person has resolved.
        self.ever_had = {}  # For each incident, the days and faults that it has had.
        self.today = -1

    def teardown(self):
        self.cleanup.close()

    def load(self, day, state):
        self.rows[day] = state
        rows = [(FIRST + timedelta(day), x) for day, state in self.rows.items() for x in ROWS[state]]
        self.table.fill(ts=[ts for ts, _ in rows], x=[x for _, x in rows])

    def run(self, day):
        report = self.table.run(FIRST + timedelta(day + 1))
        assert report.ok == (self.rows[day] == "good") and len(report.results) == 1
        for revisited in {other for other, _ in self.unrepaired() if self.rows[other] != "empty"} | {day}:
            state, before = self.rows[revisited], self.seen.get(revisited, set())
            self.seen[revisited] = (before | {"empty"}) if state == "empty" else {state} - {"good"}
            self.dismissed -= {(revisited, fault) for fault in ("bad", "empty") if fault != state}
        self.dismissed &= self.faults()

    def faults(self):
        return {(day, fault) for day, faults in self.seen.items() for fault in faults}

    def unrepaired(self):
        return self.faults() - self.dismissed

    def days_of(self, incident):
        fault = "bad" if incident["monitor"] else "empty"
        windows = self.table.store.incident(incident["id"])["windows"]
        return {((date.fromisoformat(window["start"][:10]) - FIRST).days, fault) for window in windows}

    @precondition(lambda self: self.today < DAYS)
    @rule(state=st.sampled_from(list(ROWS)), scanned=st.sampled_from([True, True, False]))
    def next_day(self, state, scanned):
        self.today += 1
        self.load(self.today, state)
        if scanned:
            self.run(self.today)

    @precondition(lambda self: self.today >= 0)
    @rule(day=ANY)
    def rerun_or_backfill(self, day):
        self.run(day % (self.today + 1))

    @precondition(lambda self: self.today >= 0)
    @rule(day=ANY, state=st.sampled_from(["good", *ROWS]))
    def repair_or_damage(self, day, state):
        day %= self.today + 1
        if state != "empty" or not any(dismissed == day for dismissed, _ in self.dismissed):
            self.load(day, state)

    @precondition(lambda self: self.table.store.incidents())
    @rule(which=ANY, action=st.sampled_from(["acknowledge", "mute", "reopen", "resolve", "accept"]))
    def triage(self, which, action):
        store, incidents = self.table.store, self.table.store.incidents()
        incident = incidents[which % len(incidents)]
        if action in ("resolve", "accept") and any(len(self.seen[day]) > 1 for day, _ in self.unrepaired()):
            return  # The model does not follow a day that is both bad and emptied through a resolution.
        getattr(store, action)(incident["id"], *(["1d"] if action == "mute" else []))
        for each in incidents:
            if store.incident(each["id"])["status"] == "resolved":
                self.dismissed |= self.days_of(each)

    @precondition(lambda self: self.today >= 0)
    @rule()
    def crash(self):
        before = self.table.store.incidents(all=True), self.table.store.history()
        with patch.object(OutboxRepository, "enqueue", side_effect=Crash), suppress(Crash):
            self.table.run(FIRST + timedelta(self.today + 1))
        assert (self.table.store.incidents(all=True), self.table.store.history()) == before

    @invariant()
    def each_unrepaired_day_is_in_exactly_one_unresolved_incident(self):
        listed = [day for incident in self.table.store.incidents() for day in self.days_of(incident)]
        assert sorted(listed) == sorted(self.unrepaired())

    @invariant()
    def no_incident_recovers_while_one_of_its_windows_fails(self):
        for incident in self.table.store.incidents(all=True):
            had = self.ever_had.setdefault(incident["id"], set())
            if incident["resolution"] == "recovered":
                elsewhere = {day for other in self.table.store.incidents(all=True) for day in self.days_of(other)}
                assert not self.days_of(incident) and had & self.faults() <= elsewhere
            had |= self.days_of(incident)

    @invariant()
    def the_incident_of_the_newest_day_has_not_stopped(self):
        for incident in self.table.store.incidents():
            newest = max(self.seen)
            if any(day == newest for day, _ in self.days_of(incident)):
                assert incident["status"] != "stopped"
            elif not self.seen[newest]:
                assert incident["status"] == "stopped"

    @invariant()
    def no_table_is_healthy_while_it_has_an_unresolved_incident(self):
        if self.table.store.incidents():
            assert [table["health"] for table in fh.Project.load().health()["tables"]] != ["healthy"]


TestIncidents = Incidents.TestCase
TestIncidents.settings = settings(max_examples=25, stateful_step_count=25)
