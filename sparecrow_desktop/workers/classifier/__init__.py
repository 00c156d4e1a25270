"""Decides which command lines can be offloaded. Imports only `re`, for fast hook startup."""
