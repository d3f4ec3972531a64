"""Handles, which stand in the tests for the program's objects.

A handle's class has those special methods that the object's class has, so Python treats the two
alike. Each method is forwarded, or else ends the case. No operator is forwarded, since `==` and `-`
would hand the program the expected value.

Where tests expect data, a program may return an object that poses as data, and says yes to `in` or
to `startswith`. An honest trie has those methods too. So they are forwarded only once the tests
have shown that they expect an object, and otherwise the row is not graded.
"""

import sys
import types
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NoReturn, Protocol

_ALWAYS_FORWARDED = "str repr format dir setattr delattr copy"
_FORWARDED = (
    "iter next reversed len bool setitem delitem"
    " int float complex index bytes fspath round trunc floor ceil"
)
_UNARY_OR_COMPARING = "neg pos abs invert lt le gt ge"
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
# These would run part of a test under the program's control, or bind it into a class of the tests'.
_UNSUPPORTED = "enter exit aenter aexit await aiter anext get set delete buffer"
# With these, a test asks data about a value that it expects.
_QUESTIONS = {*dir(str), *dir(frozenset), "equals"}
_OF_DATA = {*_QUESTIONS, *dir(list), *dir(dict)}
_TYPES = {each.__name__: each for each in vars(types).values() if isinstance(each, type)}


class Owner(Protocol):
    """What a handle needs of `client.Program`."""

    def ask(self, operation: str, *arguments: object) -> Any: ...
    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
    def attribute(self, owner: object, name: str) -> Any: ...
    def watch(self, value: object) -> None: ...
    def holds(self, value: object) -> bool: ...
    def refuse(self, what: str) -> NoReturn: ...


class Standing(Enum):
    """What the tests have shown about an object."""

    RESULT = auto()
    """It came from the program, perhaps where data was expected."""
    MADE = auto()
    """The tests made it, by calling a class."""
    USED = auto()
    """They have named it, or asked it for an attribute that data lacks."""
    RETURNED = auto()
    """It has come again, so it stays a result whatever they ask of it."""


class Handle:
    """An object that stays in the program's process."""

    _program: Owner
    _is_of_own_class: bool
    _hash: int | None
    _standing: Standing

    def __getattr__(self, name: str) -> Any:
        value = self._program.attribute(self, name)
        is_question = name in _QUESTIONS and callable(value) and self._is_of_own_class
        if is_question and (self._standing is not Standing.USED or name == "equals"):
            self._program.refuse(f"call {name}, as if the program's object were data")
        if name not in _OF_DATA:
            promote(self, Standing.USED)
        return value

    def __hash__(self) -> int:
        if self._hash is None:
            raise TypeError(f"unhashable type: {type(self).__name__!r}")
        return self._hash

    def __deepcopy__(self, memo: object) -> Any:
        return self._program.ask("__deepcopy__", self)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        if not self._is_of_own_class and hasattr(self, "ndim"):
            _refuse(self, "__array__")
        raise TypeError("It is no array.")  # numpy would take it for an empty one.

    def __mro_entries__(self, bases: object) -> NoReturn:
        self._program.refuse("derive a class from one of the program's")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._program.refuse("pickle an object of the program's")


def promote(value: object, standing: Standing) -> None:
    if isinstance(value, Handle) and value._standing is not Standing.RETURNED:  # noqa: SLF001
        vars(value)["_standing"] = standing


def _forward(self: Handle, name: str, *arguments: object) -> Any:
    return self._program.ask(name, self, *arguments)


def _get_item(self: Handle, key: object) -> Any:
    self._program.watch(item := self._program.ask("__getitem__", self, key))
    return item


def _call(self: Handle, /, *arguments: object, **keywords: object) -> Any:
    return self._program.call(self, arguments, keywords)


def _check_class(self: Handle, name: str, other: object) -> bool:
    return self._program.holds(other) and self._program.ask(name, self, other) is True


def _contains(self: Any, item: object) -> bool:
    if self._standing is Standing.USED:
        return bool(self._program.ask("__contains__", self, item))
    if self._is_of_own_class or not hasattr(type(self), "__iter__"):
        _refuse(self, "__contains__")
    return item in iter(self)


def _equals(self: Handle, other: object) -> bool:
    if isinstance(self, list | dict | set | deque):
        return bool(self._program.ask("plain", self) == other)
    # A library's object may equal a number or a set, but a list or a dict only if it has items.
    may_equal = self._is_of_own_class or hasattr(type(self), "__getitem__")
    is_unlike = not may_equal and type(other) in (list, tuple, dict, str, bool)
    if not (other is self or other is None or is_unlike or _poses_as_data(self, other)):
        _refuse(self, "__eq__")
    return self is other


def _operate(self: Handle, name: str, other: object = None, *_: object) -> NoReturn:
    if _poses_as_data(self, other):
        raise TypeError(f"The program gave its own {type(self).__name__}, where data is expected.")
    _refuse(self, name)


def _poses_as_data(self: Handle, operand: object) -> bool:
    is_result = self._standing in (Standing.RESULT, Standing.RETURNED)
    return is_result and self._is_of_own_class and not isinstance(operand, Handle)


def _refuse(self: Handle, name: str, *_: object) -> NoReturn:
    self._program.refuse(f"use {name} of the program's {type(self).__name__}")


def _methods(names: str, function: Callable[..., Any]) -> dict[str, Any]:
    def method(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: function(self, name, *arguments)

    return {f"__{name}__": method(f"__{name}__") for name in names.split()}


_OF_EVERY_CLASS = _methods(_ALWAYS_FORWARDED, _forward) | {
    "__hash__": Handle.__hash__,
    "__doc__": property(lambda self: self._program.attribute(self, "__doc__")),
}
_OF_SOME_CLASSES = (
    {"__call__": _call, "__getitem__": _get_item, "__contains__": _contains, "__eq__": _equals}
    | _methods(_FORWARDED, _forward)
    | _methods("instancecheck subclasscheck", _check_class)
    | _methods(_UNARY_OR_COMPARING, _operate)
    | _methods(" ".join(f"{name} r{name} i{name}" for name in _BINARY.split()), _operate)
    | _methods(_UNSUPPORTED, _refuse)
)
SPECIAL_NAMES = {*_OF_EVERY_CLASS, *_OF_SOME_CLASSES}


def handle_class(
    program: Owner, name: str, specials: str, ancestor: str, is_own: bool
) -> type[Handle]:
    """The class of the handles for one of the program's classes, as `server` describes that."""
    its = {each: _OF_SOME_CLASSES[each] for each in _OF_SOME_CLASSES.keys() & specials.split()}
    state = {"_program": program, "_is_of_own_class": is_own, "_standing": Standing.RESULT}
    return type(name, (Handle,), _OF_EVERY_CLASS | its | posing_as(ancestor) | state)


def derived_class(program: Owner, name: str, base: type) -> type:
    """For a copy of a named tuple or the like. It compares as `base`, and asks for all else."""

    def field_or_method(own: Any, name: str) -> Any:
        value = program.attribute(own, name)
        return getattr(base, name).__get__(own) if callable(value) else value

    members = _methods("str repr format", _forward) | {"_program": program}
    members["__getattr__"] = lambda own, name: program.attribute(own, name)
    if base is tuple:
        members |= {x: property(partial(field_or_method, name=x)) for x in ("count", "index")}
    return type(name, (base,), members)


def posing_as(ancestor: str) -> dict[str, Any]:
    """The member by which `isinstance` takes an object for one of this standard class."""
    known = standard_class(ancestor)
    return {"__class__": property(lambda _: known)} if known not in (None, object) else {}


def standard_class(path: str) -> type | None:
    """Tests that ask for such a class have imported its module."""
    module, _, name = path.rpartition(".")
    known = getattr(sys.modules.get(module), name, None) or _TYPES.get(name)
    return known if isinstance(known, type) else None
