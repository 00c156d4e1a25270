"""Data types and pure functions that all layers share."""
