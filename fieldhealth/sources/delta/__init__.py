"""The log of a Delta table, read without the deltalake package."""
