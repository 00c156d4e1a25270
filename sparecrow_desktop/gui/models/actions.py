"""The actions that menus, notifications and buttons can request from the window controller."""

from typing import Literal

PageName = Literal["overview", "queue", "results", "logs", "settings", "diagnostics"]
UiAction = (
    PageName
    | Literal[
        "open",
        "wizard",
        "add_task",
        "claude_settings",
        "sandbox_settings",
        "repositories_settings",
        "locate_repository",
        "edit_config",
        "start_runtime",
        "refresh",
        "pause_hour",
        "pause_until_morning",
        "pause",
        "resume",
        "stay_awake",
        "allow_sleep",
        "confirm_billing",
        "quit",
    ]
)
PAUSE_LABELS: dict[UiAction, str] = {
    "pause_hour": "For an hour",
    "pause_until_morning": "Until tomorrow",
    "pause": "Until resumed",
}
