"""The form in which a value leaves a session. It is data, and never a pickle.

It is four bytes of length, JSON, and then the raw bytes of its long strings, bytes and arrays, in
order. A type that JSON lacks is an object `{"$": tag, "v": content}`. `decode` runs in the caller,
on whatever a cell has forged, so it bounds the memory and time that it can be made to spend.

A date, a table or an image is taken apart into simpler values. Each such family has a module with
`take_apart` and `rebuild`. Neither end imports a library until it meets one of its values.
"""

import json
import re
from typing import Any

from .limits import MAX_BYTES, MAX_DEPTH, Unavailable, check_size
from .reader import Reader, check_shape
from .writer import Writer

__all__ = ["MAX_BYTES", "MAX_DEPTH", "Unavailable", "decode", "encode", "may_be_unavailable"]

_HEADER = 4
_OPTIONAL_TAG = re.compile(rb'\{"\$":"(?:pandas\.|image"|zone")')


def encode(value: object, only_basic: bool = False) -> bytes:
    """Raises `TypeError` for a value that cannot cross exactly, and `ValueError` past a limit.

    Args:
        only_basic: Refuse all but built-in types, fractions, decimals and numpy's numbers.
    """
    writer = Writer(only_basic)
    data = _framed(writer, value)
    # Unequal keys can become equal, as sympy's 1/2 and the float 0.5 do.
    for keys in writer.converted_keys:
        if len(set(decode(_framed(Writer(only_basic), keys)))) < len(keys):
            raise TypeError("two of its keys would become equal")
    return data


def decode(data: bytes) -> Any:
    """Raises `ValueError`, and nothing else, for what `encode` cannot have written.

    That error is `Unavailable` if this Python lacks a library or a time zone that the value needs.
    """
    check_size(len(data))
    end = _end_of_json(data)
    try:
        check_shape(text := data[_HEADER:end])
        reader = Reader(memoryview(data)[end:], seconds=1 + len(text) / 4e6)
        # By default all NaNs are one object, and so they would be one key of a dict.
        return json.loads(text.decode("ascii"), object_hook=reader.rebuild, parse_constant=float)
    except ValueError:
        raise
    except MemoryError:
        raise ValueError("the caller has no memory for it") from None
    except ImportError as error:
        raise Unavailable(f"the caller lacks a library that it needs: {error}") from None
    except Exception as error:  # The libraries refuse forged parts with errors of many kinds.
        raise ValueError(f"it is malformed: {error}") from None


def may_be_unavailable(data: bytes) -> bool:
    """Whether `decode` could raise `Unavailable` for this in another Python."""
    return bool(_OPTIONAL_TAG.search(data, _HEADER, _end_of_json(data)))


def _framed(writer: Writer, value: object) -> bytes:
    text = json.dumps(writer.plain(value, 0), separators=(",", ":")).encode()
    data = b"".join([len(text).to_bytes(_HEADER), text, *writer.blobs])
    check_size(len(data))
    return data


def _end_of_json(data: bytes) -> int:
    return _HEADER + int.from_bytes(data[:_HEADER])
