"""The names that `import fieldhealth as fh` gives."""

from fieldhealth.checks import (
    Average,
    Cardinality,
    CustomSql,
    Email,
    Freshness,
    Max,
    Min,
    Monitor,
    Null,
    Reference,
    Regex,
    Schema,
    Sql,
    StringLength,
    Unique,
    Uuid,
    Values,
    Volume,
)
from fieldhealth.errors import ConfigError, DataFailed, FieldhealthError, Problem, ScanError, SourceError, StoreError
from fieldhealth.project import Project
from fieldhealth.report import Report
from fieldhealth.results import Result
from fieldhealth.scanning import scan, split
from fieldhealth.scheduler import Scheduler
from fieldhealth.schedules import Schedule
from fieldhealth.sources import Source
from fieldhealth.store import Store
from fieldhealth.windows import Window

__all__ = [
    "Average",
    "Cardinality",
    "ConfigError",
    "CustomSql",
    "DataFailed",
    "Email",
    "FieldhealthError",
    "Freshness",
    "Max",
    "Min",
    "Monitor",
    "Null",
    "Problem",
    "Project",
    "Reference",
    "Regex",
    "Report",
    "Result",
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
    "Unique",
    "Uuid",
    "Values",
    "Volume",
    "Window",
    "scan",
    "split",
]
