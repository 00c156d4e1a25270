"""Decides which task starts or stops. `schedule` and `preconditions` perform no I/O."""
