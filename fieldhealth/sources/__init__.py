"""Turn a path or a frame into a `Table`, touching only the columns in use."""

from fieldhealth.sources.files import Source, SourceSetting, read_files
from fieldhealth.sources.frames import read_frame
from fieldhealth.sources.table import Column, Table, Wanted

__all__ = ["Column", "Source", "SourceSetting", "Table", "Wanted", "read_files", "read_frame"]
