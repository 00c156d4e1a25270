"""The main window (a sidebar and a page stack), which is the only UI without a system tray."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import get_args

from PySide6.QtCore import QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QKeySequence, QShowEvent
from PySide6.QtWidgets import (
    QListWidget,
    QListWidgetItem,
    QMenu,
    QPushButton,
    QStackedWidget,
    QWidget,
)

from sparecrow_desktop.gui import theme
from sparecrow_desktop.gui.models.actions import PageName
from sparecrow_desktop.gui.models.service_adapter import ServiceAdapter
from sparecrow_desktop.gui.models.status_text import STATE_LABELS, get_app_state
from sparecrow_desktop.gui.models.tray_menu import build_control_items, build_gauge_state
from sparecrow_desktop.gui.models.tray_state import MenuItem
from sparecrow_desktop.gui.pages.page import Page
from sparecrow_desktop.gui.tray.gauge import create_gauge_icon
from sparecrow_desktop.gui.tray.icon import populate_menu
from sparecrow_desktop.gui.widgets.factories import (
    add_shortcut,
    create_column,
    create_frame,
    create_row,
    set_accessible_name,
    stretch_item,
)
from sparecrow_desktop.scheduler.status import AppStatus

PAGE_NAMES: tuple[PageName, ...] = get_args(PageName)


def import_page_class(page_name: PageName) -> Callable[[ServiceAdapter], Page]:
    module_name = "diagnostics" if page_name == "diagnostics" else page_name
    page_module = import_module(f"sparecrow_desktop.gui.pages.{module_name}")
    page_class: Callable[[ServiceAdapter], Page] = getattr(
        page_module, f"{module_name.title()}Page"
    )
    return page_class


class MainWindow(QWidget):
    closed = Signal()

    def __init__(self, adapter: ServiceAdapter) -> None:
        super().__init__()
        self.setObjectName("window")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        theme.apply_theme(self)
        self._adapter = adapter
        self._pages: dict[PageName, Page] = {}
        self._page_stack = QStackedWidget()
        self.sidebar = set_accessible_name(QListWidget(), "Pages")
        self.sidebar.setIconSize(QSize(18, 18))
        for page_number, page_name in enumerate(PAGE_NAMES, 1):
            self.sidebar.addItem(
                QListWidgetItem(theme.load_icon(page_name), f" {page_name.title()}")
            )
            add_shortcut(self, f"Ctrl+{page_number}", partial(self.select_page, page_name))
        self.sidebar.currentRowChanged.connect(lambda index: self.select_page(PAGE_NAMES[index]))
        self.status_button = QPushButton()
        self.status_button.setMenu(status_menu := QMenu(self.status_button))
        self.status_button.setObjectName("status_button")
        status_menu.aboutToShow.connect(self._populate_status_menu)
        status_menu.triggered.connect(
            lambda menu_action: adapter.request_action(menu_action.data())
        )
        sidebar_frame = create_frame(
            create_column(self.sidebar, self.status_button, margin=10), "sidebar"
        )
        sidebar_frame.setFixedWidth(self.fontMetrics().averageCharWidth() * 16 + 70)
        self.setLayout(stretch_item(create_row(sidebar_frame, self._page_stack, spacing=0), 1))
        add_shortcut(self, "Ctrl+N", lambda: adapter.request_action("add_task"))
        add_shortcut(self, "Ctrl+R", lambda: adapter.request_action("refresh"))
        add_shortcut(self, "Ctrl+Q", lambda: adapter.request_action("quit"))
        add_shortcut(self, "Ctrl+,", lambda: self.select_page("settings"))
        add_shortcut(self, QKeySequence.StandardKey.Close, self.close)
        self.resize(QSize(1100, 700).boundedTo(self.screen().availableSize() * 0.92))
        adapter.status_changed.connect(self._on_status_changed)

    def has_page(self, page_name: PageName) -> bool:
        return page_name in self._pages

    def ensure_page(self, page_name: PageName) -> Page:
        if page_name not in self._pages:
            self._pages[page_name] = import_page_class(page_name)(self._adapter)
        return self._pages[page_name]

    def select_page(self, page_name: PageName) -> Page:
        if self._page_stack.indexOf(page := self.ensure_page(page_name)) < 0:
            self._page_stack.addWidget(page)
        self._page_stack.setCurrentWidget(page)
        with QSignalBlocker(self.sidebar):
            self.sidebar.setCurrentRow(PAGE_NAMES.index(page_name))
        self.setWindowTitle(f"{page_name.title()} - SpareCrow")
        self._on_status_changed(self._adapter.status)
        return page

    def showEvent(self, event: QShowEvent) -> None:
        self._show_status(self._adapter.status)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.closed.emit()

    def _on_status_changed(self, status: AppStatus) -> None:
        if self.isVisible():
            self._show_status(status)

    def _show_status(self, status: AppStatus) -> None:
        state_label = STATE_LABELS[get_app_state(status)]
        self.status_button.setText(f"  {state_label}")
        self.status_button.setAccessibleName(f"{state_label}: pause, set up or quit")
        self.status_button.setIcon(create_gauge_icon(build_gauge_state(status)))
        if isinstance(page := self._page_stack.currentWidget(), Page):
            page.show_status(status)

    def _populate_status_menu(self) -> None:
        application_items = [MenuItem("Set up…", "wizard"), MenuItem("Quit SpareCrow", "quit")]
        populate_menu(
            self.status_button.menu(),
            [build_control_items(self._adapter.status), application_items],
        )
