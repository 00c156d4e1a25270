import plistlib
import shutil
import subprocess
import sys

import pytest

from sparecrow_desktop.system import autostart
from sparecrow_desktop.system.autostart.linux import DesktopEntry
from sparecrow_desktop.system.autostart.macos import LaunchAgent
from tests.rig.waiting import wait_until
from tests.unit.helpers import assert_error_code, require_posix

GIO_PATH = shutil.which("gio")
SPECIAL_CHARACTERS = 'a b$c"d\\e%f`g'


@pytest.mark.parametrize("backend_class", [DesktopEntry, LaunchAgent])
def test_autostart_entry_is_created_and_deleted(backend_class):
    backend_class().delete_entry()
    assert not backend_class().is_enabled()
    backend_class().create_entry(["sparecrow"], {})
    assert backend_class().is_enabled()
    backend_class().delete_entry()
    assert not backend_class().is_enabled()


def test_desktop_entry_with_hidden_key_is_disabled():
    (desktop_entry := DesktopEntry()).create_entry(["sparecrow"], {})
    desktop_entry.path.write_text(desktop_entry.path.read_text() + "Hidden=true\n")

    assert not desktop_entry.is_enabled()


@pytest.mark.skipif(not GIO_PATH or sys.platform != "linux", reason="requires gio")
def test_desktop_entry_preserves_special_characters_in_arguments(home, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    (desktop_entry := DesktopEntry()).create_entry(["touch", str(home / SPECIAL_CHARACTERS)], {})

    subprocess.run([GIO_PATH, "launch", desktop_entry.path], check=True)

    assert wait_until((home / SPECIAL_CHARACTERS).exists, timeout=10)


def test_launch_agent_runs_command_at_load():
    (launch_agent := LaunchAgent()).create_entry(
        ["/a b/python", SPECIAL_CHARACTERS], {"DOCKER_HOST": "unix:///a"}
    )

    plist_properties = plistlib.loads(launch_agent.path.read_bytes())
    assert (plist_properties["ProgramArguments"], plist_properties["RunAtLoad"]) == (
        ["/a b/python", SPECIAL_CHARACTERS],
        True,
    )
    assert plist_properties["EnvironmentVariables"] == {"DOCKER_HOST": "unix:///a"}


@pytest.mark.skipif(not GIO_PATH or sys.platform != "linux", reason="requires gio")
def test_desktop_entry_passes_only_persisted_variables(home, monkeypatch):
    variable_names = ("CLAUDE_CONFIG_DIR", "HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "DOCKER_HOST")
    for name in (*variable_names, "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, SPECIAL_CHARACTERS)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    dump_environment_command = [
        "sh",
        "-c",
        'env > "$0.part" && mv "$0.part" "$0"',
        str(home / "environment"),
    ]
    monkeypatch.setattr(autostart, "get_app_executable", lambda console: dump_environment_command)
    autostart.set_enabled(True, [])

    subprocess.run(
        [GIO_PATH, "launch", DesktopEntry().path], check=True, env={"PATH": "/usr/bin:/bin"}
    )

    wait_until((home / "environment").exists, timeout=10)
    environment_lines = (home / "environment").read_text().splitlines()
    assert {line for line in environment_lines if SPECIAL_CHARACTERS in line} == {
        f"{name}={SPECIAL_CHARACTERS}" for name in variable_names
    }


@require_posix("a file-based autostart backend")
def test_set_enabled_raises_if_directory_cannot_be_created(home):
    for name in (".config", "Library"):
        (home / name).touch()

    with assert_error_code("AUTOSTART_FAILED"):
        autostart.set_enabled(True, [])


def test_desktop_entry_ignores_relative_xdg_config_home(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "here")

    assert DesktopEntry().path == home / ".config/autostart/sparecrow.desktop"
