"""The program as its tests see it: data arrives by value, and any other object as a handle."""

import io
import os
import pickle
import socket
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from .. import values
from ..linux import libc
from . import surroundings
from .cases import Ungradable, fork_apart, how_it_ended, last_line, needs_one_process
from .handles import Handle, Standing, derived_class, handle_class, promote, standard_class
from .line import Line, Tag
from .server import COLLECTIONS, DATA_CLASSES, IMMUTABLE, MAPPINGS, Node, Server, resolve

_SET_DUMPABLE = 4
_NO_COPY = Handle | int | float | str | bytes | None
"""Of these, the two processes cannot have versions that differ."""


class ProgramFailed(BaseException):
    """The program has ended, or broken the line. A test's `except Exception` lets it pass."""


class Digest(bytes):
    """Stands for a large result of `call_first`, which the program gives if asked for `result`."""


class Program:
    """Starts the program's process. Make it before the kernel is given any test.

    Attributes:
        fault: What has made the current case unsound, in case a test has caught it.
        has_ended: Whether the process is gone, or can no longer be understood.
        watches_results: Whether to watch the results of calls, and not only attributes.
        may_stop: Whether the tests name `StopIteration`, and so may expect it of any call.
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
        self._classes: dict[int, type[Handle]] = {}
        self._surroundings = surroundings.current()
        self._watched: dict[int, tuple[Callable[[], object], object]] = {}
        """By the id of a copy of the program's data: how to get its state, and its first one."""
        self._capitalised: set[int] = set()
        self._n_queued, self._is_calling = 0, False
        self.fault: ProgramFailed | Ungradable | None = None
        self.has_ended = self.was_used = self.watches_results = self.may_stop = False

    def load(self, entry: str | None, wanted: list[str], **source: Any) -> tuple[Any, Any]:
        """Run the program. Returns its function `entry`, and those of `wanted` that it defines."""
        match self._exchange(Tag.QUESTION, "load", (entry, wanted), source):
            case function, dict(found):
                names = {name: found[name] for name in wanted if name in found}
                for name, each in (names | {entry or "": function}).items():
                    promote(each, Standing.USED)
                    if name[:1].isupper():
                        self._capitalised.add(id(each))
                return function, names
        self._lose()

    def ask(self, operation: str, *arguments: object) -> Any:
        return self._exchange(Tag.QUESTION, operation, arguments, {})

    def call(self, function: Handle, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call it as a test does, and repeat here what it did to its arguments."""
        if (sys.stdin, sys.stdout, sys.stderr) != (sys.__stdin__, self._nowhere, self._nowhere):
            self.refuse("replace a standard stream")
        self.was_used = True
        value = self._exchange(Tag.CALL, "call", (function, *arguments), keywords)
        if isinstance(function, type):
            # `Find_Max(x)` may stand for a function's result, but `Stack()` is given no problem.
            is_object = id(function) in self._capitalised and not (arguments or keywords)
            promote(value, Standing.USED if is_object else Standing.MADE)
        if self.watches_results and not any(value is each for each in arguments):
            self.watch(value, self._in_any_order)
        return value

    def call_first(self, function: Handle, calls: Collection[bytes]) -> Any:
        """The result for the first of these pickled arguments. The others must be asked for next.

        The program goes on to them unasked, which saves a round trip for each. It pauses after
        any answer but plain data, since the tests may have questions about that.
        """
        if not (self._n_queued and self._is_calling):
            new = [] if self._n_queued else list(calls)
            self._send(Tag.CALLS_AHEAD, (function, new))
            self._n_queued, self._is_calling = self._n_queued + len(new), True
        self._n_queued -= 1
        return self._answer("ahead", [])

    def attribute(self, owner: object, name: str) -> Any:
        if name == "__bases__":
            self.refuse("check one of the program's classes against their own")
        if name.startswith("__") and name not in ("__name__", "__doc__"):  # Such as `__array__`.
            raise AttributeError(name)
        self.was_used = True
        self.watch(value := self.ask("getattr", owner, name))
        return value

    def check_copies(self) -> None:
        """Refuse if the tests have changed a copy, since the original may be shared or kept."""
        if any(state() != first for state, first in self._watched.values()):
            self.refuse("change the program's data in place")

    def watch(self, value: object, state_of: Callable[[Any], object] | None = None) -> None:
        if not isinstance(value, _NO_COPY):
            state = partial(state_of or self._pickled, value)
            self._watched[id(value)] = state, state()

    def _in_any_order(self, value: object) -> object:
        """To sort a result is only a way to compare it."""
        return sorted(map(self._pickled, value)) if type(value) is list else self._pickled(value)

    def type_of(self, value: object) -> Any:
        """What `type` would give if the program's objects were here."""
        own, known = type(value), value.__class__
        if not self.holds(value):
            return own
        is_standard = known is not own and known.__name__ == own.__name__
        return known if is_standard else self.ask("type", value)

    def holds(self, value: object) -> bool:
        return id(value) in self._numbers

    def refuse(self, what: str) -> NoReturn:
        self._fail(needs_one_process(what))

    def _exchange(
        self, kind: Tag, operation: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        before, self._surroundings = self._surroundings, surroundings.current()
        if changed := {name: x for name, x in self._surroundings.items() if x != before[name]}:
            self._exchange(Tag.QUESTION, "adopt", (), changed)
        self._send(kind, (operation, arguments, keywords))
        return self._answer(operation, [*arguments, *keywords.values()])

    def _answer(self, operation: str, given: list[Any]) -> Any:
        while True:
            try:
                kind, data = self._line.receive()
                self._is_calling &= kind == Tag.VALUE
                match kind, values.decode(data):
                    case Tag.VALUE, value:
                        return value
                    case Tag.DIGEST, bytes(digest) if operation == "ahead":
                        return Digest(digest)
                    case Tag.NODE, ("argument", int(index)):
                        return given[index]
                    case Tag.NODE, node:
                        return self._rebuilt(node)
                    case Tag.CHANGED_ARGUMENT, (int(index), node):
                        self._watched.pop(id(given[index]), None)
                        if not _update(given[index], self._rebuilt(node)):
                            self.refuse(f"pass a {type(given[index]).__name__} that is changed")
                        continue
                    case Tag.CALLBACK, (int(number), node):
                        passed, named = self._rebuilt(node)
                        callback = partial(self._callbacks[number], *passed, **named)
                    case Tag.ERROR, (error_class, content, str(text)):
                        error = self._error(error_class, content, text, operation)
                        break
                    case _:
                        self._lose()
            except MemoryError:
                self.has_ended = True
                raise
            except Exception:
                self._lose()
            self._send(Tag.RETURN, _outcome_of(callback))
        raise error

    def _send(self, kind: Tag, message: object) -> None:
        try:
            data = self._pickled(message)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            what = "The tests give the program an object that cannot leave their process"
            # It is the program that chooses to call a function of the tests'.
            fault = ProgramFailed if kind == Tag.RETURN else Ungradable
            self.has_ended |= kind == Tag.RETURN
            self._fail(fault(f"{what}. {last_line(error)}"))
        try:
            self._line.send(kind, data)
        except OSError:
            self._lose()

    def _pickled(self, value: object) -> bytes:
        pickler = _Pickler(data := io.BytesIO())
        pickler.refer = self._refer
        pickler.dump(value)
        return data.getvalue()

    def _refer(self, value: Any) -> tuple[Any, ...] | None:
        if self.holds(value):
            return "object", self._numbers[id(value)]
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self._callbacks.append(partial(next, value))
            return "iterator", len(self._callbacks) - 1
        if not _runs_here(value):
            return None
        if value not in self._callbacks:  # The program may compare it with one that it has kept.
            self._callbacks.append(value)
        return "function", self._callbacks.index(value), value.__name__, value.__doc__

    def _rebuilt(self, node: Node) -> Any:
        match node:
            case "data", bytes(data):
                return values.decode(data)
            case str(tag), list(items) if tag in MAPPINGS:
                return MAPPINGS[tag](dict(map(self._rebuilt, items)))
            case str(tag), list(items):
                return COLLECTIONS[tag](map(self._rebuilt, items))
            case "defaultdict", items, factory:
                return defaultdict(self._rebuilt(factory), self._rebuilt(items))
            case "bounded", items, int(most):
                return deque(self._rebuilt(items), most)
            case "range", [int(start), int(stop), int(step)], _:
                return range(start, stop, step)
            case "standard", str(path), list(parents):
                known = standard_class(path)
                is_safe = known and (known in DATA_CLASSES or issubclass(known, BaseException))
                return known if is_safe else self._rebuilt(parents[0])
            case "object" | "exception" | "derived", int(number), *_ if number in self._known:
                promote(self._known[number], Standing.RETURNED)
                return self._known[number]
            case "object", int(number), int(kind), description, int() | None as hash_:
                if kind not in self._classes:
                    self._classes[kind] = handle_class(self, *description)
                vars(handle := self._classes[kind]())["_hash"] = hash_
                return self._remember(number, handle)
            case "exception", int(number), str(name), list(parents):
                bases = tuple(map(self._rebuilt, parents))
                if bases and all(issubclass(each, BaseException) for each in bases):
                    return self._remember(number, self._error_class(name, bases))
            case "derived", int(number), str(name), base:
                if type(plain := self._rebuilt(base)) in IMMUTABLE:
                    return self._remember(number, derived_class(self, name, type(plain))(plain))
        raise ValueError

    def _error_class(self, name: str, bases: tuple[type, ...]) -> type:
        members = {
            "__init__": lambda *_, **__: self.refuse(f"make the program's {name} themselves"),
            "__str__": lambda error: vars(error)["program_text"],
            "__getattr__": lambda error, name: self.attribute(vars(error)["program_error"], name),
        }
        return type(name, bases, members)

    def _remember(self, number: int, value: object) -> Any:
        self._known[number], self._numbers[id(value)] = value, number
        return value

    def _error(self, kind_node: Node, content: Node, text: str, operation: str) -> BaseException:
        kind = self._rebuilt(kind_node)
        # An exit would end the tests, and a StopIteration their loop over a `map` of the function.
        may_stop = self.may_stop or operation == "__next__"
        is_end = issubclass(kind, StopIteration | StopAsyncIteration) and not may_stop
        is_skip = kind.__module__.startswith(("unittest", "_pytest"))
        if is_end or is_skip or not issubclass(kind, Exception):
            self._fail(ProgramFailed(text))
        arguments, attributes, said, handle = self._rebuilt(content)
        error: Exception = kind.__new__(kind, *arguments)
        error.args = error.args or tuple(arguments)
        vars(error).update({name: attributes[name] for name in attributes if name[:2] != "__"})
        vars(error).update(program_error=handle, program_text=str(said), program_traceback=text)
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

    refer: Callable[[Any], tuple[Any, ...] | None]

    def reducer_override(self, value: Any) -> Any:
        reference = None if value is resolve else self.refer(value)
        return (resolve, reference) if reference else NotImplemented


def _runs_here(value: object) -> bool:
    """Whether it is a function of the tests', or a method of one of their objects."""
    if isinstance(value, MethodType | BuiltinMethodType):
        return not isinstance(value.__self__, type | ModuleType | None)
    return isinstance(value, FunctionType) and value.__module__ not in sys.modules


def _outcome_of(callback: Callable[[], Any]) -> tuple[bool, Any]:
    try:
        return False, callback()
    except Exception as error:
        is_builtin = type(error).__module__ == "builtins"
        return True, error if is_builtin else RuntimeError(last_line(error))


def _update(own: Any, changed: Any) -> bool:
    """Make an argument like the program's copy of it. Returns False if that cannot be done."""
    package = type(own).__module__.partition(".")[0]
    if isinstance(own, Handle) or isinstance(changed, Handle):
        return False
    if isinstance(own, tuple):
        pairs = zip(own, changed, strict=True)
        return all(_update(a, b) for a, b in pairs if not isinstance(a, _NO_COPY))
    if isinstance(own, dict | set):
        own.clear()
        own.update(changed)
    elif isinstance(own, list | deque | bytearray):
        own.clear()
        own.extend(changed)
    elif package == "pandas":
        own.__init__(changed)
    elif package == "numpy":
        own[:] = changed
    else:
        return False
    return True
