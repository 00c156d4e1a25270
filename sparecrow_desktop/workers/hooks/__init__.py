"""Installs hooks into coding tools, and handles hook invocations."""
