"""A line edit for a path, with a file dialog button."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from sparecrow_desktop.gui.widgets.factories import create_button, create_row, set_accessible_name


class PathField(QWidget):
    committed = Signal()

    def __init__(
        self, accessible_name: str, placeholder_text: str, *, is_directory: bool = True
    ) -> None:
        super().__init__()
        self._file_mode = (
            QFileDialog.FileMode.Directory if is_directory else QFileDialog.FileMode.ExistingFile
        )
        self.line_edit = set_accessible_name(
            QLineEdit(placeholderText=placeholder_text), accessible_name
        )
        self.line_edit.editingFinished.connect(self.committed)
        self.setLayout(
            create_row(
                self.line_edit,
                set_accessible_name(
                    create_button("Choose…", self._open_file_dialog), f"Choose: {accessible_name}"
                ),
            )
        )
        self.setFocusProxy(self.line_edit)

    def get_path(self) -> str:
        return self.line_edit.text().strip()

    def _open_file_dialog(self) -> None:
        file_dialog = QFileDialog(
            self, self.line_edit.accessibleName(), self.get_path() or str(Path.home())
        )
        file_dialog.setFileMode(self._file_mode)
        # Do not resolve symlinks: the target of the `claude` symlink changes on every update.
        file_dialog.setOption(QFileDialog.Option.DontResolveSymlinks)
        file_dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        file_dialog.fileSelected.connect(self._on_file_selected)
        file_dialog.open()

    def _on_file_selected(self, path: str) -> None:
        self.line_edit.setText(path)
        self.committed.emit()
