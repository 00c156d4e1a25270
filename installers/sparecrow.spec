# The PyInstaller spec for the one-directory build. `python -m installers` runs it.
import os
import sys
from pathlib import Path

from PyInstaller.utils.hooks import copy_metadata

from installers import INSTALLERS_DIRECTORY, PROJECT_ROOT, contents
from installers.icons import render_icon
from sparecrow_desktop import __version__

analysis = Analysis(
    [str(INSTALLERS_DIRECTORY / "frozen/entry.py")],
    pathex=[str(PROJECT_ROOT)],
    hiddenimports=contents.list_app_modules(),
    # The metadata of the dependencies contains their licences.
    datas=contents.list_resource_files() + copy_metadata("sparecrow-desktop", recursive=True),
    excludes=contents.EXCLUDED_MODULES,
)
archive = PYZ(analysis.pure)

icon = None
if sys.platform == "win32":
    icon = str(render_icon(Path(workpath, "sparecrow.ico"), 256))
elif sys.platform == "darwin":
    icon = str(render_icon(Path(workpath, "sparecrow.icns"), 1024))


def create_executable(name, *, console):
    return EXE(
        archive,
        contents.filter_runtime_hooks(analysis.scripts),
        [("X utf8", None, "OPTION")],  # otherwise Windows encodes pipes in the ANSI code page
        exclude_binaries=True,
        name=name,
        console=console,
        icon=icon,
        codesign_identity=os.environ.get("MACOS_SIGNING_IDENTITY") or None,
        entitlements_file=str(INSTALLERS_DIRECTORY / "macos/entitlements.plist"),
    )


executables = [create_executable("sparecrow", console=True)]
if sys.platform != "linux":  # Windows and macOS distinguish console and windowed executables
    executables.insert(0, create_executable("sparecrow-desktop", console=False))
entries = contents.filter_entries(analysis.binaries + analysis.datas)
collection = COLLECT(*executables, entries, name="sparecrow")

if sys.platform == "darwin":
    BUNDLE(
        collection,
        name="SpareCrow.app",
        icon=icon,
        version=__version__,
        bundle_identifier="app.sparecrow.desktop",
        info_plist={
            "CFBundleExecutable": "sparecrow-desktop",
            "LSUIElement": True,  # no Dock icon
            "LSBackgroundOnly": False,  # True, the default for a console build, forbids windows
            "NSHighResolutionCapable": True,
        },
    )
