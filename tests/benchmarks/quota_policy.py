"""Adapts the planner to the policy interface of the quota-week simulator."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol

from sparecrow_desktop.domain.trigger import IdleWindow, TriggerSettings
from sparecrow_desktop.domain.usage import UsageSnapshot, UsageWindow
from sparecrow_desktop.planner.decision import decide_dispatch
from sparecrow_desktop.planner.inputs import PlannerInput
from sparecrow_desktop.planner.model_update import update_usage_model
from sparecrow_desktop.planner.usage_model import UsageModel


class SimulatorSettings(Protocol):
    max_waste_percentage: int
    weekly_reserve_percentage: int
    idle_hours: tuple[int, int]


class SimulatorPoll(Protocol):
    now: datetime
    five_hour_percent: int
    five_hour_resets_at: datetime | None
    weekly_percent: int
    weekly_resets_at: datetime
    own_cost_usd: float
    user_active: bool
    task_running: bool


def make_policy(settings: SimulatorSettings) -> Callable[[SimulatorPoll], bool]:
    idle_start, idle_end = (f"{hour % 24:02}:00" for hour in settings.idle_hours)
    trigger_settings = TriggerSettings(
        settings.max_waste_percentage,
        settings.weekly_reserve_percentage,
        (IdleWindow(idle_start, idle_end),),
    )
    usage_model = UsageModel()

    def should_run(poll: SimulatorPoll) -> bool:
        nonlocal usage_model
        usage_windows = (
            UsageWindow("five_hour", poll.five_hour_percent, poll.five_hour_resets_at),
            UsageWindow("weekly", poll.weekly_percent, poll.weekly_resets_at),
        )
        planner_input = PlannerInput(
            now=poll.now,
            time_zone=UTC,
            snapshot=UsageSnapshot(poll.now, usage_windows),
            task_cost=poll.own_cost_usd,
            is_user_active=poll.user_active,
            is_task_running=poll.task_running,
            model="sonnet",
        )
        usage_model = update_usage_model(usage_model, planner_input)
        return decide_dispatch(usage_model, planner_input, trigger_settings).should_run

    return should_run
