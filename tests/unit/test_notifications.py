"""Tests notifications on a private D-Bus, with a server that never emits NotificationClosed."""

import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from sparecrow_desktop.system import notifications
from tests.rig.waiting import wait_until

DBUS_DAEMON_PATH = shutil.which("dbus-daemon")
BUS_NAME = "org.freedesktop.Notifications"
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not DBUS_DAEMON_PATH, reason="requires dbus-daemon"
)


@pytest.fixture
def notification_bodies(monkeypatch, home):
    """Yield the notification bodies that a fake server with the body-markup capability receives."""
    from jeepney import HeaderFields, message_bus, new_method_return
    from jeepney.io.blocking import open_dbus_connection

    def serve_requests():
        with bus_connection, suppress(OSError):
            while method_call := bus_connection.receive():
                method_name = method_call.header.fields.get(HeaderFields.member)
                if method_name == "GetCapabilities":
                    bus_connection.send(new_method_return(method_call, "as", (["body-markup"],)))
                elif method_name == "Notify":
                    received_bodies.append(method_call.body[4])
                    bus_connection.send(
                        new_method_return(method_call, "u", (len(received_bodies),))
                    )

    received_bodies = []
    command = [
        DBUS_DAEMON_PATH,
        "--session",
        "--print-address",
        f"--address=unix:path={home / 'bus'}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon_process:
        try:
            monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", daemon_process.stdout.readline().strip())
            bus_connection = open_dbus_connection()
            bus_connection.send_and_get_reply(message_bus.RequestName(BUS_NAME))
            threading.Thread(target=serve_requests, daemon=True).start()
            yield received_bodies
        finally:
            daemon_process.terminate()


def test_notification_body_is_escaped(notification_bodies):
    assert notifications.show_notification("Done", "<a href='x'>R&D</a>", urgent=False)

    assert notification_bodies == ["&lt;a href='x'&gt;R&amp;D&lt;/a&gt;"]


def test_click_listener_threads_are_limited(notification_bodies):
    initial_threads = set(threading.enumerate())

    for _ in range(50):
        assert notifications.show_notification("Done", "", urgent=False, on_click=lambda: None)

    wait_until(lambda: len(set(threading.enumerate()) - initial_threads) == 30, timeout=10)
