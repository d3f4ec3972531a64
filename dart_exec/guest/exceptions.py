"""How a host function's exception reaches a cell: the caller describes it, and the kernel rebuilds.

A pickle of it would not do. The cell may lack its class, many exceptions cannot be unpickled, and
their attributes can hold secrets, such as the headers of a request. So it crosses as the names of
its classes, its message, and those attributes that tell the cell little more than the message.
Only the kernel imports anything by these names.
"""

import builtins
import importlib
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from types import MemberDescriptorType
from typing import Any, NamedTuple

_MAX_MESSAGE_CHARS = 100_000


class _Description(NamedTuple):
    """It crosses as a plain tuple. Paused rollouts store those, and old ones have four fields.

    Attributes:
        base: The name of its nearest built-in class.
        classes: The module and name of each of its exception classes, the most specific first.
        members: If it is a group, the descriptions of its exceptions.
        whole: Its pickle, if its class cannot be instantiated from its arguments.
    """

    name: str
    base: str
    args: tuple[object, ...]
    message: str
    classes: Sequence[tuple[str, str]] = ()
    attributes: Sequence[tuple[str, object]] = ()
    members: Sequence[tuple[Any, ...]] = ()
    whole: bytes = b""


def describe(error: Exception) -> tuple[Any, ...]:
    """Plain data for `rebuild`, with none of the caller's frames."""
    # In a cell, a `MemoryError` would be taken for the cell's own lack of memory.
    kinds = [
        kind
        for kind in type(error).__mro__
        if issubclass(kind, Exception) and not issubclass(kind, MemoryError)
    ]
    base = next(kind for kind in kinds if vars(builtins).get(kind.__name__) is kind).__name__
    classes = [(kind.__module__, kind.__qualname__) for kind in kinds]
    try:
        message = str(error)[:_MAX_MESSAGE_CHARS]
    except Exception:
        message = "<exception str() failed>"
    name, attributes = type(error).__name__, list(_attributes(error, message))
    if isinstance(error, ExceptionGroup):
        members = [describe(each) for each in error.exceptions]
        return name, base, (error.message,), message, classes, attributes, members
    is_plain = all(type(each) in (str, int) for each in error.args)
    args = error.args if is_plain and len(message) < _MAX_MESSAGE_CHARS else (message,)
    return name, base, args, message, classes, attributes, (), _pickle_if_needed(error, args)


def rebuild(fields: tuple[Any, ...]) -> Exception:
    """An exception with the caller's name and message, and each class of it that we can import."""
    told = _Description(*fields)
    base = getattr(builtins, told.base, Exception)
    kinds = [kind for each in told.classes if (kind := _imported(*each))] or [base]
    args = (*told.args, [rebuild(each) for each in told.members]) if told.members else told.args
    own = kinds[0] if kinds[0].__name__ == told.name else None
    with suppress(Exception):
        if own:
            error = pickle.loads(told.whole) if told.whole else _instance(own, args, told)
            # Its methods may need attributes that stayed behind, and a traceback calls these.
            if str(error) == told.message and repr(error) and not hasattr(error, "__notes__"):
                return error
    namespace = {
        "__module__": own.__module__ if own else "builtins",
        "__str__": lambda self: told.message,
        "__repr__": BaseException.__repr__,
        "__getattr__": object.__getattribute__,
    }
    for first in range(len(kinds)):
        with suppress(Exception):  # A class may refuse a subclass, or these arguments.
            return _instance(type(told.name, tuple(kinds[first:]), namespace), args, told)
    return Exception(told.message)


def _attributes(error: Exception, message: str) -> Iterator[tuple[str, object]]:
    """Its numbers, and the strings that its message shows anyway."""
    found = dict(vars(error))
    for kind in type(error).__mro__:
        for name, slot in vars(kind).items():
            if type(slot) is MemberDescriptorType and getattr(error, name, None) is not None:
                found[name] = getattr(error, name)
    for name, value in found.items():
        is_shown = type(value) is str and (value in message or repr(value) in message)
        if not name.startswith("__") and (is_shown or type(value) in (int, float, bool)):
            yield name, value
        elif value is None:
            yield name, None


def _pickle_if_needed(error: Exception, args: tuple[object, ...]) -> bytes:
    """Only an extension's class, such as pydantic's `ValidationError`, refuses to be left empty."""
    with suppress(Exception):
        type(error).__new__(type(error), *args)
        return b""
    with suppress(Exception):
        return pickle.dumps(error)
    return b""


def _imported(module: str, name: str) -> type[Exception] | None:
    """The caller's `__main__` is not the cell's, whatever classes the two have."""
    with suppress(Exception, SystemExit):
        if module != "__main__" and "<locals>" not in name:
            kind = reduce(getattr, name.split("."), importlib.import_module(module))
            if isinstance(kind, type) and issubclass(kind, Exception):
                return kind
    return None


def _instance(kind: Any, args: tuple[object, ...], told: _Description) -> Exception:
    """Its `__init__` is not called, since that may take other arguments than it keeps."""
    error: Exception = kind.__new__(kind, *args)
    error.args = args
    for name, value in told.attributes:
        with suppress(AttributeError):
            setattr(error, name, value)
    return error
