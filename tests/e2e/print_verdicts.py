"""Prints a JSON verdict for each branch of a registered repository, with no model request.

Usage: print_verdicts.py REPOSITORY BASE BRANCH...
"""

import sys
from pathlib import Path

import msgspec

from sparecrow_desktop.cli.json_schemas import _serialize_verdict
from sparecrow_desktop.context import AppContext
from sparecrow_desktop.git.client import Git
from sparecrow_desktop.pipeline.validation import open_check_runner
from sparecrow_desktop.system.paths import Paths


def main(repository_path, base_revision, *branches):
    context, git = AppContext(Paths.for_user()), Git(Path(repository_path))
    callbacks = (lambda _stage: None, lambda: None)
    with open_check_runner(
        context.store, context.paths, context.settings, git, *callbacks
    ) as check_runner:
        verdicts = [
            check_runner.check_result(git.resolve_commit(base_revision), git.resolve_commit(branch))
            for branch in branches
        ]
    print(msgspec.json.encode(list(map(_serialize_verdict, verdicts))).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
