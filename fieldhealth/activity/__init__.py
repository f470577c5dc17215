"""What happened to the tables: Delta commits and pipelines' events, collected into the store."""

from fieldhealth.activity.settings import Activity, View
