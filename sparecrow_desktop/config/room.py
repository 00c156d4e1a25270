"""The `room` section: the team room's repository, allowed users and rate limit."""

from typing import Annotated

from msgspec import Meta, Struct

from sparecrow_desktop.config.types import FilePath

MatrixUserId = Annotated[
    str,
    Meta(pattern=r"^@[!-9;-~]+:[\w.:\[\]-]+$", description="a Matrix id such as @ada:example.org"),
]


class RoomSettings(Struct, frozen=True):
    repository: FilePath | None = None
    people: tuple[MatrixUserId, ...] = ()
    turns_per_hour: Annotated[int, Meta(ge=1, le=100)] = 10
