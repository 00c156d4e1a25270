"""The resource limit events that `resources/sandbox/limit_events.py` writes to stderr."""

from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder


class OomKill(Struct, frozen=True, tag_field="sparecrow_limit", tag="memory"):
    is_fatal: bool  # False if the container's main process continued after the OOM kill


class DiskViolation(Struct, frozen=True, tag_field="sparecrow_limit", tag="disk"):
    """A container's disk limit event. `cause` is "limit" if `growth_mb` exceeded `limit_mb`.

    Otherwise the runtime's free disk space fell to its reserve: "exhausted" if this container
    consumed most of the free space, and "disk_full" if it did not.
    """

    cause: Literal["limit", "exhausted", "disk_full"]
    limit_mb: int
    growth_mb: int


_DECODER: Decoder[OomKill | DiskViolation] = Decoder(OomKill | DiskViolation)


def parse_limit_event(line: bytes) -> OomKill | DiskViolation | None:
    """Return the limit event in the stderr `line`, or None if `line` is not a limit event."""
    try:
        return _DECODER.decode(line)
    except ValueError, RecursionError:
        return None
