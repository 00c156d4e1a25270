"""The life cycle of a result: approval, publishing, tracking, follow-ups and discarding."""
