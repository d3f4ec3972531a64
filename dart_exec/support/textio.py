"""Reads and writes text files in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import codecs
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError

_PIECE = 2**16


def text_pieces(stream: io.BufferedReader, name: object) -> Iterator[str]:
    """Decode a file into its lines, with their line ends. A long line comes in several pieces."""
    text, line = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), newline=""), 1
    try:
        while piece := text.readline(_PIECE):
            line += piece.endswith(("\n", "\r"))
            yield piece
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding).count("\n")
        raise InputError(
            f"{name}, line {line}: the byte {error.object[error.start]:#04x} is not valid"
            f" {error.encoding}. Save the file as UTF-8."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # Otherwise it would close the caller's stream.


def take(pieces: Iterable[str], size: int) -> str:
    """Join the next pieces, until they have `size` characters or run out."""
    text = io.StringIO()
    for piece in pieces:
        text.write(piece)
        if text.tell() >= size:
            break
    return text.getvalue()


def whole_text(pieces: Iterable[str], limit: int, name: object) -> str:
    if len(text := take(pieces, limit + 1)) > limit:
        raise InputError(f"{name} is larger than the limit of {limit:,} characters.")
    return text


def read_text(path: Path, limit: int) -> str:
    with path.open("rb") as stream:
        return whole_text(text_pieces(stream, path), limit, path)


def encode_like(text: str, head: bytes) -> bytes:
    """`text` in the encoding of a file that begins with `head`, and with its byte-order mark."""
    encoding: str = json.detect_encoding(head)
    if head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        # Python would write the mark in the machine's byte order.
        text, encoding = "\ufeff" + text, f"{encoding}-be"
    return text.encode(encoding)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write `path` atomically, so that a failure or a full disk leaves an old file intact."""
    # Write to /dev/stdout or a pipe directly, since a rename would replace it.
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist.")
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
