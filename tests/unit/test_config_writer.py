import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sparecrow_desktop.config.file import load_config
from sparecrow_desktop.config.repositories import RepositorySettings, ServiceContainerSettings
from sparecrow_desktop.config.settings import CustomTaskSettings
from sparecrow_desktop.config.writer import save_settings
from sparecrow_desktop.domain.trigger import IdleWindow
from tests.unit.helpers import assert_error_code, require_posix

USER_CONFIG_YAML = """\
# Top
pollingInterval: 300    # often enough
trigger:
    # Nights
    idle_hours:
        - start: 10pm   # after the news
          end: '06:00'
        - start: 12:00
          end: 13:00
          days: [sat]   # lunch
telemetry: false
"""


@pytest.fixture
def config_path(home):
    return home / "sparecrow/config.yaml"


def write_and_load_config(config_path, content):
    config_path.parent.mkdir(exist_ok=True)
    config_path.write_bytes(content.encode())
    return load_config(config_path).settings


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_save_changes_only_the_value(config_path, line_ending):
    write_and_load_config(config_path, text := USER_CONFIG_YAML.replace("\n", line_ending))

    save_settings(config_path, {"polling_interval": 600.0})

    assert config_path.read_bytes().decode() == text.replace("300", "600")


def test_save_preserves_comments_and_format_of_list_items(config_path):
    night_window, midday_window = write_and_load_config(
        config_path, USER_CONFIG_YAML
    ).trigger.idle_hours

    save_settings(
        config_path, {"trigger.idle_hours": (replace(night_window, end="07:00"), midday_window)}
    )
    assert config_path.read_text() == USER_CONFIG_YAML.replace("'06:00'", '"07:00"')

    save_settings(config_path, {"trigger.idle_hours": (midday_window,)})
    assert load_config(config_path).settings.trigger.idle_hours == (midday_window,)
    assert "[sat]   # lunch" in config_path.read_text()


@pytest.mark.parametrize("initial_text", ["", "# Only a note\n", "trigger:\n", "---\n"])
def test_save_creates_sections_in_empty_file(config_path, initial_text):
    write_and_load_config(config_path, initial_text)

    save_settings(config_path, {"trigger.idle_hours": [IdleWindow("22:00", "06:00")]})

    assert yaml.safe_load(config_path.read_text())["trigger"]["idle_hours"][0]["start"] == "22:00"
    assert config_path.read_text().startswith(initial_text.removeprefix("---\n"))


def test_save_creates_missing_file_and_removes_none_value(config_path):
    save_settings(config_path, {"provider.model": "haiku", "log_retention_days": 7})
    save_settings(config_path, {"provider.model": None})

    saved_settings = load_config(config_path).settings
    assert (saved_settings.provider.model, saved_settings.log_retention_days) == ("sonnet", 7)


@pytest.mark.parametrize(("text", "value"), [(USER_CONFIG_YAML, 5), ("trigger: [", 300)])
def test_save_writes_nothing_for_invalid_value_or_file(config_path, text, value):
    config_path.parent.mkdir()
    config_path.write_text(text)

    with assert_error_code("CONFIG_INVALID"):
        save_settings(config_path, {"polling_interval": value})

    assert config_path.read_text() == text


@require_posix("symlinks and file modes")
def test_save_preserves_symlink_and_file_mode(config_path, home):
    write_and_load_config(config_path, USER_CONFIG_YAML)
    config_path.chmod(0o640)
    (symlink_path := home / "link.yaml").symlink_to(config_path)

    save_settings(symlink_path, {"polling_interval": 600})

    assert symlink_path.is_symlink()
    assert (
        load_config(config_path).settings.polling_interval,
        config_path.stat().st_mode & 0o777,
    ) == (
        600,
        0o640,
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("ab :#-'\"\\\n\t{[&*!|>%é\u2028", min_size=1).map(str.strip).filter(bool))
def test_prompt_round_trips_through_save(config_path, home, prompt):
    task = CustomTaskSettings("null", prompt, str(home))

    save_settings(config_path, {"tasks": [task]})

    assert load_config(config_path).settings.tasks == (task,)


COMMENTED_CONFIG_YAML = """\
provider:
  claude_path: /opt/claude

# When I am away
trigger:
  idle_hours:
    # nights
    - start: 22:00
      end: 6:00

# Mine
tasks:
  - name: one
    target_path: /code
    prompt: |
      # A heading
      Text
  # The second
  - {name: two, target_path: /code, prompt: Go}
"""


@pytest.mark.parametrize("key", ["provider.claude_path", "trigger.idle_hours", "tasks"])
def test_removing_value_preserves_comments(tmp_path, key):
    (config_path := tmp_path / "config.yaml").write_text(COMMENTED_CONFIG_YAML)
    tasks = load_config(config_path).settings.tasks

    save_settings(config_path, {key: {"trigger.idle_hours": [], "tasks": tasks[1:]}.get(key)})

    for comment in ("# When I am away\ntrigger", "# nights", "# Mine\ntasks", "# The second"):
        assert comment in config_path.read_text()
    assert ("# A heading" in config_path.read_text()) == (key != "tasks")
    assert load_config(config_path).settings.tasks == (tasks[1:] if key == "tasks" else tasks)


def test_save_adds_changes_and_removes_mapping_entries(tmp_path):
    config_path, service_settings = (
        tmp_path / "config.yaml",
        ServiceContainerSettings("postgres:17", 5432, {"PGUSER": "on"}),
    )
    repository_versions = [
        RepositorySettings(str(tmp_path), checks={"Unit tests": "a: b # c", "lint": "[ -f x ]"}),
        RepositorySettings(
            str(tmp_path), checks={"lint": "x"}, variables={"A": "", "b": None, "B": "1"}
        ),
        RepositorySettings(
            str(tmp_path), variables={"b": "null", "B": None}, services=(service_settings,)
        ),
        RepositorySettings(str(tmp_path)),
    ]
    for repository_settings in repository_versions:
        save_settings(config_path, {"repositories": [repository_settings]})
        assert load_config(config_path).settings.repositories == (repository_settings,)


def test_save_rejects_result_over_size_limit(config_path):
    write_and_load_config(config_path, USER_CONFIG_YAML)
    tasks = [
        CustomTaskSettings(f"task {task_number}", "a" * 200_000, "/repo")
        for task_number in range(5)
    ]

    with assert_error_code("CONFIG_INVALID", "1 MB"):
        save_settings(config_path, {"tasks": tasks})

    assert config_path.read_text() == USER_CONFIG_YAML
