"""Asyncio tasks that are cancelled with their owning QObject and report their errors."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from PySide6.QtCore import QObject

from sparecrow_desktop.domain.error_codes import ErrorCode
from sparecrow_desktop.domain.problem import Problem
from sparecrow_desktop.errors import SpareCrowError

JobCoroutine = Coroutine[Any, Any, object]
ProblemHandler = Callable[[Problem], object]


class JobGroup:
    def __init__(self, owner: QObject, on_problem: ProblemHandler) -> None:
        self._on_problem = on_problem
        self._running_tasks: dict[object, asyncio.Task[object]] = {}
        owner.destroyed.connect(lambda: self.cancel_all_jobs())

    def start_job(
        self,
        coroutine: JobCoroutine,
        key: str | None = None,
        on_problem: ProblemHandler | None = None,
        *,
        on_success: Callable[[], None] | None = None,
    ) -> None:
        """Schedule `coroutine`, cancelling any running job with the same `key`.

        The cancelled job's result is discarded. `on_problem` overrides the group's error handler.
        `on_success` is called after `is_running(key)` has become false.
        """
        self.cancel_job(key)
        task = asyncio.ensure_future(coroutine)
        self._running_tasks[key or task] = task
        on_problem = on_problem or self._on_problem
        task.add_done_callback(
            lambda _: self._on_task_done(key or task, task, on_problem, on_success)
        )

    def is_running(self, job_key: str) -> bool:
        return job_key in self._running_tasks

    def cancel_job(self, job_key: object) -> None:
        if task := self._running_tasks.pop(job_key, None):
            task.cancel()

    def cancel_all_jobs(self) -> None:
        for job_key in list(self._running_tasks):
            self.cancel_job(job_key)

    def _on_task_done(
        self,
        job_key: object,
        task: asyncio.Task[object],
        on_problem: ProblemHandler,
        on_success: Callable[[], None] | None,
    ) -> None:
        error = None if task.cancelled() else task.exception()
        if self._running_tasks.get(job_key) is not task:
            return
        del self._running_tasks[job_key]
        if isinstance(error, SpareCrowError):
            on_problem(error.problem)
        elif error:
            logging.getLogger(__name__).error("GUI job %r failed", job_key, exc_info=error)
            message = f"GUI job {job_key!r} raised an unexpected exception: {error!r}."
            on_problem(
                Problem(ErrorCode.UNEXPECTED_ERROR, message, "See engine.log for the traceback.")
            )
        elif on_success and not task.cancelled():
            on_success()
