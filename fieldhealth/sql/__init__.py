"""Users' SQL, and the SQL dialect of each database."""
