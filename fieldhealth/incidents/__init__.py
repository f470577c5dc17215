"""The life of an incident, as scans drive it."""

from fieldhealth.incidents.roster import reconcile
from fieldhealth.incidents.tracker import Route, Tracker
