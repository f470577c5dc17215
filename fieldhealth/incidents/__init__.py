"""The life of an incident, as scans drive it."""

from fieldhealth.incidents.changes import note_changes
from fieldhealth.incidents.roster import reconcile, retire
from fieldhealth.incidents.tracker import Route, Tracker
