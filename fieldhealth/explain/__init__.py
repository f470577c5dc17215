"""Find an incident's failing rows, and what they have in common."""

from fieldhealth.explain.explain import explain
from fieldhealth.explain.export import failing_rows, write_rows
from fieldhealth.explain.incident_rows import IncidentRows
