"""The argument parser: the top-level commands, their default handlers and their arguments."""

from collections.abc import Callable

from sparecrow_desktop.cli.parser import remote, setup, tasks
from sparecrow_desktop.cli.parser.base import CommandParser

# Maps a command to its default handler, its summary, and the function that adds its arguments.
_COMMAND_DEFINITIONS: dict[str, tuple[str, str, Callable[[CommandParser], None] | None]] = {
    "onboard": ("onboard.run_onboarding", "run the interactive setup", None),
    "status": (
        "status.show_status",
        "show usage, the queue and the dispatch decision",
        setup.add_status_arguments,
    ),
    "doctor": (
        "doctor.run_doctor",
        "check everything that a task requires, spending no quota",
        setup.add_doctor_arguments,
    ),
    "refresh": ("status.refresh_usage", "read usage now", None),
    "why": ("why.explain_decision", "explain the dispatch decision step by step", None),
    "report": ("report.show_weekly_report", "summarise the last seven days", None),
    "queue": ("queue.list_tasks", "add, list, remove and run tasks", tasks.add_queue_arguments),
    "task": ("task.tail_output", "follow the running task", tasks.add_task_arguments),
    "repo": (
        "repo.list_repositories",
        "configure how repositories are installed and checked",
        tasks.add_repo_arguments,
    ),
    "results": (
        "results.show_results",
        "show finished tasks and their reports",
        tasks.add_results_arguments,
    ),
    "review": (
        "review.list_reviews",
        "approve, follow up or discard results",
        tasks.add_review_arguments,
    ),
    "room": (
        "room.show_room",
        "let your agent answer mentions in a team room",
        remote.add_room_arguments,
    ),
    "logs": ("logs.show_logs", "show the run history", tasks.add_logs_arguments),
    "templates": ("queue.list_templates", "list the templates", None),
    "config": (
        "config.show_config",
        "show, change and validate settings; log the sandbox in",
        setup.add_config_arguments,
    ),
    "daemon": ("daemon.show_status", "run without the tray", setup.add_daemon_arguments),
    "container": (
        "container.check_sandbox",
        "test and clean up the sandbox",
        setup.add_container_arguments,
    ),
    "slash-command": (
        "slash_command.show_status",
        "queue tasks from inside Claude Code",
        setup.add_slash_command_arguments,
    ),
    "uninstall": (
        "uninstall.run_uninstall",
        "remove autostart, the service and agent hooks",
        setup.add_uninstall_arguments,
    ),
    "completions": (
        "completions.show_script",
        "print a shell completion script",
        setup.add_completions_arguments,
    ),
    "run": ("run.run_command", "run a command on a spare machine", remote.add_run_arguments),
    "worker": (
        "worker.list_workers",
        "add, list, test and remove spare machines",
        remote.add_worker_arguments,
    ),
    "agent": (
        "agent.show_status",
        "send coding tools' test runs to spare machines",
        remote.add_agent_arguments,
    ),
}
_ALIASES_BY_COMMAND = {"onboard": ("init",)}


def build_parser(argv: list[str] | None = None) -> CommandParser:
    """Return the parser. To reduce start-up time, only the commands in `argv` are built."""
    description = "Spends Claude quota that would expire. With no command, starts the tray app."
    parser = CommandParser(prog="sparecrow", description=description)
    for command_name in (
        argv[:1] if argv and argv[0] in _COMMAND_DEFINITIONS else _COMMAND_DEFINITIONS
    ):
        handler_name, help_text, add_arguments = _COMMAND_DEFINITIONS[command_name]
        command_parser = parser.add_command(
            command_name, handler_name, help_text, *_ALIASES_BY_COMMAND.get(command_name, ())
        )
        if add_arguments and (argv is None or command_name in argv):
            add_arguments(command_parser)
    return parser
