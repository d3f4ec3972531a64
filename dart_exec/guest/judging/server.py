"""The program's process. It does what the tests ask, and nothing that it says is trusted."""

import copy
import operator
import os
import pickle
import sys
import traceback
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

from .. import values
from ..python import run_script
from . import sources, surroundings
from .digests import digest_if_large
from .line import Line, Tag

Node = tuple[Any, ...]
"""A tag and its content. It describes a value of which some part stays here."""
Message = tuple[Tag, bytes]

COLLECTIONS: dict[str, Any] = {x.__name__: x for x in (list, tuple, set, frozenset, deque)}
MAPPINGS: dict[str, Any] = {x.__name__: x for x in (dict, Counter, OrderedDict)}
IMMUTABLE = (int, float, str, bytes, tuple, frozenset)
_MUTABLE = (list, dict, set, deque)
_BASES = IMMUTABLE + _MUTABLE
DATA_CLASSES = (*_BASES, bool, complex, type(None))
_DEEPEST = 20
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "call": operator.call,
    "type": type,
    "__copy__": copy.copy,
    "__deepcopy__": copy.deepcopy,
    "adopt": surroundings.adopt,
    "generators": surroundings.generators,
}
_servers: list["Server"] = []


class Server:
    """Answers each request with a value, a node, a digest or an error.

    Before that it may send changed arguments, and calls of the tests' functions.
    """

    def __init__(self, line: Line) -> None:
        self._line = line
        self._objects: dict[int, Any] = {}
        self._callbacks: dict[int, Callable[..., Any]] = {}
        self._queue = deque[bytes]()
        self._result: object = None

    def serve(self) -> NoReturn:
        _servers.append(self)
        try:
            run_script.become_plain_python(os.path.abspath("solution.py"), None)
            self._await_return()
        finally:
            os._exit(1)

    def _await_return(self) -> Any:
        while True:
            kind, data = self._line.receive()
            if kind == Tag.RETURN:
                return pickle.loads(data)
            if kind == Tag.CALLS_AHEAD:
                self._call_ahead(*pickle.loads(data))
            else:
                self._reply(partial(self._answer, data, copies_back=kind == Tag.CALL))

    def _call_ahead(self, function: Callable[..., Any], calls: list[bytes]) -> None:
        self._queue.extend(calls)

        def call() -> Message:
            self._result = None  # It may take much of the memory that the next call needs.
            self._result = function(*pickle.loads(self._queue.popleft()))
            if digest := digest_if_large(self._result):
                return Tag.DIGEST, values.encode(digest)
            return self._message(self._result)

        while self._queue and self._reply(call) == Tag.VALUE:
            pass

    def _reply(self, work: Callable[[], Message]) -> Tag:
        """Send its answer, or its error. Returns the tag that was sent."""
        try:
            kind, data = work()
        except BaseException as error:
            kind, data = Tag.ERROR, values.encode(self._error(error))
        self._line.send(kind, data)
        return kind

    def _answer(self, data: bytes, *, copies_back: bool) -> Message:
        name, arguments, keywords = pickle.loads(data)
        given = [*arguments, *keywords.values()] if copies_back else []
        before = list(map(self._state, given))
        try:
            value = self._operation(name, arguments)(*arguments, **keywords)
        finally:
            for index, each in enumerate(given):
                if before[index] and before[index] != self._state(each):
                    node = self._node(each)
                    self._line.send(Tag.CHANGED_ARGUMENT, values.encode((index, node)))
        for index, each in enumerate(given):
            if each is value and before[index]:
                return Tag.NODE, values.encode(("argument", index))
        return self._message(value)

    def _state(self, value: Any) -> bytes:
        """Something that differs after a call has changed this copy of the tests' value."""
        if id(value) in self._objects or isinstance(value, int | float | str) or callable(value):
            return b""
        try:
            return pickle.dumps(value)
        except Exception:  # If it holds one of the program's objects, take it to have changed.
            return os.urandom(8) if isinstance(value, _MUTABLE) else b""

    def _operation(self, name: str, arguments: tuple[Any, ...]) -> Any:
        owner = type(arguments[0]) if name.startswith("__") else self
        return _OPERATIONS.get(name) or getattr(owner, name)

    def _message(self, value: object) -> Message:
        node = self._node(value)
        return (Tag.VALUE, node[1]) if node[0] == "data" else (Tag.NODE, values.encode(node))

    def result(self) -> object:
        return self._result

    def load(self, entry: str | None, wanted: list[str], **source: Any) -> tuple[Any, Any]:
        names = sources.load(**source)
        function = sources.function_named(entry, names) if entry else None
        return function, {name: names[name] for name in wanted if name in names}

    def plain(self, value: Any) -> object:
        """The content of a subclass's instance, whatever methods that overrides."""
        base: Any = next(each for each in _BASES if isinstance(value, each))
        if hasattr(base, "__getnewargs__"):
            return base.__getnewargs__(value)[0]
        return base(dict.items(value) if base is dict else base.__iter__(value))

    def _node(self, value: Any, depth: int = 0) -> Node:
        kind: Any = type(value)
        is_derived = isinstance(value, _BASES) and kind.__module__ != "builtins"
        if not is_derived or kind.__module__ == "numpy":
            with suppress(TypeError, ValueError):
                return "data", values.encode(value)
        if depth < _DEEPEST:
            if kind in MAPPINGS.values():
                return kind.__name__, [self._node(item, depth + 1) for item in value.items()]
            if kind is defaultdict:
                factory = self._node(value.default_factory)
                return "defaultdict", self._node(dict(value), depth), factory
            if kind is deque and value.maxlen is not None:
                return "bounded", self._node(list(value), depth), value.maxlen
            if kind in COLLECTIONS.values():
                return kind.__name__, [self._node(item, depth + 1) for item in value]
            if is_derived and isinstance(value, IMMUTABLE):
                plain = self._node(self.plain(value), depth + 1)
                return "derived", self._keep(value), kind.__name__, plain
        if isinstance(value, type) and issubclass(value, BaseException):
            parents = [self._node(x) for x in value.__bases__ if issubclass(x, BaseException)]
            if _is_standard(value):
                return "standard", _path(value), parents[:1]
            return "exception", self._keep(value), value.__name__, parents
        if kind is type and value in DATA_CLASSES:
            return "standard", _path(value), []
        if kind is range:
            return "range", [value.start, value.stop, value.step], None
        return "object", self._keep(value), self._keep(kind), _description(kind), _hash(value)

    def _error(self, error: BaseException) -> tuple[Node, Node, str]:
        """Its class, its content, and its traceback without our frames."""
        report = traceback.TracebackException.from_exception(error, limit=-8)
        ours = os.path.dirname(__file__)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        # These arguments have an `OSError`'s file names too.
        arguments = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
        content = arguments, vars(error), str(report), error
        return self._node(type(error)), self._node(content), "".join(report.format())

    def _keep(self, value: object) -> int:
        self._objects[id(value)] = value
        return id(value)

    def resolve(self, kind: str, number: int, name: str = "", doc: str | None = None) -> Any:
        if kind == "object":
            return self._objects[number]

        def callback(*arguments: object, **keywords: object) -> Any:
            self._line.send(
                Tag.CALLBACK, values.encode((number, self._node((arguments, keywords))))
            )
            is_raised, value = self._await_return()
            if is_raised:
                raise value
            return value

        if kind == "iterator":
            return iter(callback, object())
        callback.__name__, callback.__doc__ = name, doc
        return self._callbacks.setdefault(number, callback)


def resolve(*reference: Any) -> Any:
    """The tests' pickles call this for each handle, and for each function of theirs."""
    return _servers[0].resolve(*reference)


@cache
def _description(kind: Any) -> tuple[str, str, str, bool]:
    """Its name and special methods, its nearest standard ancestor, and if the program wrote it."""
    members = {name: x for each in kind.__mro__[-2::-1] for name, x in vars(each).items()}
    specials = [name for name in members if name.startswith("__") and members[name] is not None]
    ancestor = next(filter(_is_standard, kind.__mro__))
    return kind.__name__, " ".join(specials), _path(ancestor), kind.__module__ == sources.MODULE


def _is_standard(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _hash(value: object) -> int | None:
    try:
        return hash(value)
    except Exception:
        return None
