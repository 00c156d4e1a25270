"""An inline message with an optional button."""

from collections.abc import Callable
from typing import Literal

from PySide6.QtWidgets import QFrame, QSizePolicy

from sparecrow_desktop.domain.problem import Problem
from sparecrow_desktop.gui.models.actions import UiAction
from sparecrow_desktop.gui.models.remedies import format_problem, get_remedy_button
from sparecrow_desktop.gui.widgets.factories import (
    PlainLabel,
    create_button,
    create_row,
    stretch_item,
)

Severity = Literal["info", "warning", "danger"]


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.problem: Problem | None = None  # None if `show_message` received a `str`
        self._on_click: Callable[[], object] | None = None
        self.label = PlainLabel(selectable=True)
        self.button = create_button("", lambda: self._on_click and self._on_click())
        layout = stretch_item(create_row(self.label, self.button, spacing=12), 0)
        layout.setContentsMargins(14, 9, 10, 9)
        self.setLayout(layout)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self.hide()

    def show_message(
        self,
        message: str | Problem,
        severity: Severity = "info",
        button_label: str = "",
        on_click: Callable[[], object] | None = None,
    ) -> None:
        self._on_click = on_click
        self.problem = message if isinstance(message, Problem) else None
        self.label.set_text(message if isinstance(message, str) else format_problem(message))
        self.button.setText(button_label)
        self.button.setVisible(on_click is not None)
        if severity != self.property("variant"):
            self.setProperty("variant", severity)
            self.style().polish(self)
        self.show()

    def show_dismissible_message(self, message: str | Problem, severity: Severity = "info") -> None:
        self.show_message(message, severity, "Dismiss", self.hide)

    def show_problem(self, problem: Problem) -> None:
        self.show_dismissible_message(problem, "danger")

    def show_problem_with_remedy(
        self, problem: Problem, request_action: Callable[[UiAction], object]
    ) -> None:
        remedy_button = get_remedy_button(problem)
        self.show_message(
            problem, "warning", remedy_button.label, lambda: request_action(remedy_button.action)
        )
