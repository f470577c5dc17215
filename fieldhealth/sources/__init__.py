"""Turn a path, a frame or a database's table into a `Table`, touching only the columns in use."""

from fieldhealth.sources.changes import source_version
from fieldhealth.sources.database import dialect_of, has_fixed_types, is_on_server
from fieldhealth.sources.formats import FileFormat, format_modules, lazy_reader, register_format
from fieldhealth.sources.frames import rereadable
from fieldhealth.sources.location import expand
from fieldhealth.sources.opening import OpenFolders, held_open, read_files, read_table
from fieldhealth.sources.request import Located, ReadRequest, TimeRange, Use
from fieldhealth.sources.source import Source, SourceSetting
from fieldhealth.sources.table import FILE, ROW, Column, Table, nan_to_null
from fieldhealth.sources.versions import VersionedTable
