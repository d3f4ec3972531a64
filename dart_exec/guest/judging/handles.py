"""The program as its tests see it: data arrives by value, and any other object as a handle.

A handle offers calls, attributes, items, iteration and truth. It forwards no operator, since `==`
and `-` would hand the program the expected value.
"""

import io
import os
import pickle
import socket
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import FunctionType
from typing import Any, NoReturn

from .. import values
from ..linux import libc
from .cases import Ungradable, fork_apart, how_it_ended, last_line
from .line import Line
from .program import BASES, COLLECTIONS, Node, Server, resolve

_SET_DUMPABLE = 4
_OPERATORS = "lt le gt ge add sub mul matmul truediv floordiv mod pow and or xor neg abs invert"
_FORWARDED = "iter next len bool str repr int float getitem setitem delitem setattr"
# Data arrives by value. An object with these methods poses as data, to be handed an expected value.
_OF_DATA = {*dir(str), *dir(frozenset), "equals"}


class ProgramFailed(BaseException):
    """The program has ended, or broken the line. A test's `except Exception` lets it pass."""


class Digest(bytes):
    """Stands for a large result of `call_first`, which the program gives if asked for `result`."""


class Handle:
    """An object that stays in the program's process."""

    _program: "Program"
    _kind: int
    _has_equality: bool

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        return self._program.call(self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_DATA and not self._program.is_of_named_class(self):
            raise AttributeError(f"The program's object is not data that has {name!r}.")
        return self._program.attribute(self, name)

    def __instancecheck__(self, other: object) -> bool:
        return self._program.holds(other) and self._program.ask("isinstance", other, self) is True

    def __eq__(self, other: object) -> bool:
        if other is not self and self._has_equality:
            self._program.refuse_operator(self, other)
        return self is other

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("It is no array.")  # numpy would take it for an empty one.

    def __hash__(self) -> int:
        return id(self)


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._program.ask(name, self, *arguments)


for _name in _FORWARDED.split():
    setattr(Handle, f"__{_name}__", _forwarding(_name))
for _name in _OPERATORS.split():
    setattr(
        Handle, f"__{_name}__", lambda self, *other: self._program.refuse_operator(self, *other)
    )


class Program:
    """Starts the program's process. Make it before the kernel is given any test.

    Attributes:
        fault: What has made the current case unsound, in case a test has caught it.
        has_ended: Whether the process is gone, or can no longer be understood.
    """

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        nowhere = open(os.devnull, "w")  # noqa: SIM115
        libc.prctl(_SET_DUMPABLE, 0)
        self._pid = fork_apart(nowhere.fileno(), nowhere.fileno(), [theirs.fileno()])
        if not self._pid:
            libc.prctl(_SET_DUMPABLE, 1)
            Server(Line(theirs)).serve()
        theirs.close()
        sys.path[:] = [x for x in sys.path if x and not x.startswith(os.getcwd())]
        sys.stdout = sys.stderr = self._nowhere = nowhere
        self._line, self._callbacks = Line(ours), list[Callable[..., Any]]()
        self._known: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._named: set[int] = set()
        self._n_queued, self._is_calling = 0, False
        self.fault: ProgramFailed | Ungradable | None = None
        self.has_ended, self.n_calls = False, 0

    def load(self, entry: str | None, wanted: list[str], **source: Any) -> tuple[Any, Any]:
        """Run the program. Returns its function `entry`, and those of `wanted` that it defines."""
        match self._exchange(b"q", "load", (entry, wanted), source):
            case function, dict(found):
                names = {name: found[name] for name in wanted if name in found}
                self._named = {
                    self._numbers.get(id(each), 0)
                    for name, each in names.items()
                    if name[0].isupper()
                }
                return function, names
        self._lose()

    def ask(self, operation: str, *arguments: object) -> Any:
        return self._exchange(b"q", operation, arguments, {})

    def call(self, function: Handle, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call it as a test does, and repeat here what it did to its arguments."""
        if sys.stdout is not self._nowhere or sys.stdin is not sys.__stdin__:
            self._fail(
                Ungradable("The tests replace a standard stream, which is not the program's.")
            )
        self.n_calls += 1
        return self._exchange(b"m", "call", (function, *arguments), keywords)

    def call_first(self, function: Handle, calls: Collection[bytes]) -> Any:
        """The result for the first of these pickled arguments. The others must be asked for next.

        The program goes on to them unasked, which saves a round trip for each. It pauses after
        any answer but plain data, since the tests may have questions about that.
        """
        if not (self._n_queued and self._is_calling):
            new = [] if self._n_queued else list(calls)
            self._send(b"a", (function, new))
            self._n_queued, self._is_calling = self._n_queued + len(new), True
        self._n_queued -= 1
        return self._answer("ahead", [])

    def attribute(self, owner: object, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__doc__"):  # Such as `__array__`.
            raise AttributeError(name)
        return self.ask("getattr", owner, name)

    def holds(self, value: object) -> bool:
        return id(value) in self._numbers

    def is_of_named_class(self, handle: object) -> bool:
        """Whether the tests themselves ask for its class, by a name with a capital."""
        return isinstance(handle, Handle) and vars(handle)["_kind"] in self._named

    def refuse_operator(self, handle: Handle, other: object = None) -> Any:
        """It is the program's fault to return such an object, unless the tests use its class."""
        if self.is_of_named_class(handle) and self.is_of_named_class(other):
            self._fail(Ungradable("The tests apply an operator to objects of the program's class."))
        return NotImplemented

    def _exchange(
        self, kind: bytes, operation: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        self._send(kind, (operation, arguments, keywords))
        return self._answer(operation, [*arguments, *keywords.values()])

    def _answer(self, operation: str, given: list[Any]) -> Any:
        while True:
            try:
                kind, data = self._line.receive()
                self._is_calling &= kind == b"v"
                match kind, values.decode(data):
                    case b"v", value:
                        return value
                    case b"d", bytes(digest) if operation == "ahead":
                        return Digest(digest)
                    case b"n", ("argument", int(index)):
                        return given[index]
                    case b"n", node:
                        return self._rebuilt(node)
                    case b"m", (int(index), node):
                        _update(given[index], self._rebuilt(node))
                        continue
                    case b"c", (int(number), node):
                        passed, named = self._rebuilt(node)
                        callback = partial(self._callbacks[number], *passed, **named)
                    case b"e", (error_class, error_arguments, str(text)):
                        error = self._error(error_class, error_arguments, text, operation)
                        break
                    case _:
                        self._lose()
            except MemoryError:
                self.has_ended = True
                raise
            except Exception:
                self._lose()
            self._send(b"r", _outcome_of(callback))
        raise error

    def _send(self, kind: bytes, message: object) -> None:
        pickler = _Pickler(data := io.BytesIO())
        pickler.refer = self._refer
        try:
            pickler.dump(message)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            what = "The tests give the program an object that cannot leave their process"
            # It is the program that chooses to call a function of the tests'.
            fault = ProgramFailed if kind == b"r" else Ungradable
            self.has_ended |= kind == b"r"
            self._fail(fault(f"{what}. {last_line(error)}"))
        try:
            self._line.send(kind, data.getvalue())
        except OSError:
            self._lose()

    def _refer(self, value: Any) -> tuple[str, int] | None:
        if self.holds(value):
            return "object", self._numbers[id(value)]
        is_own = isinstance(value, FunctionType) and value.__module__ not in sys.modules
        if (is_iterator := isinstance(value, Iterator)) or is_own:
            self._callbacks.append(partial(next, value) if is_iterator else value)
            return "iterator" if is_iterator else "function", len(self._callbacks) - 1
        return None

    def _rebuilt(self, node: Node) -> Any:
        match node:
            case "data", bytes(data):
                return values.decode(data)
            case "dict", list(items):
                return dict(map(self._rebuilt, items))
            case str(tag), list(items):
                return COLLECTIONS[tag](map(self._rebuilt, items))
            case "range", [int(start), int(stop), int(step)], _:
                return range(start, stop, step)
            case "standard", str(module), str(name), base:
                # Tests that catch such a class have imported its module.
                known = getattr(sys.modules.get(module), name, None)
                is_error = isinstance(known, type) and issubclass(known, BaseException)
                return known if is_error else self._rebuilt(base)
            case "object" | "exception", int(number), *_ if number in self._known:
                return self._known[number]
            case "object", int(number), str(name), int(kind), bool(has_equality):
                handle = Handle()
                vars(handle).update(_program=self, _kind=kind, _has_equality=has_equality)
                return self._remember(number, handle)
            case "exception", int(number), str(name), base:
                if issubclass(parent := self._rebuilt(base), BaseException):
                    return self._remember(number, type(name, (parent,), {}))
            case "derived", int(number), base:
                if type(plain := self._rebuilt(base)) in BASES.values():
                    more = {
                        "__getattr__": lambda own, name: self.attribute(own, name),
                        "__missing__": lambda own, key: self.ask("getitem", own, key),
                    }
                    derived = type(type(plain).__name__, (type(plain),), more)(plain)
                    self._known[id(derived)] = derived  # Keep it, so that its id stays its own.
                    self._numbers[id(derived)] = number
                    return derived
        raise ValueError

    def _remember(self, number: int, value: object) -> Any:
        self._known[number], self._numbers[id(value)] = value, number
        return value

    def _error(self, kind_node: Node, arguments: Node, text: str, operation: str) -> BaseException:
        kind = self._rebuilt(kind_node)
        # An exit would end the tests, and a StopIteration their loop over a `map` of the function.
        is_end = issubclass(kind, StopIteration | StopAsyncIteration) and operation != "next"
        is_skip = kind.__module__.startswith(("unittest", "_pytest"))
        if is_end or is_skip or not issubclass(kind, Exception):
            self._fail(ProgramFailed(text))
        error: Exception = kind.__new__(kind)
        error.args, vars(error)["program_traceback"] = tuple(self._rebuilt(arguments)), text
        return error

    def _lose(self) -> NoReturn:
        how = "has ended"
        if not self.has_ended:
            os.kill(self._pid, 9)  # One that has exited keeps its own status.
            self.has_ended, how = True, how_it_ended(os.waitpid(self._pid, 0)[1])
        self._fail(ProgramFailed(f"The program {how}, and gave no result."))

    def _fail(self, fault: ProgramFailed | Ungradable) -> NoReturn:
        self.fault = self.fault or fault
        raise fault from None


class _Pickler(pickle.Pickler):
    """`reducer_override` is not called for plain data, which therefore stays quick to send."""

    refer: Callable[[Any], tuple[str, int] | None]

    def reducer_override(self, value: Any) -> Any:
        reference = None if value is resolve else self.refer(value)
        return (resolve, reference) if reference else NotImplemented


def _outcome_of(callback: Callable[[], Any]) -> tuple[bool, Any]:
    try:
        return False, callback()
    except Exception as error:
        is_builtin = type(error).__module__ == "builtins"
        return True, error if is_builtin else RuntimeError(last_line(error))


def _update(own: Any, changed: Any) -> None:
    if isinstance(own, dict | set):
        own.clear()
        own.update(changed)
    elif isinstance(own, list | deque | bytearray):
        own.clear()
        own.extend(changed)
    elif not isinstance(own, Handle):
        own[:] = changed
