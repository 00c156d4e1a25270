"""Decodes untrusted JSON whose schema can change between versions of its producer."""

from datetime import datetime
from typing import Annotated, cast

import msgspec

AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]
EpochSeconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
NonNegativeNumber = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


def decode_json[T](text: bytes | msgspec.Raw, target_type: type[T]) -> T | None:
    """Decode `text` as `target_type`. Returns None if `text` is invalid."""
    try:
        return msgspec.json.decode(text, type=target_type)
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        return None


def decode_json_leniently[T](text: bytes | msgspec.Raw, target_type: type[T]) -> T | None:
    """Like `decode_json`, but an invalid optional field of a Struct takes its default value."""
    decoded_value = decode_json(text, target_type)
    if decoded_value is not None or not isinstance(target_type, type(msgspec.Struct)):
        return decoded_value
    raw_fields = decode_json(text, dict[str, msgspec.Raw]) or {}
    field_values = {}
    for field in msgspec.structs.fields(target_type):
        field_value = decode_json_leniently(raw_fields.get(field.encode_name, b""), field.type)
        if field_value is not None:
            field_values[field.name] = field_value
        elif field.required:
            return None
    return cast(T, target_type(**field_values)) if raw_fields else None
