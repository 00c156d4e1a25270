"""Tests `classify_exit`: a task-specific error fails the task; other errors block dispatch."""

import json
from datetime import timedelta

import pytest

from sparecrow_desktop.config.settings import ProviderSettings
from sparecrow_desktop.domain.task import AgentResult, RunOutcome
from sparecrow_desktop.pipeline.agent_result import AgentStreamState, classify_exit
from sparecrow_desktop.providers.registry import get_provider
from sparecrow_desktop.sandbox.limit_events import DiskViolation
from tests.unit.pipeline_fakes import IDENTITY, NOW, START_EVENTS

ASSISTANT_MESSAGE = {"type": "assistant", "message": {}}


def make_error_result(**result_fields):
    return {"type": "result", "is_error": True, **result_fields}


def make_api_error(http_status):
    return make_error_result(
        result=f"The API request failed with HTTP status {http_status}.",
        api_error_status=http_status,
        terminal_reason="api_error",
    )


def classify_lines(lines, exit_code, **state_fields):
    """Return the outcome and dispatch block for `claude` output `lines` and `exit_code`."""
    stream_state, parser = AgentStreamState(**state_fields), get_provider().create_parser()
    events = [event for line in lines for event in parser.parse_line(json.dumps(line).encode())]
    for event in (*START_EVENTS, *events):
        stream_state.apply_event(event)
    stream_state.failure = parser.get_failure()
    agent_result, dispatch_block = classify_exit(
        stream_state, exit_code, IDENTITY, ProviderSettings(), NOW
    )
    return agent_result.outcome, dispatch_block


@pytest.mark.parametrize(
    ("lines", "expected_outcome", "expected_code"),
    [
        ([make_api_error(400)], "paused", "PROVIDER_REFUSED"),
        ([ASSISTANT_MESSAGE, make_api_error(400)], "paused", "PROVIDER_REFUSED"),
        ([make_api_error(401)], "signed_out", "AUTH_TOKEN_EXPIRED"),
        ([make_api_error(403)], "paused", "PROVIDER_REFUSED"),
        ([make_api_error(404)], "paused", "MODEL_NOT_FOUND"),
        ([make_api_error(413)], "failed", None),
        ([ASSISTANT_MESSAGE, make_api_error(529)], "paused", "PROVIDER_UNREACHABLE"),
        ([make_api_error(None)], "paused", "PROVIDER_UNREACHABLE"),
        ([make_error_result(terminal_reason="prompt_too_long")], "failed", None),
        ([make_error_result(api_error="usage_limit_reached")], "limit_reached", "QUOTA_EXHAUSTED"),
        (
            [ASSISTANT_MESSAGE, ASSISTANT_MESSAGE | {"error": "account_on_hold"}],
            "paused",
            "PROVIDER_REFUSED",
        ),
        ([], "paused", "PROVIDER_REFUSED"),
        ([ASSISTANT_MESSAGE], "failed", None),
        (
            [make_error_result(startup_failure_reason="org_signin_ended")],
            "signed_out",
            "AUTH_TOKEN_EXPIRED",
        ),
    ],
)
def test_classify_exit_fails_task_only_for_task_specific_error(
    lines, expected_outcome, expected_code
):
    outcome, dispatch_block = classify_lines(lines, 1, stderr_line="error output")

    assert (outcome, dispatch_block and dispatch_block.problem.code) == (
        expected_outcome,
        expected_code,
    )


@pytest.mark.parametrize(
    ("limit_type", "expected_model"),
    [("five_hour", None), ("seven_day_sonnet", ProviderSettings().model)],
)
def test_classify_exit_blocks_exceeded_limit_until_reset(limit_type, expected_model):
    resets_at = NOW + timedelta(hours=2)
    rate_limit_info = {
        "status": "rejected",
        "rateLimitType": limit_type,
        "resetsAt": resets_at.timestamp(),
    }
    lines = [{"type": "rate_limit_event", "rate_limit_info": rate_limit_info}]

    outcome, dispatch_block = classify_lines(lines, 143, stop_result=AgentResult(RunOutcome.PAUSED))

    assert (outcome, dispatch_block.expires_at, dispatch_block.model) == (
        "limit_reached",
        resets_at,
        expected_model,
    )


@pytest.mark.parametrize(
    ("state_fields", "expected_outcome"),
    [
        ({}, "done"),
        ({"disk_violation": DiskViolation("limit", 100, 120)}, "disk_limit_exceeded"),
        ({"disk_violation": DiskViolation("disk_full", 100, 1)}, "paused"),
        ({"stop_result": AgentResult(RunOutcome.DISK_LIMIT_EXCEEDED)}, "disk_limit_exceeded"),
    ],
)
def test_disk_violation_overrides_successful_result(state_fields, expected_outcome):
    outcome, _ = classify_lines([{"type": "result", "is_error": False}], 0, **state_fields)

    assert outcome == expected_outcome
