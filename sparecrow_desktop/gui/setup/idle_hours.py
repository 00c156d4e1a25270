"""The idle hours editor, with one row per `IdleWindow`."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, QTime, Signal
from PySide6.QtWidgets import QTimeEdit, QWidget

from sparecrow_desktop.domain.trigger import WEEKDAYS, IdleWindow
from sparecrow_desktop.gui import theme
from sparecrow_desktop.gui.widgets.factories import (
    PlainLabel,
    create_button,
    create_column,
    create_row,
    ignore_unfocused_wheel,
    set_accessible_name,
)

DEFAULT_IDLE_WINDOW = IdleWindow("22:00", "06:00")
_TIME_FORMAT = "HH:mm"


class IdleWindowRow(QWidget):
    def __init__(
        self, on_edited: Callable[[], object], on_remove: Callable[[IdleWindowRow], object]
    ) -> None:
        super().__init__()
        self._on_edited = on_edited
        self.start_time_edit = self._create_time_edit("From")
        self.end_time_edit = self._create_time_edit("Until")
        self.day_buttons = {
            weekday: set_accessible_name(
                create_button(weekday[:2].title(), self._on_day_toggled, "day_toggle"), weekday
            )
            for weekday in WEEKDAYS
        }
        for day_button in self.day_buttons.values():
            day_button.setCheckable(True)
            day_button.setFixedWidth(self.fontMetrics().horizontalAdvance("We") + 14)
        self.remove_button = set_accessible_name(
            create_button("", lambda: on_remove(self), "flat"), "Remove these hours"
        )
        self.remove_button.setIcon(theme.load_icon("remove"))
        day_layout = create_row(*self.day_buttons.values(), spacing=3)
        self.setLayout(
            create_row(
                self.start_time_edit,
                PlainLabel("to", wrap=False),
                self.end_time_edit,
                day_layout,
                None,
                self.remove_button,
            )
        )

    def get_idle_window(self) -> IdleWindow:
        weekdays = tuple(
            weekday for weekday, day_button in self.day_buttons.items() if day_button.isChecked()
        )
        return IdleWindow(
            self.start_time_edit.time().toString(_TIME_FORMAT),
            self.end_time_edit.time().toString(_TIME_FORMAT),
            weekdays,
        )

    def set_idle_window(self, idle_window: IdleWindow) -> None:
        for time_edit, time_text in (
            (self.start_time_edit, idle_window.start),
            (self.end_time_edit, idle_window.end),
        ):
            if time_edit.time().toString(_TIME_FORMAT) != time_text:
                with QSignalBlocker(time_edit):
                    time_edit.setTime(QTime.fromString(time_text, _TIME_FORMAT))
        self._last_days = idle_window.days
        for weekday, day_button in self.day_buttons.items():
            day_button.setChecked(weekday in idle_window.days)

    def _create_time_edit(self, accessible_name: str) -> QTimeEdit:
        time_edit = QTimeEdit()
        time_edit.setDisplayFormat(_TIME_FORMAT)
        time_edit.setKeyboardTracking(False)
        time_edit.setWrapping(True)
        time_edit.timeChanged.connect(lambda _: self._on_edited())
        return ignore_unfocused_wheel(set_accessible_name(time_edit, accessible_name))

    def _on_day_toggled(self) -> None:
        if weekdays := self.get_idle_window().days:
            self._last_days = weekdays
            self._on_edited()
        else:  # `IdleWindow.days` must not be empty
            self.day_buttons[self._last_days[0]].setChecked(True)


class IdleHoursEditor(QWidget):
    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[IdleWindowRow] = []
        self._row_layout, self._hint_label = create_column(spacing=6), PlainLabel(variant="muted")
        self.add_button = create_button("Add hours", self._add_row)
        heading_layout = create_column(
            PlainLabel("Idle hours", "strong"), self._hint_label, spacing=2
        )
        header_layout = create_row(heading_layout, create_column(self.add_button, None), spacing=16)
        header_layout.setStretch(0, 1)
        self.setLayout(create_column(header_layout, self._row_layout))

    def get_idle_windows(self) -> tuple[IdleWindow, ...]:
        return tuple(window_row.get_idle_window() for window_row in self.rows)

    def set_idle_windows(self, idle_windows: tuple[IdleWindow, ...]) -> None:
        while len(self.rows) > len(idle_windows):
            self.rows[-1].hide()
            self.rows.pop().deleteLater()
        while len(self.rows) < len(idle_windows):
            self.rows.append(IdleWindowRow(self.edited.emit, self._remove_row))
            self._row_layout.addWidget(self.rows[-1])
        for window_row, idle_window in zip(self.rows, idle_windows, strict=True):
            window_row.set_idle_window(idle_window)
        self._hint_label.set_text(
            "The preferred time for tasks. An overnight range belongs to its start day."
            if idle_windows
            else "None are set, so SpareCrow learns your idle hours from your usage."
        )

    def _add_row(self) -> None:
        self.set_idle_windows(
            (
                *self.get_idle_windows(),
                IdleWindow("00:00", "00:00", WEEKDAYS[5:]) if self.rows else DEFAULT_IDLE_WINDOW,
            )
        )
        self.edited.emit()

    def _remove_row(self, removed_row: IdleWindowRow) -> None:
        self.set_idle_windows(
            tuple(
                window_row.get_idle_window()
                for window_row in self.rows
                if window_row is not removed_row
            )
        )
        self.edited.emit()
