"""The event loop that polls usage, schedules tasks and runs them. It uses asyncio, not Qt."""
