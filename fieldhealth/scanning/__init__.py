"""A scan connects the parts: monitors name metrics, an engine computes them, and thresholds judge them.

The modules that a plain run does not need, such as `adhoc`, `preview` and `split`, are not imported here.
"""

from fieldhealth.scanning.catchup import catch_up
from fieldhealth.scanning.context import Context, Progress, RunOptions
from fieldhealth.scanning.interval import run_interval
from fieldhealth.scanning.job import NOTHING_ENABLED, Job, Registry, as_data, monitor_conflicts, series_of
from fieldhealth.scanning.pending import has_failing_windows, next_due, next_runs, pending_windows
from fieldhealth.scanning.plan import current_tasks
from fieldhealth.scanning.run import merged_notes, run, scan
from fieldhealth.scanning.source import OpenSource, tables_named
from fieldhealth.scanning.timestamp_choice import TimeColumn, choose_timestamp, column_types
from fieldhealth.scanning.timing import WindowSetting
from fieldhealth.scanning.validation import open_for_types, validate_monitors
