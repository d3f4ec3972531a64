"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import codecs
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError

BOM = "\ufeff"
# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def sniff_encoding(head: bytes) -> str:
    """The encoding of a file that starts with `head`. Decoding with it leaves any BOM in place."""
    for encoding in _WIDE:
        if head.startswith(BOM.encode(encoding)):
            return encoding
    if not head.startswith(codecs.BOM_UTF8) and b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8"


def decode(data: bytes, name: object, *, keep_bad_bytes: bool = False) -> str:
    encoding = sniff_encoding(data)
    try:
        return data.decode(encoding, "surrogateescape" if keep_bad_bytes else "strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not valid {encoding}. Save it as UTF-8.") from None


def has_bad_bytes(text: str) -> bool:
    """Whether decoding has kept bytes that are no characters."""
    return not text.isascii() and bool(re.search("[\udc80-\udcff]", text))


def read_at_most(stream: BinaryIO, limit: int, name: object) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is larger than the limit of {limit:,} bytes.")
    return data


def read_text(path: Path, limit: int) -> str:
    with path.open("rb") as stream:
        return decode(read_at_most(stream, limit, path), path).removeprefix(BOM)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write `path` whole or not at all, so that a failure or a full disk harms no old file."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must stay what it is.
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
