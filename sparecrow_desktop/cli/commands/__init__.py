"""Command handlers, one module per top-level command. `cli.main` imports each on demand."""
