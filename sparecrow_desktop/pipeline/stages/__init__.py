"""The prepare, implement, check and deliver stages, and the per-run state that they share."""
