"""Git operations on the user's repositories: transfer, history, diffs and secret scanning."""
