"""Arguments of the commands that configure, diagnose and uninstall SpareCrow."""

from sparecrow_desktop.cli.parser.base import CommandParser


def add_config_arguments(parser: CommandParser) -> None:
    def add_key_command(command_name: str, help_text: str) -> CommandParser:
        subparser = parser.add_command(command_name, f"config.{command_name}_value", help_text)
        subparser.add_argument("key", metavar="KEY")
        return subparser

    parser.add_flag("--reconnect", "build the sandbox image and log the sandbox in")
    add_key_command("get", "show one setting")
    add_key_command("set", "validate and save a setting").add_argument("value", metavar="VALUE")
    add_key_command("unset", "restore a setting's default")
    parser.add_command("validate", "config.validate_config", "validate the config file")
    parser.add_command("path", "config.show_paths", "show the config, state and log paths")


def add_daemon_arguments(parser: CommandParser) -> None:
    start_parser = parser.add_command(
        "start", "daemon.start_daemon", "start the engine in the background"
    )
    start_parser.add_flag("--foreground", "do not detach, as under a service manager")
    start_parser.add_flag("--dry-run", "show the effective settings without starting")
    parser.add_command("restart", "daemon.restart_daemon", "stop a running engine, and start it")
    parser.add_command("reload", "daemon.reload_config", "validate the config and apply it now")
    parser.add_command("stop", "daemon.stop_daemon", "pause the running task and stop the engine")
    parser.add_command("status", "daemon.show_status", "show the engine's state and running task")
    install_parser = parser.add_command(
        "install", "daemon.install_service", "use systemd or launchd"
    )
    install_parser.add_yes_flag("replace an installed service without a prompt")
    parser.add_command("uninstall", "daemon.uninstall_service", "stop and remove that service")


def add_status_arguments(parser: CommandParser) -> None:
    parser.add_flag("--all", "also show the account, each check, the queue and recent runs")


def add_doctor_arguments(parser: CommandParser) -> None:
    parser.add_flag("--verbose", "show each check's duration and details")


def add_container_arguments(parser: CommandParser) -> None:
    help_text = "test the sandbox, spending no quota"
    add_doctor_arguments(parser.add_command("test", "container.check_sandbox", help_text))
    help_text = "remove orphaned containers and volumes"
    parser.add_command("cleanup", "container.clean_up_sandbox", help_text).add_yes_flag()
    parser.require_subcommand()


def add_slash_command_arguments(parser: CommandParser) -> None:
    help_text = "add /sparecrow to Claude Code"
    install_parser = parser.add_command("install", "slash_command.install_command", help_text)
    install_parser.add_yes_flag("replace another command of that name without a prompt")
    parser.add_command("uninstall", "slash_command.uninstall_command", "remove /sparecrow")


def add_uninstall_arguments(parser: CommandParser) -> None:
    parser.add_flag("--sandbox", "also remove the sandbox's images, volumes and login")
    parser.add_flag("--data", "also remove your settings, queue, history and secrets")
    parser.add_yes_flag()


def add_completions_arguments(parser: CommandParser) -> None:
    parser.add_argument("shell", nargs="?", choices=("bash", "zsh"), help="default: $SHELL")
