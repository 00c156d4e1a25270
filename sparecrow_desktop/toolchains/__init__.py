"""Detects a repository's image, install command and checks, and parses their results."""
