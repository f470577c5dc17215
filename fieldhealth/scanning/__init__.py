"""A scan connects the parts: monitors name metrics, an engine computes them, thresholds judge them."""

from fieldhealth.scanning.job import Job, Request, Roster, Span, as_data, clashes, identities
from fieldhealth.scanning.plan import Plan, tables_named
from fieldhealth.scanning.run import run, scan
