"""Runs cells as a notebook does. Both kernels share it, which is why they behave alike.

IPython's `run_cell` is not used: it costs more than most cells do, keeps going after `exit()`,
and counts a failing `__repr__` as success.
"""

import __future__

import ast
import asyncio
import builtins
import inspect
import io
import linecache
import os
import re
import resource
import signal
import sys
import threading
import warnings
from typing import Any

from ..wire import MAX_TRACEBACK_CHARS, Message
from . import tracebacks
from .shell import PlainShell, Publisher
from .streams import Output, set_stdin

_MAX_ERROR_CHARS = 2000
_FUTURE = __future__.annotations.compiler_flag
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMENT = re.compile(r"#.*")
_ONE_LINE_COMMAND = re.compile(r"(\w+)(?: .*)?")


class Notebook:
    """Runs one cell after another in one namespace, and shows each last expression."""

    def __init__(self, shell: PlainShell, settings: Message) -> None:
        self._shell, self._names = shell, shell.user_ns
        self._echo, self._call = settings["echo"], settings["output_code_prefix"]
        self._max_image_bytes = settings["max_image_bytes"]
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._count = 0
        self._last = self._names["_"]
        self._loop: asyncio.AbstractEventLoop | None = None
        self._reply: Message = {}
        self.interrupted = False

        shell.on_error = self._fail
        shell.display_pub = self._publisher = Publisher(shell=shell)
        shell.set_hook("show_in_pager", _page)
        formatters: Any = shell.display_formatter
        formatters.formatters["image/png"].enabled = self._max_image_bytes > 0
        self._format = formatters.formatters["text/plain"]
        magics: Any = shell.magics_manager
        self._magics = {*magics.magics["line"], *magics.lazy_magics}
        # IPython's `exit` does not stop the cell, and its `open` refuses descriptor 0.
        for name in ("exit", "quit", "open"):
            self._names.pop(name, None)
        vars(builtins)["get_ipython"] = shell.get_ipython

    def open(self) -> None:
        """Take over this process's streams and settings."""
        self._stdout, self._stderr = Output("stdout", 1), Output("stderr", 2)
        self._publisher.show = self._stdout.show
        sys.displayhook = sys.__displayhook__
        sys.set_int_max_str_digits(0)
        sys.path.append("")  # Modules that a cell has written can be imported.
        warnings.simplefilter("ignore")
        # sympy and scipy put filters of their own in front of ours when they are imported.
        warnings.showwarning = lambda *args, **kwargs: None

    def run(self, request: Message) -> Message:
        pid = os.getpid()
        self._reply = reply = {"status": "ok"}
        self._publisher.images, self._publisher.room = [], self._max_image_bytes
        try:
            if request["stdin"]:
                set_stdin(request["stdin"])
            self._execute(request["code"], request["role"] == "preamble")
        except SystemExit as stop:
            self._exit(stop.code)
        except BaseException as error:
            self._fail(error)
        if os.getpid() != pid:  # The cell forked, and this is the child: it must not answer.
            if "traceback" in reply:
                self._stderr.show(reply["traceback"])
            os._exit(reply.get("exit_code", reply["status"] != "ok"))  # type: ignore[arg-type]
        self._shell.events.trigger("post_execute")  # matplotlib shows its figures now.
        if self._max_image_bytes and "matplotlib.pyplot" in sys.modules:
            self._show_other_figures(sys.modules["matplotlib.pyplot"])
        signal.setitimer(signal.ITIMER_REAL, 0)  # It would go off in a later cell's place.
        self._stdout.repair()
        self._stderr.repair()
        set_stdin("")  # Now, or a descriptor of ours would take the place of a closed 0.
        return reply | {"images": self._publisher.images, "spawned": _has_spawned()}

    def _execute(self, code: str, is_preamble: bool) -> None:
        if not is_preamble:
            self._count += 1
            self._shell.history_manager.input_hist_parsed.append(code)  # type: ignore[union-attr]
        name = "<preamble>" if is_preamble else f"<cell {self._count}>"
        tree = self._parse(code, name)
        if not tree:
            code = self._shell.transform_cell(code)
        lines = _LINE.findall(code)
        linecache.cache[name] = (len(code), None, lines, name)
        tree = tree or self._compile(code, name, "exec", ast.PyCF_ONLY_AST)

        last = tree.body[-1] if tree.body else None
        if is_preamble or not isinstance(last, ast.Expr) or not self._is_shown(last, lines):
            self._evaluate(self._compile(tree, name, "exec"))
            return
        tree.body.pop()
        # Both parts are compiled first, so that a syntax error anywhere runs nothing.
        statements = self._compile(tree, name, "exec")
        expression = self._compile(ast.Expression(last.value), name, "eval")
        self._evaluate(statements)
        self._show(self._evaluate(expression))

    def _parse(self, code: str, name: str) -> Any:
        """The tree of plain Python. None if the cell may hold IPython's own syntax."""
        command = _ONE_LINE_COMMAND.fullmatch(code)
        if command and command[1] in self._magics and command[1] not in self._names:
            return None
        try:
            return self._compile(code, name, "exec", ast.PyCF_ONLY_AST)
        except SyntaxError:
            return None

    def _compile(self, source: Any, name: str, mode: str, flags: int = 0) -> Any:
        compiled = compile(source, name, mode, self._flags | flags, dont_inherit=True)
        self._flags |= getattr(compiled, "co_flags", 0) & _FUTURE
        return compiled

    def _evaluate(self, code: Any) -> Any:
        value = eval(code, self._names)
        if code.co_flags & inspect.CO_COROUTINE:
            self._loop = self._loop or asyncio.new_event_loop()
            task = self._loop.create_task(value)
            try:
                return self._loop.run_until_complete(task)
            finally:
                task.cancel()  # If it was interrupted, the next `await` would let it go on.
        return value

    def _is_shown(self, last: ast.Expr, lines: list[str]) -> bool:
        if self._echo == "wrap":
            return self._call not in "".join(lines[last.lineno - 1 : last.end_lineno])
        assert last.end_lineno
        after = "".join(lines[last.end_lineno - 1 :]).encode()[last.end_col_offset :].decode()
        return self._echo == "last" and ";" not in _COMMENT.sub("", after)

    def _show(self, value: object) -> None:
        if self._echo == "wrap":
            closers = ")" * (self._call.count("(") - self._call.count(")"))
            eval(f"{self._call}_value{closers}", self._names, {"_value": value})
        elif value is not None:
            if (text := self._format(value)) is not None:
                self._stdout.show(text)
            self._remember(value)

    def _show_other_figures(self, pyplot: Any) -> None:
        """Those of a backend that shows none. Assistants write `matplotlib.use("Agg")` by habit."""
        try:
            for number in pyplot.get_fignums():
                figure, png = pyplot.figure(number), io.BytesIO()
                pyplot.close(figure)
                figure.savefig(png, format="png", bbox_inches="tight")
                self._publisher.publish({"text/plain": repr(figure), "image/png": png.getvalue()})
        except Exception as error:
            self._fail(error)

    def _remember(self, value: object) -> None:
        names = self._names
        if names.get("_", self._last) is self._last:  # A `_` of the cell's own is left alone.
            names.update(___=names.get("__", ""), __=self._last, _=value)
            self._last = value
        names[f"_{self._count}"] = names.get("_oh", {})[self._count] = value

    def _exit(self, code: object) -> None:
        self._reply["exit_code"] = (code or 0) if isinstance(code, int | None) else 1
        if self._reply["exit_code"]:
            self._report("SystemExit", f"SystemExit: {code}\n", f"SystemExit: {code}")
        self._reply["exit_code"] &= 0xFF

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            self._reply["status"] = "memory"  # There may be no room to format anything.
        elif isinstance(error, KeyboardInterrupt) and self.interrupted:
            self._reply["status"] = "error"  # The caller explains a timeout in its own words.
        else:
            self._report(type(error).__name__, *tracebacks.describe(error))

    def _report(self, exception: str, traceback: str, ending: str) -> None:
        traceback = self._reply.get("traceback", "") + traceback  # A callback may fail as well.
        if len(traceback) > MAX_TRACEBACK_CHARS:
            half = MAX_TRACEBACK_CHARS // 2
            traceback = f"{traceback[:half]}\n[... cut ...]\n{traceback[-half:]}"
        texts = {"exception": exception[:200], "error": ending[:_MAX_ERROR_CHARS]}
        for name, text in (texts | {"traceback": traceback}).items():
            self._reply[name] = text.encode(errors="backslashreplace").decode()
        self._reply["status"] = "error"


def _page(shell: PlainShell, data: Any, start: int = 0, screen_lines: int = 0) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def _has_spawned() -> bool:
    """A hint that the caller should count our threads and processes now, not a little later."""
    if threading.active_count() > 1 or not hasattr(os, "waitid"):
        return True
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt:  # A dead child may leave orphans.
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
