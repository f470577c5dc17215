"""What happened to the tables: Delta commits and pipelines' events, collected into the store."""

from fieldhealth.activity.collector import Collected, collect, collect_as_scheduled, is_due
from fieldhealth.activity.settings import Activity, View
