"""From an incident back to its rows: all that fail, and what they have in common."""

from fieldhealth.causes.case import Case
from fieldhealth.causes.explain import explain
from fieldhealth.causes.export import failing_rows, write_rows
