"""Adapts `Service` to Qt: status snapshots become signals, and calls run in worker threads."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from sparecrow_desktop.gui.models.actions import UiAction
from sparecrow_desktop.scheduler.status import AppStatus
from sparecrow_desktop.service.facade import Service
from sparecrow_desktop.system.threads import run_in_thread


class ServiceAdapter(QObject):
    status_changed = Signal(object)
    action_requested = Signal(str)

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service
        self.status = service.get_status()

    def publish_status(self, status: AppStatus) -> None:
        self.status = status
        self.status_changed.emit(status)

    def request_action(self, action: UiAction) -> None:
        self.action_requested.emit(action)

    async def run_query[T](self, operation: Callable[[Service], T]) -> T:
        def call_with_cloned_service() -> T:
            with self.service.clone_for_thread() as service:
                return operation(service)

        return await run_in_thread(call_with_cloned_service)

    async def run_command[T](self, operation: Callable[[Service], T]) -> T:
        """Run a mutating `operation`, then reload the status without waiting for an engine tick."""
        try:
            return await self.run_query(operation)
        finally:
            await self.reload_status()

    async def reload_status(self) -> None:
        status = await self.run_query(Service.get_status)
        if status.now >= self.status.now:
            self.publish_status(status)
