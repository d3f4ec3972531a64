"""Holds `CodeGrader` against published results. It keeps each row's grade in FOLDER/grades.

FOLDER has these:
    HumanEvalPlus.jsonl.gz of evalplus/humanevalplus_release;
    MbppPlus.jsonl.gz of evalplus/mbppplus_release, at commit 7d6bde5;
    the two zip files of nlpxucan/WizardLM's WizardCoder/data that are named below, unpacked;
    data/APPS/train of salesforce/CodeRL, whose programs are also run UNCONFINED, to compare.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from human_eval.data import read_problems

from dart_exec import CodeGrader

WIZARD_33B = "humaneval_mbpp_wizardcoder33b_v1.1_results/T0.0_N1_{}_wizardcoder33b_v1.1.jsonl"
WIZARD_15B = "humaneval.59.8.gen/T0.0_N1_reproduce.results.59.8.jsonl"

# For a row with `fn_name`: what a user would put after the program to try it on a case.
CALL = """
import json, sys
arguments, expected = json.load(sys.stdin)
result = (Solution().{0} if "Solution" in globals() else {0})(*arguments)
sys.exit(expected not in (result, [result]))
"""


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def graded(grader, path, jobs):
    """Grade each name's program on its tests."""

    def one(name):
        grade = grader.grade(*jobs[name])
        return {
            "name": name,
            "correct": grade.correct,
            "ran": len(grade.cases),
            "why": grade.reason,
        }

    with ThreadPoolExecutor(2) as threads:
        grades = list(threads.map(one, jobs))
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{json.dumps(each)}\n" for each in grades))
    return {each["name"]: each for each in grades}


def evalplus(grader, folder, name, samples):
    problems = {row["task_id"]: row for row in rows(folder / f"{name}Plus.jsonl.gz")}
    samples = rows(folder / WIZARD_33B.format(samples))
    jobs = {x["task_id"]: (x["completion"], problems[x["task_id"]]) for x in samples}
    grades = graded(grader, folder / f"grades/{name}.jsonl", jobs)
    plus = Counter(grade["correct"] for grade in grades.values())
    # The base inputs come first, and grading stops at the first failure.
    base = sum(
        grade["correct"] or grade["ran"] > len(problems[task]["base_input"])
        for task, grade in grades.items()
    )
    print(f"{name}: {base} of {len(grades)}; {name}+: {plus[True]}; not graded: {plus[None]}")


def humaneval(grader, folder):
    evalplus(grader, folder, "HumanEval", "humaneval")


def mbpp(grader, folder):
    evalplus(grader, folder, "Mbpp", "MBPP")


def recorded(grader, folder):
    problems, samples = read_problems(), rows(folder / WIZARD_15B)
    jobs = {x["task_id"]: (x["completion"], problems[x["task_id"]]) for x in samples}
    grades = graded(grader, folder / "grades/recorded.jsonl", jobs)
    compare("The 59.8 run", grades, {x["task_id"]: x["passed"] for x in samples})


def passes_in_python(program, tests):
    name = tests.get("fn_name")
    source = f"from typing import *\n{program}\n{CALL.format(name)}" if name else program
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file.py").write_text(source)
        for given, expected in zip(tests["inputs"], tests["outputs"], strict=True):
            stdin = json.dumps([given, expected]) if name else given
            options = {"cwd": folder, "input": stdin, "text": True, "capture_output": True}
            try:
                done = subprocess.run([sys.executable, "file.py"], timeout=5, check=True, **options)
            except subprocess.SubprocessError:
                return False
            if not name and lines_of(done.stdout) != lines_of(expected):
                return False
    return True


def lines_of(text):
    return [line.rstrip() for line in text.rstrip().split("\n")]


def apps(grader, folder):
    jobs = {}
    for file in sorted(folder.glob("data/APPS/train/*/gen_solutions.json")):
        tests = json.loads(file.with_name("input_output.json").read_bytes())
        for n, sample in enumerate(json.loads(file.read_bytes())):
            jobs[f"{file.parent.name}/{n}"] = sample["code"], tests
    grades = graded(grader, folder / "grades/apps.jsonl", jobs)
    compare("APPS", grades, {name: passes_in_python(*job) for name, job in jobs.items()})


def compare(title, grades, theirs):
    ours = sum(grade["correct"] is True for grade in grades.values())
    print(f"{title}: {ours} of {len(grades)}, against {sum(theirs.values())}")
    for name, grade in grades.items():
        if grade["correct"] != theirs[name]:
            print(f"  {name} differs: {grade}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (recorded, apps, humaneval, mbpp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with CodeGrader() as grader:
        for part in args.parts:
            parts[part](grader, args.folder)
