"""Sets up logging and signal handlers for a process that runs the engine."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from logging.handlers import RotatingFileHandler

from sparecrow_desktop.system.paths import Paths


def configure_logging(paths: Paths) -> None:
    log_handler = RotatingFileHandler(
        paths.engine_log_file, "a", 1_000_000, 1, encoding="utf-8", delay=True
    )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[log_handler])


def install_shutdown_handlers(request_shutdown: Callable[[], None]) -> None:
    event_loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: event_loop.call_soon_threadsafe(request_shutdown))
    else:
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            event_loop.add_signal_handler(signal_number, request_shutdown)


def ignore_sighup() -> None:
    """Ignore SIGHUP, the conventional reload signal. The engine detects config edits itself."""
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
