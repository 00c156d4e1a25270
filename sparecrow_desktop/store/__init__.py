"""The SQLite database and the audit log. All SQL is in this package."""
