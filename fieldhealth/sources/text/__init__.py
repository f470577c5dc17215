"""What CSV, JSON and workbooks share. Their headers and types are inferred from their content."""
