"""Shared widgets, which render all strings as plain text, never as markup."""
