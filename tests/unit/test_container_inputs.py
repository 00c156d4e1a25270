"""`copy_files` never copies an uncommitted edit, and never overwrites a tracked file."""

import io
import tarfile

import pytest

from sparecrow_desktop.config.repositories import RepositorySettings
from sparecrow_desktop.git.client import Git
from sparecrow_desktop.pipeline import container_inputs
from tests.unit.checkouts import commit_files, create_checkout
from tests.unit.git_helpers import run_git
from tests.unit.helpers import require_posix


@pytest.fixture
def repository(tmp_path):
    repository_path = create_checkout(tmp_path / "repo")
    commit_files(
        repository_path, {".gitignore": "*.local\ncache/\n", "config/app.ini": "committed\n"}
    )
    for relative_path in (
        "config/app.ini",
        "config/db.local",
        "config/draft.py",
        "config/cache/a",
        "data/a",
    ):
        (repository_path / relative_path).parent.mkdir(exist_ok=True)
        (repository_path / relative_path).write_text("uncommitted\n")
    return repository_path


def pack_files(repository, *relative_paths, commit="HEAD"):
    """Return the `extras.tar` entries by path, for `copy_files=relative_paths` and `commit`."""
    extra_files = container_inputs.read_copied_files(
        RepositorySettings(str(repository), copy_files=relative_paths), repository
    )
    commit_range = (run_git(repository, "rev-parse", commit),) * 2
    with (
        container_inputs.pack_checkout(
            Git(repository), commit_range, "main", extra_files, repository.parent, has_cache=False
        ) as (_, packed_files),
        tarfile.open(fileobj=io.BytesIO(packed_files["extras.tar"])) as archive,
    ):
        return {tar_entry.name.removeprefix("repo/"): tar_entry for tar_entry in archive}


@pytest.mark.parametrize(
    ("relative_path", "expected_paths"),
    [
        ("config", {"config/db.local", "config/cache/a"}),
        ("./config/", {"config/db.local", "config/cache/a"}),
        ("config/app.ini", set()),
        ("config/draft.py", {"config/draft.py"}),
        ("data", {"data/a"}),
    ],
)
def test_copy_files_selects_only_ignored_or_listed_untracked_files(
    repository, relative_path, expected_paths
):
    assert pack_files(repository, relative_path).keys() == expected_paths


def test_copy_files_skips_tracked_file_even_if_ignored_or_unstaged(repository):
    run_git(repository, "add", "--force", "config/db.local")
    run_git(repository, "rm", "--cached", "--force", "config/app.ini")

    assert pack_files(repository, "config/db.local", "config/app.ini") == {}


@pytest.mark.parametrize("tracked_path", ["data/a", "data", "data/a/b"])
def test_pack_checkout_excludes_files_that_conflict_with_commit(repository, tracked_path):
    run_git(
        repository, "worktree", "add", "-b", "result", worktree_path := repository.parent / "result"
    )
    commit_files(worktree_path, {tracked_path: "the task's\n"})

    assert pack_files(repository, "data", "config/db.local", commit="result").keys() == {
        "config/db.local"
    }


def test_copy_files_skips_and_reports_tracked_submodule_files(repository):
    commit_files(
        submodule_path := create_checkout(repository / "config/library"), {"a.py": "committed\n"}
    )
    run_git(repository, "add", "config/library")
    for relative_path in ("a.py", ".env"):
        (submodule_path / relative_path).write_text("uncommitted\n")
    relative_paths = ("config", "config/library", "config/library/a.py", "config/library/.env")

    assert pack_files(repository, *relative_paths).keys() == {
        "config/db.local",
        "config/cache/a",
        relative_paths[3],
    }
    skipped_file_notes = container_inputs.describe_skipped_files(
        RepositorySettings(str(repository), copy_files=relative_paths), Git(repository)
    )
    assert skipped_file_notes == (
        "copy_files skipped tracked paths: config/library, config/library/a.py.",
    )


@require_posix("symbolic links")
def test_copy_files_preserves_symlink_to_tracked_file(repository):
    (repository / "data/app.local").symlink_to(repository / "config/app.ini")

    (tar_entry,) = pack_files(repository, "data/app.local").values()

    assert (tar_entry.issym(), tar_entry.linkname, tar_entry.size) == (True, "../config/app.ini", 0)
