"""The entry point of the frozen executables."""

import sys

from installers.frozen.environment import restore_environment
from sparecrow_desktop.__main__ import main

restore_environment()
if sys.platform == "win32" and sys.argv[1:2] == ["--installer-path"]:
    from installers.frozen.user_path import update_user_path

    update_user_path(should_include=sys.argv[2:] == ["add"])
    sys.exit()
exit_code = main()
if sys.platform == "linux":
    from installers.frozen.upgrade import restart_after_upgrade

    restart_after_upgrade()
sys.exit(exit_code)
