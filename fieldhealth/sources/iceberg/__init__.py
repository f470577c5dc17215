"""Iceberg tables, through PyIceberg. Only `tables` may be imported without the extra."""
