"""Text that was meant for a terminal."""

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)
