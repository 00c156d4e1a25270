"""The quota policy: pure functions from usage snapshots and settings to a dispatch decision.

Quota is measured in points. One point is one percent of the weekly limit.
"""
