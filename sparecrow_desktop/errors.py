"""The application's exceptions, which commands, Qt slots and the engine loop catch."""

from typing import Self

from sparecrow_desktop.domain.error_codes import ErrorCode
from sparecrow_desktop.domain.problem import Problem, RemedyAction


class SpareCrowError(Exception):
    """An exception that carries a `Problem` built from its arguments."""

    def __init__(
        self, code: ErrorCode, message: str, hint: str = "", remedy: RemedyAction | None = None
    ) -> None:
        self.problem = Problem(code, message, hint, remedy)
        super().__init__(self.problem.text)

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        return cls(problem.code, problem.message, problem.hint, remedy=problem.remedy)


class RepositoryError(SpareCrowError):
    """An error in one repository's setup, which blocks only that repository's tasks.

    `output` is the output of the failed command, or empty.
    """

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        hint: str = "",
        output: str = "",
        remedy: RemedyAction | None = None,
    ) -> None:
        super().__init__(code, message, hint, remedy)
        self.output = output
