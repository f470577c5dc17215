"""The engine for databases: a pass is one SQL statement, built with SQLGlot, and only its totals come back."""
