"""The engine's single-instance lock, IPC server and address file."""

import asyncio
import hmac
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from sparecrow_desktop.engine.state_files import StateFileWriter
from sparecrow_desktop.installation.daemon import create_already_running_error
from sparecrow_desktop.system.ipc_client import (
    EngineAddress,
    IpcCommand,
    IpcRequest,
    find_engine,
    get_address_path,
    get_engine_lock,
)
from sparecrow_desktop.system.paths import Paths, replace_file

_MAX_REQUEST_BYTES = 1024


@asynccontextmanager
async def acquire_engine_instance(
    paths: Paths, handle_command: Callable[[IpcCommand], None], *, has_tray: bool
) -> AsyncIterator[StateFileWriter]:
    """Hold the engine lock and pass IPC commands to `handle_command`.

    Raises DAEMON_ALREADY_RUNNING if another process holds the lock.
    """
    engine_lock, ipc_secret = get_engine_lock(paths), secrets.token_hex(16)
    if not engine_lock.acquire():
        raise create_already_running_error(find_engine(paths))

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            request_line = await asyncio.wait_for(reader.readline(), 2)
            request = msgspec.json.decode(request_line, type=IpcRequest)
            if hmac.compare_digest(request.secret.encode(), ipc_secret.encode()):
                handle_command(request.command)
        writer.close()

    state_file_writer = StateFileWriter(paths)
    try:
        async with await asyncio.start_server(
            handle_connection, "127.0.0.1", 0, limit=_MAX_REQUEST_BYTES
        ) as server:
            engine_address = EngineAddress(
                os.getpid(), server.sockets[0].getsockname()[1], ipc_secret, has_tray
            )
            state_file_writer.claim_pid_file()
            replace_file(get_address_path(paths), msgspec.json.encode(engine_address))
            yield state_file_writer
    finally:
        # `unlink` fails on Windows while the file is open. Clients ignore the address file unless
        # the engine lock is held.
        with suppress(OSError):
            get_address_path(paths).unlink()
        state_file_writer.close()
        engine_lock.release()
