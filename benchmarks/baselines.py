"""The executors that are compared. Each is a context that yields `solve(cells) -> outputs`.

An output is a cell's stdout, stripped, or None if the cell failed.
"""

import ast
import contextlib
import gc
import io
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pebble
from jupyter_client.manager import run_kernel

from dart_exec import CodeExecCfg, Executor

TIMEOUT = 30
_SPAWN = multiprocessing.get_context("spawn")  # Workers must not inherit the benchmark's bulk.


@contextlib.contextmanager
def ours(workers, python=None):
    def solve(cells):
        with executor.session() as session:
            text = ""
            for code in cells:
                text += f"Next:\n````python\n{code}\n````\n"
                text += session.step(text)
        return [r.stdout.strip() if r.status == "ok" else None for r in session.results]

    with Executor(CodeExecCfg(max_n_workers=workers, timeout=TIMEOUT, python=python)) as executor:
        yield solve


def _import_sympy():
    import IPython.core.interactiveshell  # noqa: F401
    import sympy  # noqa: F401

    warnings.simplefilter("ignore")


def _warm_like_our_fork_server():
    from dart_exec.guest.python import warmup

    _import_sympy()
    warmup.main("sympy")
    gc.freeze()


def _exec(code, names):
    from IPython.lib.pretty import pretty

    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            tree = ast.parse(code)
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "<cell>", "exec"), names)
            value = last and eval(compile(ast.Expression(last.value), "<cell>", "eval"), names)
            if value is not None:
                names["_"] = value
                print(pretty(value))
        except Exception:
            return None
    return stdout.getvalue().strip()


def _exec_all(cells):
    names = {"__name__": "__main__"}
    return [_exec(code, names) for code in cells]


def _replay_in_new_shell(cells, history=False):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from traitlets.config import Config

    config, main = Config({"HistoryManager": {"enabled": history}}), sys.modules["__main__"]
    shell = InteractiveShell(config=config, colors="nocolor", ipython_dir=os.getcwd())
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.prompt_end_newline = True
    for code in cells:
        with capture_output(display=False) as captured:
            result = shell.run_cell(code)
    sys.modules["__main__"] = main
    return [captured.stdout.strip() if result.success else None]


@contextlib.contextmanager
def _replaying(workers, run_all):
    def last_output(cells):
        try:
            return pool.schedule(run_all, [cells], timeout=TIMEOUT).result()[-1]
        except (TimeoutError, pebble.ProcessExpired):
            return None

    with pebble.ProcessPool(workers, initializer=_import_sympy, context=_SPAWN) as pool:
        yield lambda cells: [last_output(cells[: n + 1]) for n in range(len(cells))]


def replay_pool(workers):
    """DART-Math's method, tuned: a new shell with no history, which runs all cells so far."""
    return _replaying(workers, _replay_in_new_shell)


def stock_replay_pool(workers):
    """The same with IPython's history database left on, as DART-Math itself has it."""
    return _replaying(workers, partial(_replay_in_new_shell, history=True))


def exec_pool(workers):
    """ToRA's method: plain `exec` of all cells so far."""
    return _replaying(workers, _exec_all)


@contextlib.contextmanager
def ceiling(workers):
    """Each cell once, in warm and reused processes, with no isolation and no timeout."""
    with ProcessPoolExecutor(workers, _SPAWN, _warm_like_our_fork_server) as pool:
        yield lambda cells: pool.submit(_exec_all, cells).result()


def _exec_in_fork(cells):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        with open(writer, "w") as pipe:
            json.dump(_exec_all(cells), pipe)
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        outputs = json.load(pipe)
    os.waitpid(pid, 0)
    return outputs


@contextlib.contextmanager
def bare_fork(workers):
    """The ceiling plus one fork a transcript: what it costs just to share no state."""
    with ProcessPoolExecutor(workers, _SPAWN, _warm_like_our_fork_server) as pool:
        yield lambda cells: pool.submit(_exec_in_fork, cells).result()


def _live_shell(pipe):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from traitlets.config import Config

    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(config=config, colors="nocolor", ipython_dir=os.getcwd())
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.prompt_end_newline = True
    for code in iter(pipe.recv, None):
        with capture_output(display=False) as captured:
            result = shell.run_cell(code)
        pipe.send(captured.stdout.strip() if result.success else None)


@contextlib.contextmanager
def live_shells(workers):
    """NeMo-Skills' method: one live IPython process for each session, forked from a warm one."""
    context, slots = multiprocessing.get_context("forkserver"), threading.Semaphore(workers)
    # Each child runs the main script again. Its imports must be warm, or we would time those.
    os.environ["PYTHONPATH"] = os.path.dirname(__file__)
    context.set_forkserver_preload(["speed", "IPython.core.interactiveshell", "sympy"])

    def run(pipe, code):
        with slots:
            pipe.send(code)
            return pipe.recv()

    def solve(cells):
        ours, theirs = context.Pipe()
        shell = context.Process(target=_live_shell, args=[theirs])
        shell.start()
        try:
            return [run(ours, code) for code in cells]
        finally:
            shell.kill()

    yield solve


def on_jupyter(client, code):
    parts = []

    def collect(message):
        content = message["content"]
        if content.get("name") == "stdout":
            parts.append(content["text"])
        elif "data" in content:
            parts.append(content["data"]["text/plain"] + "\n")

    reply = client.execute_interactive(code, output_hook=collect, timeout=60)
    return "".join(parts).strip() if reply["content"]["status"] == "ok" else None


def stock_kernel():
    return run_kernel(stderr=subprocess.DEVNULL)


@contextlib.contextmanager
def jupyter(workers):
    """A stock Jupyter kernel for each transcript."""
    slots = threading.Semaphore(workers)

    def solve(cells):
        with slots, stock_kernel() as client:
            return [on_jupyter(client, code) for code in cells]

    yield solve


_SCRIPT = """
import ast, contextlib, io, sys
names = {}
for code in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            tree, failed = ast.parse(code), False
            exec(compile(ast.Module(tree.body[:-1], []), "<cell>", "exec"), names)
            exec(compile(ast.Interactive(tree.body[-1:]), "<cell>", "single"), names)
        except Exception:
            failed = True
print(stdout.getvalue())
sys.exit(failed)
"""


@contextlib.contextmanager
def subprocesses(workers):
    """A new Python for each call, which runs all cells so far."""
    slots = threading.Semaphore(workers)

    def last_output(cells):
        with slots:
            command = [sys.executable, "-c", _SCRIPT, *cells]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return None if done.returncode else done.stdout.strip()

    yield lambda cells: [last_output(cells[: n + 1]) for n in range(len(cells))]
