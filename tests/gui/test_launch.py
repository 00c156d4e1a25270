import asyncio
import sys

from sparecrow_desktop.system import ipc_client
from tests.gui.app_fixture import wait_until
from tests.unit.helpers import require_posix


@require_posix("XDG directories, to isolate the process")
async def test_entry_point_starts_engine_with_tray(qapp, app):
    """Start the app in a subprocess: PySide's import hook makes the import order significant."""
    app.engine_lock.release()
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "sparecrow_desktop")
    try:
        await wait_until(
            lambda: process.returncode is not None or ipc_client.find_engine(app.paths), 60
        )

        assert process.returncode is None
        assert ipc_client.find_engine(app.paths).has_tray
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        app.engine_lock.acquire()
