"""The main window's pages. Each page is imported and built on first display."""
