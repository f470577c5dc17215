"""Turn a path or a frame into a `Table`, touching only the columns in use."""

from fieldhealth.sources.database import dialect_of, held_open, read_database
from fieldhealth.sources.files import read_files
from fieldhealth.sources.frames import read_frame, settled
from fieldhealth.sources.source import Source, SourceSetting, expand
from fieldhealth.sources.table import FILE, ROW, Column, Located, ReadRequest, Table, TimeRange, Use, nan_to_null
