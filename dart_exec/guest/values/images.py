"""PIL's images cross as raw pixels, so that the caller runs no decoder on what a cell has made.

Of an image's metadata only its transparency crosses. The rest includes formats, such as EXIF, that
PIL would parse later.
"""

import sys
from typing import Any

from .limits import Budget, Parts, check_size, malformed

TAG = "image"
_MAX_PIXELS = 2**28
_ROW_PIXELS = 8
"""PIL keeps a pointer to each row, so a row costs this much more than its pixels."""
_MODES_BY_BITS = {
    1: "1",
    8: "L P",
    16: "LA La PA I;16 I;16B I;16L",
    24: "RGB YCbCr LAB HSV",
    32: "RGBA RGBa RGBX CMYK I F",
}
_BITS = {mode: bits for bits, modes in _MODES_BY_BITS.items() for mode in modes.split()}


def take_apart(value: Any) -> Parts | None:
    if not ((pil := sys.modules.get("PIL.Image")) and isinstance(value, pil.Image)):
        return None
    if getattr(value, "n_frames", 1) > 1:
        raise TypeError("an image with several frames would lose all but one")
    value.load()  # This may change its mode and its palette.
    if value.mode not in _BITS:
        raise TypeError(f"an image of the mode {value.mode} is not plain data")
    check_size(_size(value.mode, *value.size))
    palette = None
    if value.mode in ("P", "PA") and value.palette:
        palette = [value.palette.mode, bytes(value.getpalette(value.palette.mode))]
    return TAG, [value.mode, *value.size, value.tobytes(), palette, value.info.get("transparency")]


def rebuild(parts: list[Any], budget: Budget) -> object:
    from PIL import Image

    match parts:
        case [str(mode), int(width), int(height), bytes(pixels), palette, transparency] if (
            mode in _BITS and min(width, height) >= 0 and len(pixels) == _size(mode, width, height)
        ):
            budget.spend("pixels", (width + _ROW_PIXELS) * (height or 1), _MAX_PIXELS)
            image = Image.frombytes(mode, (width, height), pixels)
        case _:
            raise malformed(TAG)
    match palette:
        case ["RGB" | "RGBA" as colours, bytes(table)] if mode in ("P", "PA"):
            image.putpalette(table, colours)
            image.load()  # PIL checks a palette only when it first uses it.
        case _ if palette is not None:
            raise malformed(TAG)
    if transparency is not None:
        image.info["transparency"] = transparency
    return image


def _size(mode: str, width: int, height: int) -> int:
    return -(-width * _BITS[mode] // 8) * height
