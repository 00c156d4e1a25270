"""The `machines` section. The environment variable SPARECROW_<KEY> overrides each key."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sparecrow_desktop.config.types import VariableName
from sparecrow_desktop.domain.error_codes import ErrorCode
from sparecrow_desktop.errors import SpareCrowError

MAX_JOBS = 256

SshDestination = Annotated[
    str,
    Meta(
        pattern=r"^\w[\w.@:/\[\]%+-]{0,254}$",
        description="an ssh destination such as me@mini.local",
    ),
]
ProjectRelativePath = Annotated[
    str,
    Meta(
        pattern=r"^(?![/\\~]|\w:)(?!(?:.*[/\\])?\.\.(?:[/\\]|$))[^\n]{1,500}$",
        description="a path inside the project, such as dist",
    ),
]
RegexPattern = Annotated[str, Meta(min_length=1, max_length=2000)]


class MachineSettings(Struct, frozen=True):
    workers: tuple[SshDestination, ...] = ()
    hub_jobs: Annotated[int, Meta(ge=0, le=MAX_JOBS)] = 0  # 0 means half the CPU count
    send_ignored: tuple[ProjectRelativePath, ...] = ()
    send_variables: tuple[VariableName, ...] = ()
    agent: bool = True
    agent_get: tuple[ProjectRelativePath, ...] = ()
    agent_builds: bool = False
    agent_match: RegexPattern | None = None
    agent_skip: RegexPattern | None = None
    agent_codex: Literal["refuse", "rewrite"] = "refuse"

    def __post_init__(self) -> None:
        for key in ("agent_match", "agent_skip"):
            try:
                re.compile(getattr(self, key) or "")
            except (re.error, OverflowError, RecursionError) as error:
                pattern = getattr(self, key)[:60]
                message = f"machines.{key} is not a regular expression: {error} in {pattern!r}."
                hint = f"Fix the pattern in config.yaml, or in SPARECROW_{key.upper()}."
                raise SpareCrowError(ErrorCode.CONFIG_INVALID, message, hint) from error
