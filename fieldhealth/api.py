"""The names that `import fieldhealth as fh` gives."""

from fieldhealth.checks import (
    Average,
    Cardinality,
    Compare,
    CustomMetric,
    CustomSql,
    Drift,
    Email,
    Freshness,
    Max,
    Metric,
    Min,
    Monitor,
    Null,
    Profile,
    Reference,
    Regex,
    Rule,
    Schema,
    Sql,
    StringLength,
    Sum,
    Unique,
    Uuid,
    Values,
    Volume,
    Watch,
)
from fieldhealth.core.errors import (
    ConfigError,
    DataFailed,
    FieldhealthError,
    Problem,
    ScanError,
    SourceError,
    StoreError,
)
from fieldhealth.core.schedules import Schedule
from fieldhealth.core.windows import Window
from fieldhealth.profiling.summary import Summary
from fieldhealth.project import Project
from fieldhealth.results.readings import Result
from fieldhealth.results.report import Report
from fieldhealth.scanning import scan
from fieldhealth.scanning.adhoc import drift, profile
from fieldhealth.scanning.split import split
from fieldhealth.scheduler.service import Scheduler
from fieldhealth.sources import Source
from fieldhealth.store import Store

__all__ = [
    "Average",
    "Cardinality",
    "Compare",
    "ConfigError",
    "CustomMetric",
    "CustomSql",
    "DataFailed",
    "Drift",
    "Email",
    "FieldhealthError",
    "Freshness",
    "Max",
    "Metric",
    "Min",
    "Monitor",
    "Null",
    "Problem",
    "Profile",
    "Project",
    "Reference",
    "Regex",
    "Report",
    "Result",
    "Rule",
    "ScanError",
    "Schedule",
    "Scheduler",
    "Schema",
    "Source",
    "SourceError",
    "Sql",
    "Store",
    "StoreError",
    "StringLength",
    "Sum",
    "Summary",
    "Unique",
    "Uuid",
    "Values",
    "Volume",
    "Watch",
    "Window",
    "drift",
    "profile",
    "scan",
    "split",
]
