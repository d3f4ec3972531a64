"""What single sessions cost, in time and in memory."""

import time
from contextlib import ExitStack
from statistics import median

import psutil
from baselines import on_jupyter, stock_kernel

from dart_exec import Executor

SYMPY = "import sympy\nsympy.factor(sympy.Symbol('z') ** 4 - 16)"


def timed(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


def run(session, code):
    result = session.run(code)
    if result.status != "ok":
        raise RuntimeError(result.stderr)


def in_new_session(executor, *cells):
    """The time of the last cell, with the session's start if it is the first."""
    with executor.session() as session:
        return [timed(run, session, code) for code in cells][-1]


def against_jupyter(executor):
    def on_new_kernel(stack):
        on_jupyter(stack.enter_context(stock_kernel()), SYMPY)

    first = []
    for _ in range(7):
        with ExitStack() as stack:
            theirs = timed(on_new_kernel, stack)
        first.append((in_new_session(executor, SYMPY), theirs))
    ours, theirs = map(median, zip(*first, strict=True))
    print(f"first sympy result, ms: {ours:.1f}; Jupyter {theirs:.0f}; {theirs / ours:.0f} times")

    paused = []
    with executor.session() as session, stock_kernel() as client:
        for _ in range(30):
            time.sleep(0.1)
            ours = timed(run, session, "1 + 1")
            time.sleep(0.1)
            paused.append((ours, timed(on_jupyter, client, "1 + 1")))
    ours, theirs = map(median, zip(*paused, strict=True))
    print(f"trivial cell after a pause, ms: {ours:.1f}; Jupyter {theirs:.1f}")


def long_sessions(executor):
    def cost_by_cell(through_step):
        with executor.session() as session:
            text = ""
            for n in range(200):
                code = f"v{n} = {n} * 3\nv{n}"
                text += "Some reasoning. " * 30 + f"\n```python\n{code}\n```\n"
                began = time.perf_counter()
                text += session.step(text) if through_step else session.run(code).stdout
                yield time.perf_counter() - began

    for name, through_step in (("run", False), ("step", True)):
        costs = [
            median(each)
            for each in zip(*(list(cost_by_cell(through_step)) for _ in range(9)), strict=True)
        ]
        print(f"200th cell over 2nd, through {name}: {costs[199] / costs[1]:.2f}")


def heavy_imports(executor):
    print(f"new session, ms: {median(in_new_session(executor, '1') for _ in range(9)):.1f}")
    for code in ("import numpy; numpy.ones(3).sum()", "from scipy import optimize, stats"):
        cold = in_new_session(executor, code)
        warm = median(in_new_session(executor, code) for _ in range(9))
        late, *then = (in_new_session(executor, "1", code) for _ in range(6))
        print(f"{code!r}, ms: in a first cell {cold:.0f}, then {warm:.1f};", end=" ")
        print(f"in a later cell {late:.0f}, then {median(then):.1f}")


def load_on_each_process(executor):
    """A process that spends t on a cell can serve 1/t cells a second, however many cores."""
    [supervisor] = psutil.Process().children()[-1:]
    processes = {"caller": psutil.Process(), "supervisor": supervisor}
    processes["fork server"] = supervisor.children()[0]
    for length in (1, 20):
        before = [sum(process.cpu_times()[:2]) for process in processes.values()]
        list(executor.map([["n = 6 * 7; print(n)"] * length] * (2000 // length)))
        costs = [
            f"{name} {(sum(process.cpu_times()[:2]) - start) / 2:.2f}"
            for (name, process), start in zip(processes.items(), before, strict=True)
        ]
        print(f"CPU for a cell in sessions of {length}, ms:", ", ".join(costs))


def branching(executor):
    with executor.session() as parent:
        run(parent, SYMPY)

        def branch():
            with parent.fork() as session:
                run(session, "1")

        print(f"a branch to its first result, ms: {median(timed(branch) for _ in range(30)):.1f}")


def idle_memory(count=1000):
    with Executor() as executor:
        sessions = [executor.session() for _ in range(count)]
        for session in sessions:
            run(session, SYMPY)
            run(session, "import time; sympy.solve(_)")  # So it keeps a snapshot too.
        time.sleep(1)
        total = sum(p.memory_full_info().pss for p in psutil.Process().children(recursive=True))
    print(f"PSS of each of {count} idle sessions, MB: {total / count / 1e6:.1f}")


def report():
    with Executor() as executor:
        in_new_session(executor, "1")
        for measure in (
            load_on_each_process,
            branching,
            against_jupyter,
            long_sessions,
            heavy_imports,
        ):
            measure(executor)
    idle_memory()
