"""Cells a second, from interleaved repeats. Every repeat starts its executor anew."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import median

import baselines

SAMPLE = 12
"""Transcripts for the two baselines that would otherwise take many minutes."""

# They start each kind of process that the timed part needs. None is from a workload.
FIRST = [["import time; time.sleep(0.2)"], ["import sympy"], ["import numpy"], ["import scipy"]]


@dataclass
class Run:
    start_up: float
    rate: float
    caller_ms: float
    outputs: list


def measure(make, transcripts, workers, callers=None):
    began = time.perf_counter()
    with make(workers) as solve, ThreadPoolExecutor(callers or 2 * workers) as threads:
        list(threads.map(solve, [["1"]] * workers))
        start_up = time.perf_counter() - began
        for cells in FIRST:
            list(threads.map(solve, [cells] * workers))
        began, cpu = time.perf_counter(), time.process_time()
        outputs = [output for each in threads.map(solve, transcripts) for output in each]
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return Run(start_up, len(outputs) / seconds, 1000 * cpu / len(outputs), outputs)


def spread(values, form=".2f"):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(runs, others):
    return [a.rate / b.rate for a, b in zip(runs, others, strict=True)]


def agreement(runs, reference):
    pairs = [pair for run in runs for pair in zip(run.outputs, reference, strict=False)]
    return sum(a == b for a, b in pairs) / len(pairs)


def compare(transcripts, workers, repeats, python=None, replays=True):
    """Prints the table. Returns each executor's rate, and the worst agreement of outputs."""
    entrants = {
        "dart_exec": (baselines.ours, transcripts),
        "live shells": (baselines.live_shells, transcripts),
        "bare fork": (baselines.bare_fork, transcripts),
        "ceiling": (baselines.ceiling, transcripts),
    }
    if python:
        entrants["dart_exec, other Python"] = partial(baselines.ours, python=python), transcripts
    samples = {}
    if replays:
        entrants["replay pool"] = baselines.replay_pool, transcripts
        entrants["replay pool, stock shell"] = baselines.stock_replay_pool, transcripts
        entrants["exec pool"] = baselines.exec_pool, transcripts
        samples = {"Jupyter": baselines.jupyter, "subprocess": baselines.subprocesses}
    runs = {name: [] for name in entrants}
    for _ in range(repeats):
        for name, (make, rows) in entrants.items():
            runs[name].append(measure(make, rows, workers))
    for name, make in samples.items():
        runs[f"{name} (sample)"] = [measure(make, transcripts[:SAMPLE], workers)] * repeats

    ours = runs["dart_exec"]
    print(
        "| executor | cells/s | ours over it | start-up, s | same outputs |\n" + "| --- " * 5 + "|"
    )
    for name, each in runs.items():
        print(
            f"| {name} | {median(run.rate for run in each):.0f} | {spread(ratios(ours, each))}"
            f" | {median(run.start_up for run in each):.1f}"
            f" | {agreement(each, ours[0].outputs):.1%} |"
        )
    worst = min(agreement(runs[name], ours[0].outputs) for name in entrants)
    return {name: median(run.rate for run in each) for name, each in runs.items()}, worst


def scale(transcripts, repeats):
    shapes = [(2, 4), (1, 4), (2, 512)]
    runs = [
        [measure(baselines.ours, transcripts, *shape) for shape in shapes] for _ in range(repeats)
    ]
    usual, single, crowd = zip(*runs, strict=True)
    print(f"2 workers over 1: {spread(ratios(usual, single))}")
    print(
        f"512 callers over 4: {spread(ratios(crowd, usual))},"
        f" same outputs {agreement(crowd, usual[0].outputs):.1%}"
    )
    print(f"caller's CPU per cell, ms: {spread([run.caller_ms for run in usual])}")
