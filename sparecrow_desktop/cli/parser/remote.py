"""Arguments of the `room`, `run`, `worker` and `agent` commands."""

from argparse import REMAINDER

from sparecrow_desktop.cli.parser.base import CommandParser

_TOOL_CHOICES_TEXT = (
    "claude, codex, gemini, cursor, copilot, windsurf, opencode, kiro, cline or all"
)


def add_room_arguments(parser: CommandParser) -> None:
    help_text = "join a Matrix room; the agent's password or token is read from standard input"
    subparser = parser.add_command("join", "room.join_room", help_text)
    subparser.add_argument("room", metavar="ROOM", help="such as '#team:example.org'")
    subparser.add_option("--server", "URL", "the agent's homeserver", required=True)
    subparser.add_option("--owner", "ID", "your Matrix id, such as @ada:example.org", required=True)
    subparser.add_option("--repo", "PATH", "the repository that the room asks about", required=True)
    subparser.add_option("--login", "NAME", "the agent's user name; omit it to use an access token")
    parser.add_command("status", "room.show_room", "show the connection and pending requests")
    help_text = "leave the room, and delete its token"
    parser.add_command("leave", "room.leave_room", help_text).add_yes_flag()
    subparser = parser.add_command("approve", "room.approve_task", "approve a task from the room")
    subparser.add_argument("position", metavar="POSITION", type=int, help="its queue position")
    subparser.add_yes_flag()
    subparser = parser.add_command("turn", "room.generate_reply", "print one reply, without a room")
    subparser.add_argument("text", metavar="TEXT")
    subparser.add_option("--claude", "PATH", "the claude executable that reads usage first")
    subparser.add_option(
        "--repo", "PATH", "default: room.repository, or else the current directory"
    )
    subparser.add_flag("--new", "start a new conversation")


def add_run_arguments(parser: CommandParser) -> None:
    parser.add_flag("--or-local", "run it locally if no worker is available")
    parser.add_flag("--checks-only", "reject anything but a test, lint or type check")
    parser.add_option(
        "--get", "PATHS", "copy these back: dist,coverage", action="append", default=[]
    )
    parser.add_option("--wait", "SECONDS", "timeout for a free slot (30 with --or-local)", type=int)
    parser.add_argument(
        "argv", metavar="COMMAND", nargs=REMAINDER, help="a program and its arguments"
    )


def add_worker_arguments(parser: CommandParser) -> None:
    subparser = parser.add_command("add", "worker.add_worker", "check a machine and register it")
    subparser.add_argument("host", metavar="HOST", help="an ssh destination, such as me@mini.local")
    subparser.add_option("--jobs", "N", "maximum concurrent jobs (half its processors)", type=int)
    parser.add_command("list", "worker.list_workers", "show each load, and recent runs", "ls")
    help_text = "check the connection and the toolchains"
    subparser = parser.add_command("test", "worker.probe_workers", help_text)
    subparser.add_argument("host", metavar="HOST", nargs="?", help="default: all workers")
    help_text = "unregister a machine, and delete your copies on it"
    subparser = parser.add_command("remove", "worker.remove_worker", help_text)
    subparser.add_argument("host", metavar="HOST")


def add_agent_arguments(parser: CommandParser) -> None:
    for command_name, function_name, help_text, default_tool in (
        ("status", "show_status", "show each coding tool, and how it is connected", "all"),
        ("install", "install_integrations", "connect a coding tool", "claude"),
        ("test", "probe_hooks", "show how a hook handles a check and another command", "claude"),
        ("uninstall", "uninstall_integrations", "disconnect it, and restore its files", "claude"),
    ):
        subparser = parser.add_command(command_name, f"agent.{function_name}", help_text)
        subparser.add_argument(
            "tool",
            metavar="TOOL",
            nargs="?",
            default=default_tool,
            help=f"{_TOOL_CHOICES_TEXT} ({default_tool})",
        )
        subparser.add_flag("--project", "use Claude Code's settings for this project only")
    parser.set_defaults(tool="all", project=False)
