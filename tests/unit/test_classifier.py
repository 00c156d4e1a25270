"""Tests `classify_command`, which selects the command lines to offload to a worker."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparecrow_desktop.workers.classifier import shell
from sparecrow_desktop.workers.classifier.classification import OffloadPolicy, classify_command
from tests.unit.helpers import require_posix


def split_examples(text):
    return [line.strip() for line in text.replace("\n", "  ").split("  ") if line.strip()]


CHECK_COMMANDS = split_examples("""
    npm test  npm run test:unit  pnpm typecheck  yarn lint  bun run lint:css  npm run check
    npm run verify  npm test -- --runInBand -t 'adds two'  pnpm -r test  pnpm --filter api test
    jest  npx jest src/orders  pnpm exec vitest run  bunx tsc --noEmit  eslint .  mocha
    npx playwright test  biome check .  prettier --check src  yarn jest  CI=1 npm test
    ./node_modules/.bin/eslint src  pytest -xq tests/test_a.py::test_b  python -m pytest -k "a or b"
    uv run mypy src  .venv/bin/ruff check .  pyright  tox -e py311  timeout 60 pytest
    pytest --cov=app --cov-report=term-missing  go test -race -count=1 ./...  go vet ./...
    cargo test --workspace  cargo check  cargo clippy -- -D warnings  mvn -q test  ./gradlew test
    dotnet test  bundle exec rspec  vendor/bin/phpunit  make test  make -j4 check lint
    jest --watchAll=false  ruff check --output-format=concise  pytest -W error
""")
BUILD_COMMANDS = split_examples("""
    npm run build  cargo build --release  make  make build test  tsc  tsc --noEmit false
    go build ./...  mvn package  jest --coverage  pytest --junitxml=out.xml
    pytest --cov=app  go test --coverprofile=c.out
""")
LOCAL_COMMANDS = split_examples("""
    npm install  npm ci  npm run dev  npm run test:watch  npm run lint:fix  npm run test:e2e:ui
    npm run deploy  npm test -- -u  npm run lint -- --fix  jest --updateSnapshot  jest -u  jest -o
    vitest --watch  vitest watch  vitest dev  tsc --noEmit -w  prettier --write .  prettier src
    prettier --check -w .  ruff check --fix  ruff format  biome check --write  cargo clippy --fix
    go test -c  go test ./... -update  playwright install  playwright test --ui  pytest --pdb
    pytest --lf  pytest --snapshot-update  make install  make test deploy  make -C .. test
    make test CC=evil  mvn test deploy  tox -e release  tox exec -- rm x  git status  ssh box ls
    docker compose run app pytest  sudo make test  sparecrow run --or-local npm test  rm -rf x
    LD_PRELOAD=x pytest  DATABASE_URL=x pytest  pytest --base-url=http://localhost:3000
    npx cowsay  python script.py  /usr/bin/pytest  node_modules/.bin/../../evil  yarn add jest
    pnpm vitest watch  tox -erelease  tox -e py311-publish  tox -e fmt  pytest --regen-all
""")
FILTER_COMMANDS = [
    "tail -20",
    "head -n 5",
    "grep -E 'FAIL|ok'",
    'grep -v "a\\|b"',
    "wc -l",
    "sort -u",
]
UNSAFE_SUFFIXES = [
    *(" > out", ">>out", " 2>err", " < in", " &", " $(id)", " `id`", " $HOME", ' "$HOME"', " ~"),
    *(" | tee out", " | sh", " | sort -o out", " | grep x file", " | grep -r x", " | tail -f"),
    *(" <<EOF", "\nid", " {a,b}", " src/**/*.ts", " # a", " 'open", " \\; id", " |& cat", " &&"),
    *(" && cd ..", "; id", " | cat file", " | xargs rm", " <(id)", "\x00"),
]

operator_strategy = st.sampled_from([" && ", "; ", " || ", "&&", ";"])
pipeline_strategy = st.builds(
    lambda check_command, redirection, filter_commands: " | ".join(
        [check_command + redirection, *filter_commands]
    ),
    st.sampled_from(CHECK_COMMANDS),
    st.sampled_from(["", " 2>&1", " 2>/dev/null"]),
    st.lists(st.sampled_from(FILTER_COMMANDS), max_size=2),
)


def get_remote_line(line, **policy_fields):
    return classify_command(line, OffloadPolicy(**policy_fields)).remote_line


def test_classifier_offloads_checks_and_only_allowed_builds():
    assert [line for line in CHECK_COMMANDS if get_remote_line(line) != line] == []
    assert [line for line in BUILD_COMMANDS if get_remote_line(line)] == []
    assert [line for line in BUILD_COMMANDS if not get_remote_line(line, allow_builds=True)] == []
    assert [line for line in LOCAL_COMMANDS if get_remote_line(line, allow_builds=True)] == []


def test_classifier_excludes_leading_cd_from_remote_line():
    classification = classify_command(
        "cd 'apps/my api' && npx jest src/orders 2>&1 | tail -20\n", OffloadPolicy()
    )

    assert classification.cd_prefix == "cd 'apps/my api' && "
    assert classification.remote_line == "npx jest src/orders 2>&1 | tail -20"
    assert not any(
        map(get_remote_line, ["cd api", "cd api || pytest", "echo hi", "", "pytest" + " a" * 2000])
    )


def test_match_pattern_replaces_known_checks_and_skip_pattern_excludes_lines():
    assert get_remote_line("just test | tail", match_pattern="^just test")
    assert not get_remote_line("npm test", match_pattern="^just test")
    assert not get_remote_line("just test && rm -r x", match_pattern="^just test")
    assert not any(
        get_remote_line(line, match_pattern=".") for line in ("git push", "jest -u", "just > x")
    )
    assert not get_remote_line("npm run test:db", skip_pattern="test:db")


@given(st.lists(pipeline_strategy, min_size=1, max_size=3), operator_strategy)
def test_classifier_offloads_entire_list_of_checks(commands, operator):
    assert get_remote_line(operator.join(commands)) == operator.join(commands)


@given(
    st.lists(pipeline_strategy, max_size=3),
    st.sampled_from(LOCAL_COMMANDS + BUILD_COMMANDS),
    operator_strategy,
    st.integers(0, 3),
)
def test_classifier_rejects_list_with_one_unsafe_command(commands, unsafe_command, operator, index):
    assert not get_remote_line(
        operator.join([*commands[:index], unsafe_command, *commands[index:]])
    )


@pytest.mark.parametrize("suffix", UNSAFE_SUFFIXES)
def test_classifier_rejects_checks_with_unsupported_syntax(suffix):
    assert [
        line for line in CHECK_COMMANDS if get_remote_line(line + suffix, allow_builds=True)
    ] == []


@given(st.text(" \t\n'\"\\$`;&|<>()#*~=-2a/é", max_size=30) | st.text(max_size=30))
def test_prefix_and_remote_line_concatenate_to_input(suffix):
    line = f"cd a && pytest {suffix}"
    classification = classify_command(line, OffloadPolicy())
    assert classification.cd_prefix + classification.remote_line in ("", line.strip(" \t\n"))


@require_posix("a POSIX shell")
@given(
    st.lists(
        st.text("ab =-:é", max_size=3)
        | st.text("a '\"\\$`;&|>#~!", max_size=4).map(shlex.quote)
        | st.text("a '\\|;#", max_size=4).map('"{}"'.format),
        max_size=5,
    )
)
def test_parser_argv_matches_posix_shell(fragments):
    line = f"printf '%s\\n' start {''.join(fragments)}"
    if (commands := shell.parse_command_line(line)) and len(commands) == 1:
        stdout = subprocess.run(["/bin/sh", "-c", line], capture_output=True, check=True).stdout
        assert stdout.decode().splitlines() == commands[0].argv[2:]
