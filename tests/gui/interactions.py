"""Helpers that simulate user input and read visible widget state."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

from sparecrow_desktop.gui.widgets.banner import Banner
from sparecrow_desktop.gui.widgets.dialogs import Dialog
from tests.gui.app_fixture import wait_until


def get_visible_text(widget):
    return "\n".join(label.text() for label in widget.findChildren(QLabel) if label.isVisible())


def list_problem_codes(widget):
    """Return the error codes that the visible banners in `widget` display."""
    banners = widget.findChildren(Banner)
    return [banner.problem.code for banner in banners if banner.isVisible() and banner.problem]


async def wait_for_problem(widget, error_code):
    await wait_until(lambda: error_code in list_problem_codes(widget))


async def click_button(widget, button_text):
    """Wait for a visible, enabled button in `widget` labeled `button_text`, and click it."""

    def find_buttons():
        buttons = widget.findChildren(QPushButton)
        return [
            button
            for button in buttons
            if button.text() == button_text and button.isVisible() and button.isEnabled()
        ]

    QTest.mouseClick((await wait_until(find_buttons))[0], Qt.MouseButton.LeftButton)


async def press_keys(widget, key_sequence):
    widget.activateWindow()
    await wait_until(widget.isActiveWindow)
    QTest.keySequence(widget, QKeySequence(key_sequence))


def submit_text(line_edit, text):
    line_edit.setText(text)
    QTest.keyClick(line_edit, Qt.Key.Key_Return)


async def wait_for_dialog():
    def find_dialogs():
        return [
            window
            for window in QApplication.topLevelWidgets()
            if isinstance(window, Dialog) and window.isVisible()
        ]

    return (await wait_until(find_dialogs))[0]


def list_titles(row_list):
    return [row_list.get_row(index).title for index in range(row_list.count())]
