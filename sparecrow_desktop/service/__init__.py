"""The typed facade for the CLI and the GUI, with lazy imports and no business logic."""
