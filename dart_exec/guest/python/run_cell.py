"""Runs cells as a notebook does. Both kernels share it, which is why they behave alike.

IPython's `run_cell` is not used: it costs more than most cells do, keeps going after `exit()`,
and counts a failing `__repr__` as success.
"""

import __future__

import _signal
import ast
import builtins
import inspect
import io
import keyword
import linecache
import os
import pickle
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, assert_never

from .. import values, wire
from ..compat import RUNTIME_DIR
from ..compat.imports import when_imported
from ..linux import libc
from ..linux.confine import Reserve
from ..linux.held_files import Move
from ..messages import (
    MAX_TEXT_CHARS,
    MAX_TRACEBACK_CHARS,
    CellOrder,
    EndReport,
    NotebookOrder,
    NotebookSettings,
    PreambleOrder,
)
from . import needs, seeds, tracebacks
from .cell_warnings import CellWarnings
from .children import Children, keep_exit_codes
from .event_loop import CellLoop
from .host import Host
from .printer import load_printer
from .streams import Output, set_stdin

_FUTURE = __future__.annotations.compiler_flag
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMENT = re.compile(r"#.*")
_ONE_LINE_COMMAND = re.compile(r"(\w+)(?: (?!\S?\S?=|[:,]).*)?")


class _NeedsShell(BaseException):
    """The cell has not run, because IPython is to be loaded first."""


class Notebook:
    """Runs one cell after another in one namespace, and shows each last expression.

    Attributes:
        shell: IPython's shell, from the time that a cell needs magics, `display` or figures.
    """

    def __init__(self, settings: NotebookSettings, prefix: str = "", shell: Any = None) -> None:
        """`prefix` begins the name of the temporary folder that starting a shell needs."""
        self._settings, self._prefix = settings, prefix
        self._echo, self._call = settings["echo"], settings["output_code_prefix"]
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._count = 0
        self._loop, self._warnings = CellLoop(), CellWarnings(settings["warnings"])
        self._end: EndReport = {}
        self.reserve, self.children = Reserve(), Children()
        self._stdout, self._stderr = Output("stdout", 1), Output("stderr", 2)
        self.format: Callable[[object], str | None] = load_printer()
        self._main = shell.user_module if shell else _new_main()
        self._names = vars(self._main)
        self._inputs, self._last = self._names["In"], self._names["_"]
        self._names["get_ipython"] = vars(builtins)["get_ipython"] = self.get_ipython
        vars(builtins).update(display=self._display, __IPYTHON__=True)
        self._hidden = self._names.copy()
        self.host = Host(self._names, lambda: self.children.may_exist())
        self._temp_dir = os.environ["TMPDIR"]
        self.shell: Any = None
        if shell:
            self._adopt(shell)
        when_imported("matplotlib", lambda module: self.get_ipython())

    def get_ipython(self) -> Any:
        if not self.shell:
            with _as_at_the_start():
                from .shell import new_shell

                self._adopt(new_shell(self._main, self._hidden, self._temp_dir, self._prefix))
        return self.shell

    def _display(self, *objects: object, **options: Any) -> Any:
        self.get_ipython()
        return sys.modules["IPython.display"].display(*objects, **options)

    def _adopt(self, shell: Any) -> None:
        from .shell import CellEvents, take_over

        self.shell = shell
        streams, room = (self._stdout, self._stderr), self._settings["max_image_bytes"]
        self._publisher = take_over(shell, self._fail, self._warnings.forget_printed, streams, room)
        self._events = CellEvents(shell)
        formatters = shell.display_formatter.formatters
        formatters["image/png"].enabled = room > 0
        self.format = formatters["text/plain"]

    def open(self) -> None:
        """Take over this process's settings. A fork server does it for all its kernels."""
        set_stdin("")
        libc.unbuffer_stdout()
        sys.displayhook = sys.__displayhook__
        sys.set_int_max_str_digits(0)
        sys.path.append("")  # Modules that a cell has written can be imported.
        self._warnings.install()
        when_imported("subprocess", keep_exit_codes)

    def begin(self, scratch: str) -> None:
        """Start a session, now that descriptors 1 and 2 are its own."""
        set_stdin("")  # The fork server's was opened outside the sandbox.
        self._stdout.take_over()
        self._stderr.take_over()
        self._names["_dh"][:] = [scratch]
        self._temp_dir = os.environ.get(RUNTIME_DIR, self._temp_dir)

    @contextmanager
    def rehearsal(self, nowhere: Any) -> Iterator[None]:
        """The cells that run in here leave no trace, and what they print goes to `nowhere`."""
        names, streams, log = self._names.copy(), (sys.stdout, sys.stderr), os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        self.begin("")
        yield
        self.reserve.withdraw()
        os.dup2(log, 1)
        for fd in (log, self._stdout.backup, self._stderr.backup):
            os.close(fd)
        sys.stdout, sys.stderr = streams
        self._names.clear()
        self._names.update(names)
        self._names["Out"].clear()
        del self._inputs[1:]
        linecache.clearcache()
        self._count, self._last = 0, names["_"]
        self.children = Children()

    def resume(self, move: Move) -> None:
        """Go on in a kernel that was made from a snapshot, perhaps in a folder of another name."""
        if move.old == move.new:
            return
        moved, self._temp_dir = move.applied_to, move.new
        for name, value in os.environ.items():
            if move.old in value:
                os.environ[name] = os.pathsep.join(map(moved, value.split(os.pathsep)))
        sys.path[:] = [moved(entry) if isinstance(entry, str) else entry for entry in sys.path]
        if (tempfile := sys.modules.get("tempfile")) and isinstance(tempfile.tempdir, str):
            vars(tempfile)["tempdir"] = moved(tempfile.tempdir)

    def output_descriptors(self) -> list[tuple[int, int]]:
        return [(1, self._stdout.backup), (2, self._stderr.backup)]

    def run(self, order: NotebookOrder) -> EndReport:
        pid = os.getpid()
        self._end = end = EndReport(kind="ended", status="ok")
        self._stdout.start_cell()
        self._warnings.start_cell()
        if self.shell:
            self._publisher.drop_images()
        if stdin := order.get("stdin"):
            set_stdin(str(stdin))
        try:
            with self.host.serving(order):
                self._carry_out(order, pid)
        except _NeedsShell:
            return {"kind": "ended", "status": "needs_shell", "spawned": False}
        except BaseException as error:
            if self.shell:
                self._events.outcome["error_in_exec"] = error
            if self.host.is_finishing(error):
                pass
            elif isinstance(error, SystemExit):
                self._exit(error.code)
            else:
                self._fail(error)
        if os.getpid() != pid:  # The cell forked, and this is the child: it must not answer.
            if "traceback" in end:
                self._stderr.show(end["traceback"])
            os._exit(end.get("exit_code", end["status"] != "ok"))
        return self._finish(end)

    def _carry_out(self, order: NotebookOrder, pid: int) -> None:
        """Only in here do the session's limits hold, and can SIGINT interrupt."""
        try:
            self.reserve.withdraw()
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            match order["kind"]:
                case "cell" | "evaluate" | "preamble":
                    self._execute(order)
                case "set":
                    self._names.update(pickle.loads(order["data"]))
                case "seed":
                    seeds.seed_all(order["seed"])
                case "shell":
                    self.get_ipython()
                case _:
                    assert_never(order)
        finally:
            if os.getpid() == pid:
                _signal.signal(_signal.SIGINT, _signal.SIG_IGN)
                self.reserve.grant()

    def _finish(self, end: EndReport) -> EndReport:
        if self.shell:
            self._events.end_step()
            if self._settings["max_image_bytes"] and "matplotlib.pyplot" in sys.modules:
                self._show_other_figures(sys.modules["matplotlib.pyplot"])
            end["images"] = self._publisher.images
        self._warnings.end_cell()
        _signal.setitimer(_signal.ITIMER_REAL, 0)  # An alarm would go off in a later cell.
        self._stdout.repair()
        self._stderr.repair()
        end["spawned"] = self.children.may_exist()
        # The cell may have closed descriptor 0, and the next one that we open would get it.
        set_stdin("")
        return end

    def _execute(self, order: CellOrder | PreambleOrder) -> None:
        code, is_preamble = order["code"], order["kind"] == "preamble"
        name = "<preamble>" if is_preamble else f"<cell {self._count + 1}>"
        try:
            tree = self._parse(code, name)
            if not self.shell and (not tree or needs.uses_shell(code)):
                if order.get("asks_for_shell"):
                    raise _NeedsShell
                self.get_ipython()
        finally:
            if not is_preamble and not isinstance(sys.exception(), _NeedsShell):
                self._count += 1
                self._inputs.append(code)
        if not tree:
            code = self.shell.transform_cell(code)
        if self.shell:
            self._events.start_cell(order["code"], code, self._count)
        lines = _LINE.findall(code)
        linecache.cache[name] = (len(code), None, lines, name)
        tree = tree or self._compile(code, name, "exec", ast.PyCF_ONLY_AST)

        last: Any = tree.body[-1] if tree.body else None
        wants_value = order["kind"] == "evaluate"
        expression = None
        is_expression = isinstance(last, ast.Expr) and not is_preamble
        if is_expression and (wants_value or self._is_shown(last, lines)):
            expression = ast.Expression(tree.body.pop().value)
        # Both parts are compiled first, so that a syntax error anywhere runs nothing.
        parts = [self._compile(tree, name, "exec")]
        if expression:
            parts.append(self._compile(expression, name, "eval"))
        self._loop.start_cell(code)
        try:
            value = self._evaluate(parts)
        finally:
            self._loop.end_cell()
        if self.shell:
            self._events.outcome["result"] = value
        if expression:
            (self._report_value if wants_value else self._show)(value)

    def _parse(self, code: str, name: str) -> Any:
        """The tree of plain Python. None if the cell may hold IPython's own syntax."""
        if (command := _ONE_LINE_COMMAND.fullmatch(code)) and self._may_be_magic(command[1]):
            return None
        try:
            return self._compile(code, name, "exec", ast.PyCF_ONLY_AST)
        except SyntaxError:
            if needs.may_be_ipython(code):
                return None
            raise

    def _may_be_magic(self, word: str) -> bool:
        if word in self._names or not word.isidentifier() or keyword.iskeyword(word):
            return False
        if not self.shell:
            return not hasattr(builtins, word)
        magics = self.shell.magics_manager
        return word in magics.magics["line"] or word in magics.lazy_magics

    def _compile(self, source: Any, name: str, mode: str, flags: int = 0) -> Any:
        compiled = compile(source, name, mode, self._flags | flags, dont_inherit=True)
        self._flags |= getattr(compiled, "co_flags", 0) & _FUTURE
        return compiled

    def _evaluate(self, parts: list[types.CodeType]) -> Any:
        """The last part's value. If any part awaits, the loop runs for all of them."""
        if any(map(_awaits, parts)):
            return self._loop.run(self._await(parts))
        for part in parts:
            value = eval(part, self._names)
        return value

    async def _await(self, parts: list[types.CodeType]) -> Any:
        for part in parts:
            value = eval(part, self._names)
            if _awaits(part):
                value = await value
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
            try:
                with suppress(NotImplementedError):  # As IPython's formatter does.
                    if (text := self.format(value)) is not None:
                        self._stdout.show(text)
                if self._settings["max_image_bytes"]:
                    self._show_image(value)
            except Exception as error:
                self._fail(error)
            self._remember(value)

    def _show_image(self, value: Any) -> None:
        if (self.shell or needs.may_be_image(value)) and not _is_open_figure(value):
            shell = self.get_ipython()
            from .shell import png_of

            self._publisher.publish({"image/png": png_of(shell, value)})

    def _report_value(self, value: object) -> None:
        try:
            self._end["data"] = data = values.encode(value)
            if not values.may_be_unavailable(data):
                return
        except TypeError as error:
            self._end["no_value"] = wire.valid_text(tracebacks.clipped(str(error)))
        except ValueError as error:
            raise ValueError(f"The value cannot leave the session: {error}") from None
        try:
            text = self.format(value) or ""
        except Exception:
            if "data" not in self._end:  # As under `run`, a value that cannot be shown is an error.
                raise
        else:
            self._end["text"] = wire.valid_text(tracebacks.clipped(text, MAX_TEXT_CHARS))

    def _show_other_figures(self, pyplot: Any) -> None:
        """Show the figures of a backend such as Agg, which models choose by habit."""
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
        number = (code or 0) if isinstance(code, int | None) else 1
        if number:
            self._report("SystemExit", f"SystemExit: {code}\n", f"SystemExit: {code}")
        self._end["exit_code"] = number & 0xFF

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            self._end["status"] = "memory"  # There may be no room to format anything.
        else:
            self._report(type(error).__name__, *tracebacks.describe(error))

    def _report(self, exception: str, traceback: str, ending: str) -> None:
        traceback = self._end.get("traceback", "") + traceback  # A callback may fail as well.
        if len(traceback) > MAX_TRACEBACK_CHARS:
            half = MAX_TRACEBACK_CHARS // 2
            traceback = f"{traceback[:half]}\n[... cut ...]\n{traceback[-half:]}"
        self._end["status"] = "error"
        self._end["exception"] = wire.valid_text(exception[:200])
        self._end["error"] = wire.valid_text(tracebacks.clipped(ending))
        self._end["traceback"] = wire.valid_text(traceback)


@contextmanager
def _as_at_the_start() -> Iterator[None]:
    """Cells may have lowered the recursion limit, or deleted the working folder."""
    limit, folder = sys.getrecursionlimit(), os.open(".", os.O_PATH)
    sys.setrecursionlimit(max(limit, 3000))
    try:
        try:
            os.getcwd()
        except OSError:
            os.chdir("/")
        yield
    finally:
        sys.setrecursionlimit(limit)
        os.fchdir(folder)
        os.close(folder)


def _new_main() -> types.ModuleType:
    """The `__main__` of a new IPython shell."""
    doc = "Automatically created module for IPython interactive environment"
    main = sys.modules["__main__"] = types.ModuleType("__main__", doc)
    inputs, outputs = [""], dict[int, object]()
    vars(main).update(__builtin__=builtins, __builtins__=builtins, _ih=inputs, _oh=outputs, _dh=[])
    vars(main).update(In=inputs, Out=outputs, get_ipython=None, _="", __="", ___="")
    return main


def _awaits(code: types.CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE)


def _is_open_figure(value: object) -> bool:
    """Such a figure is shown when the cell ends, and once is enough."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else ()
    return any(manager.canvas.figure is value for manager in managers)
