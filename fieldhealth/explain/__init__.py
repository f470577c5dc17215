"""From an incident back to its rows: all that fail, and what they have in common."""

from fieldhealth.explain.explain import explain
from fieldhealth.explain.export import failing_rows, write_rows
from fieldhealth.explain.incident_rows import IncidentRows
