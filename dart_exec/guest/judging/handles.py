"""Handles, which stand in the tests for the program's objects.

A handle's class has those special methods that the object's class has, so Python treats the two
alike. Each method is forwarded, or else ends the case. No operator is forwarded, since `==` and `-`
would hand the program the expected value.
"""

import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from .client import Program

_ALWAYS_FORWARDED = "str repr format dir setattr delattr copy"
_FORWARDED = (
    "iter next reversed len bool getitem setitem delitem"
    " int float complex index bytes fspath round trunc floor ceil"
)
_UNARY_OR_COMPARING = "neg pos abs invert lt le gt ge"
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
# These would run part of a test under the program's control, or bind it into a class of the tests'.
_UNSUPPORTED = "enter exit aenter aexit await aiter anext get set delete buffer"
# Data arrives by value. An object with these methods poses as data, to be handed an expected value.
_OF_DATA = {*dir(str), *dir(frozenset), "equals"}
_TYPES = {each.__name__: each for each in vars(types).values() if isinstance(each, type)}


class Handle:
    """An object that stays in the program's process."""

    _program: "Program"
    _hash: int | None

    def __getattr__(self, name: str) -> Any:
        if name in _OF_DATA and not self._program.is_named(self):
            raise AttributeError(f"The program's object is not data that has {name!r}.")
        return self._program.attribute(self, name)

    def __hash__(self) -> int:
        if self._hash is None:
            raise TypeError(f"unhashable type: {type(self).__name__!r}")
        return self._hash

    def __deepcopy__(self, memo: object) -> Any:
        return self._program.ask("__deepcopy__", self)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("It is no array.")  # numpy would take it for an empty one.

    def __mro_entries__(self, bases: object) -> NoReturn:
        self._program.refuse("derive a class from one of the program's")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._program.refuse("pickle an object of the program's")


def _forward(self: Handle, name: str, *arguments: object) -> Any:
    return self._program.ask(name, self, *arguments)


def _call(self: Handle, /, *arguments: object, **keywords: object) -> Any:
    return self._program.call(self, arguments, keywords)


def _check_class(self: Handle, name: str, other: object) -> bool:
    return self._program.holds(other) and self._program.ask(name, self, other) is True


def _contains(self: Any, item: object) -> bool:
    is_named = self._program.is_named(self)
    return bool(self._program.ask("__contains__", self, item)) if is_named else item in iter(self)


def _equals(self: Handle, other: object) -> bool:
    if other is not self and self._program.is_named(self) and self._program.is_named(other):
        self._program.refuse("compare two objects of the program's class")
    return self is other


def _operate(self: Handle, name: str, *_: object) -> NoReturn:
    """It is the program's fault to return such an object, unless the tests ask for its class."""
    if self._program.is_named(self):
        _refuse(self, name)
    raise TypeError(f"The program's {type(self).__name__} is not data that has {name}.")


def _refuse(self: Handle, name: str, *_: object) -> NoReturn:
    self._program.refuse(f"need {name} of an object of the program's")


def _methods(names: str, function: Callable[..., Any]) -> dict[str, Any]:
    def method(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: function(self, name, *arguments)

    return {f"__{name}__": method(f"__{name}__") for name in names.split()}


_OF_EVERY_CLASS = _methods(_ALWAYS_FORWARDED, _forward) | {"__hash__": Handle.__hash__}
_OF_SOME_CLASSES = (
    {"__call__": _call, "__contains__": _contains, "__eq__": _equals}
    | _methods(_FORWARDED, _forward)
    | _methods("instancecheck subclasscheck", _check_class)
    | _methods(_UNARY_OR_COMPARING, _operate)
    | _methods(" ".join(f"{name} r{name} i{name}" for name in _BINARY.split()), _operate)
    | _methods(_UNSUPPORTED, _refuse)
)
SPECIAL_NAMES = {*_OF_EVERY_CLASS, *_OF_SOME_CLASSES}


def handle_class(program: "Program", name: str, specials: str, ancestor: str) -> type[Handle]:
    """The class of the handles for one of the program's classes, as `server` describes that."""
    own = {each: _OF_SOME_CLASSES[each] for each in _OF_SOME_CLASSES.keys() & specials.split()}
    members = _OF_EVERY_CLASS | own | posing_as(ancestor) | {"_program": program}
    return type(name, (Handle,), members)


def posing_as(ancestor: str) -> dict[str, Any]:
    """The member by which `isinstance` takes an object for one of this standard class."""
    known = standard_class(ancestor)
    return {"__class__": property(lambda _: known)} if known not in (None, object) else {}


def standard_class(path: str) -> type | None:
    """Tests that ask for such a class have imported its module."""
    module, _, name = path.rpartition(".")
    known = getattr(sys.modules.get(module), name, None) or _TYPES.get(name)
    return known if isinstance(known, type) else None
