"""Times `CodeGrader` beside harnesses that confine nothing, on 2 workers and right programs.

functions: HumanEval's own solutions, against human-eval's harness.
scripts: small scripts of 20 cases each, against a subprocess for each case.
evalplus: HumanEval+'s own solutions on all its inputs. It needs --humaneval-plus, and
    `pip install --no-deps evalplus==0.3.1`.
"""

import argparse
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from human_eval.data import read_problems
from human_eval.execution import check_correctness

from dart_exec import CodeExecCfg, CodeGrader

WORKERS = 2
SCRIPT = "input()\nprint(*sorted(map(int, input().split())))\n"


def cpu_seconds():
    """Of this process and all below it, also those that have ended."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(work):
    cpu, start = cpu_seconds(), time.monotonic()
    work()
    return time.monotonic() - start, cpu_seconds() - cpu


def all_pass(judge, rows):
    with ThreadPoolExecutor(WORKERS) as threads:
        assert all(threads.map(judge, rows))


def functions(args):
    rows = list(read_problems().values())

    def harness(row):
        return check_correctness(row, row["canonical_solution"], 10)["passed"]

    return rows, {"human-eval": lambda: all_pass(harness, rows)}


def scripts(args):
    rng, rows = random.Random(0), []
    for _ in range(40):
        lists = [rng.choices(range(1000), k=50) for _ in range(20)]
        inputs = [f"50\n{' '.join(map(str, each))}\n" for each in lists]
        outputs = [f"{' '.join(map(str, sorted(each)))}\n" for each in lists]
        rows.append({"canonical_solution": SCRIPT, "inputs": inputs, "outputs": outputs})

    def in_subprocesses(row):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "file.py").write_text(SCRIPT)
            command = [sys.executable, "file.py"]
            return row["outputs"] == [
                subprocess.check_output(command, cwd=folder, input=stdin, text=True)
                for stdin in row["inputs"]
            ]

    return rows, {"subprocesses": lambda: all_pass(in_subprocesses, rows)}


def evalplus_check(row, answers):
    from evalplus.eval import untrusted_check

    code, entry = row["prompt"] + row["canonical_solution"], row["entry_point"]
    for part, (results, seconds) in answers.items():
        untrusted_check("humaneval", code, row[part], entry, results, row["atol"], seconds, True)


def evalplus(args):
    """The two stages of its `evaluate`. It keeps the first's results on disk for later runs."""
    from evalplus.gen.util import trusted_exec

    with gzip.open(args.humaneval_plus, "rt") as lines:
        rows, answers = list(map(json.loads, lines)), []

    def solve(row, part):
        code = row["prompt"] + row["canonical_solution"]
        return trusted_exec(code, row[part], row["entry_point"], record_time=True)

    def first_stage():
        answers[:] = [{x: solve(row, x) for x in ("base_input", "plus_input")} for row in rows]

    def second_stage():
        with ProcessPoolExecutor(WORKERS) as pool:
            list(pool.map(evalplus_check, rows, answers))

    return rows, {"EvalPlus' expected results": first_stage, "EvalPlus' checks": second_stage}


def compare(grader, rows, stages, repeats):
    def judge(row):
        return grader.is_correct(row["canonical_solution"], row)

    judge(rows[0])
    works = stages | {"ours": lambda: all_pass(judge, rows)}
    runs = [{name: timed(work) for name, work in works.items()} for _ in range(repeats)]
    for name in works:
        wall, cpu = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
        print(f"{name}: {wall:.1f} s, and {cpu:.1f} s of CPU")
    ratios = sorted(sum(run[name][0] for name in stages) / run["ours"][0] for run in runs)
    print(
        f"our rate over theirs: {statistics.median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"
    )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (functions, scripts, evalplus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=["functions", "scripts"])
    parser.add_argument("--humaneval-plus", type=Path, help="HumanEvalPlus.jsonl.gz")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with CodeGrader(CodeExecCfg(max_n_workers=WORKERS)) as grader:
        for part in args.parts:
            compare(grader, *parts[part](args), args.repeats)
