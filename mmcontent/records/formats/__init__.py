"""Readers of tables. Each turns one kind of source into a `Table`, and knows nothing of records."""
