"""The setup wizard, and the panels that it shares with the Settings page."""
