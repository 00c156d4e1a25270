"""The lock and conversation files of reply sessions. Imports no HTTP or sandbox module."""

import uuid
from datetime import datetime
from pathlib import Path

from sparecrow_desktop.system.lock import ProcessLock
from sparecrow_desktop.system.paths import Paths


def get_reply_session_lock(paths: Paths) -> ProcessLock:
    """Return the reply session lock. The engine pauses tasks while the lock is held."""
    return ProcessLock(paths.state_directory / "turn.lock")


def get_session_id(thread_id: str, repository_directory: Path) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{repository_directory}#{thread_id}"))


def delete_conversations_before(paths: Paths, cutoff_time: datetime) -> None:
    # The glob matches version 5 UUIDs only; the session ids of tasks are version 4.
    for path in paths.output_directory.glob(paths.get_conversation_path("????????-????-5*").name):
        if path.stat().st_mtime < cutoff_time.timestamp():
            path.unlink(missing_ok=True)
