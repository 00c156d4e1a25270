"""Freeze the app, smoke-test it, and package it as an installer for the current platform."""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from shutil import which

from installers.freeze import freeze_app
from installers.smoke import run_smoke_test

if sys.platform == "win32":
    from installers.windows import REQUIRED_PROGRAMS, build_installer
elif sys.platform == "darwin":
    from installers.macos import REQUIRED_PROGRAMS, build_installer
else:
    from installers.linux import REQUIRED_PROGRAMS, build_installer


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m installers", description=__doc__)
    parser.add_argument("--output", type=Path, default="dist", help="output directory (dist)")
    output_directory = parser.parse_args().output.absolute()
    if not find_spec("PyInstaller"):
        sys.exit('PyInstaller is not installed. Run `pip install ".[installers]"`.')
    for program, install_hint in REQUIRED_PROGRAMS.items():
        if not which(program):
            sys.exit(f"{program} was not found on PATH. {install_hint}")
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sparecrow-build-") as build_directory:
        try:
            frozen_directory = freeze_app(Path(build_directory))
            run_smoke_test(frozen_directory)
            print(build_installer(frozen_directory, Path(build_directory), output_directory))
        except subprocess.CalledProcessError as error:  # error.cmd may contain a password
            sys.exit(f"{error.cmd[0]} exited with code {error.returncode}. See the output above.")


main()
