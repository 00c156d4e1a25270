import pytest

from sparecrow_desktop.domain.error_codes import ErrorCode
from sparecrow_desktop.domain.problem import Problem, RemedyAction, RemedyKind
from sparecrow_desktop.gui.models.remedies import RETRY_BUTTON, get_remedy_button


@pytest.mark.parametrize(
    ("code", "remedy_kind", "expected_action"),
    [
        (ErrorCode.AUTH_TOKEN_EXPIRED, RemedyKind.LOG_IN, "sandbox_settings"),
        (ErrorCode.AUTH_TOKEN_EXPIRED, None, "claude_settings"),
        (ErrorCode.CLAUDE_NOT_FOUND, RemedyKind.REFRESH_USAGE, "claude_settings"),
        (ErrorCode.BILLING_SUSPECTED, RemedyKind.CONFIRM_BILLING, "confirm_billing"),
        (ErrorCode.REPOSITORY_MISSING, None, "locate_repository"),
        (ErrorCode.DISK_FULL, None, "refresh"),
    ],
)
def test_remedy_button_prefers_remedy_kind_over_error_code(code, remedy_kind, expected_action):
    remedy = RemedyAction(remedy_kind) if remedy_kind else None

    assert (
        get_remedy_button(
            Problem(code, f"The readiness check failed with {code}.", remedy=remedy)
        ).action
        == expected_action
    )


def test_every_code_of_a_settings_category_has_a_button():
    code_prefixes = ("AUTH_", "CLAUDE_", "CONFIG_", "REPOSITORY_", "ROOM_")
    problems = [
        Problem(code, f"The readiness check failed with {code}.")
        for code in ErrorCode
        if code.startswith(code_prefixes)
    ]

    assert problems
    assert [problem for problem in problems if get_remedy_button(problem) is RETRY_BUTTON] == []
