"""A scan connects the parts: monitors name metrics, an engine computes them, thresholds judge them."""

from fieldhealth.scanning.catchup import catch_up, debts
from fieldhealth.scanning.dues import next_due
from fieldhealth.scanning.glance import drift, profile, snapshot, summarised
from fieldhealth.scanning.job import NOTHING_ENABLED, Job, Request, Roster, WindowSetting, as_data, clashes, identities
from fieldhealth.scanning.plan import Plan, tables_named
from fieldhealth.scanning.preview import backtest, train
from fieldhealth.scanning.record import follow_edits
from fieldhealth.scanning.run import run, scan
from fieldhealth.scanning.split import split
