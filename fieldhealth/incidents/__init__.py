"""The life cycle of incidents, as scans drive it."""

from fieldhealth.incidents.commits import attach_commits
from fieldhealth.incidents.registry import MonitorRegistry, reconcile, retire_all
from fieldhealth.incidents.tracker import Route, ScanFacts, Tracker, let_time_pass
