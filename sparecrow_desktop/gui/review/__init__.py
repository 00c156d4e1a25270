"""The widgets for reviewing a result: diff, verdict, actions and approval."""
