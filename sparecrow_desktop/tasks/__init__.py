"""The task queue, templates, run history and reports."""
