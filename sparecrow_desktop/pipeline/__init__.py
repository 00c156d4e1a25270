"""Runs one task in the sandbox, in resumable stages."""
