"""Finds the figures that a page shows. Only PNG is one: SVG can hold scripts and requests."""

import base64
import struct
from dataclasses import dataclass
from typing import Any

# The signature, and the start of the first chunk, which goes on with the width and the height.
_OPENING = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@dataclass
class Picture:
    """A PNG in base64. Its size lets a page keep its place while the picture loads."""

    png: str
    width: int
    height: int


def picture_of(encoded: object) -> Picture | None:
    """The picture, if `encoded` is a PNG in base64 or in a data URL."""
    if not isinstance(encoded, str):
        return None
    text = "".join(encoded.removeprefix("data:image/png;base64,").split())
    try:
        opening, width, height = struct.unpack_from(">16sII", base64.b64decode(text, validate=True))
    except (ValueError, struct.error):
        return None
    return Picture(text, width, height) if opening == _OPENING else None


def picture_in(part: dict[str, Any]) -> Picture | None:
    """The picture in a part of a message, as OpenAI's two APIs, Anthropic's and MCP hold it."""
    match part:
        case (
            {"image_url": {"url": encoded}}
            | {"image_url": encoded}
            | {"source": {"data": encoded}}
            | {"data": encoded}
        ):
            return picture_of(encoded)
    return None
