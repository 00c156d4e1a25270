"""The checkbox that installs the `/sparecrow` command in Claude Code."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QWidget

from sparecrow_desktop.gui.jobs import JobGroup
from sparecrow_desktop.gui.widgets.factories import PlainLabel, create_card, create_column
from sparecrow_desktop.providers.registry import get_provider
from sparecrow_desktop.system.paths import Paths
from sparecrow_desktop.system.threads import run_in_thread

_SLASH_COMMAND_DESCRIPTION = (
    "Type /sparecrow and a prompt to queue a task for the current repository."
)


class SlashCommandBox(QWidget):
    def __init__(self, paths: Paths, jobs: JobGroup) -> None:
        super().__init__()
        self._paths = paths
        self._slash_command = get_provider().slash_command
        self.checkbox = QCheckBox("Add /sparecrow to Claude Code")
        self.checkbox.clicked.connect(
            lambda should_install: jobs.start_job(self._set_installed(should_install))
        )
        self.setLayout(
            create_column(
                create_card(
                    self.checkbox, PlainLabel(_SLASH_COMMAND_DESCRIPTION, "muted"), spacing=4
                )
            )
        )

    def showEvent(self, event: QShowEvent) -> None:
        self.checkbox.setChecked(self._slash_command.is_installed())

    async def _set_installed(self, should_install: bool) -> None:
        try:
            if should_install:
                await run_in_thread(self._slash_command.install_command, self._paths)
            else:
                await run_in_thread(self._slash_command.uninstall_command)
        finally:
            self.checkbox.setChecked(self._slash_command.is_installed())
