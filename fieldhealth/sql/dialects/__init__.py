"""The databases: how each is reached, what its types mean, and the few things that its SQL spells its own way.

Importing this package imports SQLGlot, which is slow, so it is imported where it is used.
"""

from fieldhealth.sql.dialects.base import Database, DatabaseTable, Field, Session
from fieldhealth.sql.dialects.syntax import Expr, fill, layer
