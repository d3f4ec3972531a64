"""The program as its tests see it: data arrives by value, and any other object as a handle."""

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
from . import surroundings
from .cases import Ungradable, fork_apart, how_it_ended, last_line
from .handles import Handle, handle_class, posing_as, standard_class
from .line import Line, Tag
from .server import BASES, COLLECTIONS, Node, Server, resolve

_SET_DUMPABLE = 4
_WATCHED_ATTRIBUTES = 8


class ProgramFailed(BaseException):
    """The program has ended, or broken the line. A test's `except Exception` lets it pass."""


class Digest(bytes):
    """Stands for a large result of `call_first`, which the program gives if asked for `result`."""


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
        self._classes: dict[int, type[Handle]] = {}
        self._named: set[int] = set()
        self._surroundings = surroundings.current()
        self._watched = deque[tuple[object, bytes]](maxlen=_WATCHED_ATTRIBUTES)
        """The latest attributes that arrived as copies, each with its pickle at that time."""
        self._n_queued, self._is_calling = 0, False
        self.fault: ProgramFailed | Ungradable | None = None
        self.has_ended, self.n_calls = False, 0

    def load(self, entry: str | None, wanted: list[str], **source: Any) -> tuple[Any, Any]:
        """Run the program. Returns its function `entry`, and those of `wanted` that it defines."""
        match self._exchange(Tag.QUESTION, "load", (entry, wanted), source):
            case function, dict(found):
                names = {name: found[name] for name in wanted if name in found}
                asked = names | {entry: function} if entry else names
                classes = (each for name, each in asked.items() if name[0].isupper())
                self._named = {self._numbers.get(id(each), 0) for each in classes}
                return function, names
        self._lose()

    def ask(self, operation: str, *arguments: object) -> Any:
        return self._exchange(Tag.QUESTION, operation, arguments, {})

    def call(self, function: Handle, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call it as a test does, and repeat here what it did to its arguments."""
        if (sys.stdin, sys.stdout, sys.stderr) != (sys.__stdin__, self._nowhere, self._nowhere):
            self.refuse("replace a standard stream")
        self.n_calls += 1
        return self._exchange(Tag.CALL, "call", (function, *arguments), keywords)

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
        if name.startswith("__") and name not in ("__name__", "__doc__"):  # Such as `__array__`.
            raise AttributeError(name)
        value = self.ask("getattr", owner, name)
        if not isinstance(value, Handle | int | float | str | bytes | None):
            self._watched.append((value, self._pickled(value)))
        return value

    def type_of(self, value: object) -> Any:
        """What `type` would give if the program's objects were here."""
        own = type(value)
        if own.__module__ != Handle.__module__ or not self.holds(value):
            return own
        known = value.__class__
        is_standard = known is not own and known.__name__ == own.__name__
        return known if is_standard else self.ask("type", value)

    def holds(self, value: object) -> bool:
        return id(value) in self._numbers

    def is_named(self, handle: object) -> bool:
        """Whether it, or its class, is what the tests ask for by a name with a capital."""
        is_instance = any(type(handle) is self._classes.get(number) for number in self._named)
        return is_instance or self._numbers.get(id(handle)) in self._named

    def refuse(self, what: str) -> NoReturn:
        self._fail(Ungradable(f"The tests {what}, which needs the program in their process."))

    def _exchange(
        self, kind: Tag, operation: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if any(self._pickled(value) != pickled for value, pickled in self._watched):
            self.refuse("change an attribute's data in place")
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
                        _update(given[index], self._rebuilt(node))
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
            case "standard", str(path), base:
                known = standard_class(path)
                return known if known and issubclass(known, BaseException) else self._rebuilt(base)
            case "object" | "exception", int(number), *_ if number in self._known:
                return self._known[number]
            case "object", int(number), int(kind), description, int() | None as hash_:
                if kind not in self._classes:
                    self._classes[kind] = handle_class(self, *description)
                vars(handle := self._classes[kind]())["_hash"] = hash_
                return self._remember(number, handle)
            case "exception", int(number), str(name), base:
                if issubclass(parent := self._rebuilt(base), BaseException):
                    return self._remember(number, type(name, (parent,), {"__str__": _text_of}))
            case "derived", int(number), base, (str(name), _, str(ancestor)):
                if type(plain := self._rebuilt(base)) in BASES.values():
                    return self._derived(number, plain, name, ancestor)
        raise ValueError

    def _derived(self, number: int, plain: Any, name: str, ancestor: str) -> Any:
        """A copy that compares as `plain`, and asks the program for what that lacks."""
        members = posing_as(ancestor) | {
            "__module__": Handle.__module__,
            "__getattr__": lambda own, name: self.attribute(own, name),
            "__missing__": lambda own, key: self.ask("__getitem__", own, key),
        }
        derived = type(name, (type(plain),), members)(plain)
        self._known[id(derived)] = derived  # Keep it, so that its id stays its own.
        self._numbers[id(derived)] = number
        return derived

    def _remember(self, number: int, value: object) -> Any:
        self._known[number], self._numbers[id(value)] = value, number
        return value

    def _error(self, kind_node: Node, content: Node, text: str, operation: str) -> BaseException:
        kind = self._rebuilt(kind_node)
        # An exit would end the tests, and a StopIteration their loop over a `map` of the function.
        is_end = issubclass(kind, StopIteration | StopAsyncIteration) and operation != "__next__"
        is_skip = kind.__module__.startswith(("unittest", "_pytest"))
        if is_end or is_skip or not issubclass(kind, Exception):
            self._fail(ProgramFailed(text))
        arguments, attributes, said = self._rebuilt(content)
        error: Exception = kind.__new__(kind, *arguments)  # This gives an `OSError` its `errno`.
        error.args = tuple(arguments)
        vars(error).update({name: attributes[name] for name in attributes if name[:2] != "__"})
        vars(error).update(program_text=str(said), program_traceback=text)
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


def _text_of(error: BaseException) -> str:
    """The program's own class may have a `__str__`. The tests may also make such an error."""
    return vars(error).get("program_text") or BaseException.__str__(error)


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
