"""SpareCrow 1.0's paths, which equal `Paths` except on macOS (contrary to the 1.0 README)."""

import sys
from pathlib import Path

from sparecrow_desktop.system.paths import Paths


def get_legacy_state_directory(paths: Paths) -> Path:
    return _find_macos_path("Library/Logs/sparecrow") or paths.state_directory


def get_legacy_config_file(paths: Paths) -> Path:
    return _find_macos_path("Library/Preferences/sparecrow/config.yaml") or paths.config_file


def _find_macos_path(home_subpath: str) -> Path | None:
    path = Path.home() / home_subpath
    return path if sys.platform == "darwin" and path.exists() else None
