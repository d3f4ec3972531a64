"""Digests of results, so that a large one that is exactly right need not leave its process.

To give the digest of the expected result, a program must know that result.
"""

import hashlib
import pickle

_LARGE = 4096


class _Hasher:
    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha256(), 0

    def write(self, data: bytes) -> None:
        self.hash.update(data)
        self.size += memoryview(data).nbytes


def digest_if_large(value: object) -> bytes:
    """Empty for a small value, and for one that cannot be pickled."""
    pickler = pickle.Pickler(hasher := _Hasher())
    pickler.fast = True  # Without a memo, it does not matter which parts are the same object.
    try:
        pickler.dump(value)
    except Exception:
        return b""
    return hasher.hash.hexdigest().encode() if hasher.size > _LARGE else b""
