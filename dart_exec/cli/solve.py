import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..datasets.io.fields import check_column, find_field
from ..datasets.io.reader import SUFFIXES, Row
from ..datasets.jobs.solve import Solve
from ..datasets.questions import Solver
from ..errors import InputError
from ..execution.executor import Executor
from ..grading.grader import check_installed
from ..result import Status
from ..rollouts.episode import Sampling
from ..rollouts.rollout import End, Rollout
from ..support.textio import read_text
from . import file_options
from .common import Config, MaxCalls, Timeout, TruncLen, Workers, load_config, printable, say

_MAX_TEMPLATE_BYTES = 10**6
# A missing file is no question.
_FILE_NAME = re.compile(rf"\S+({'|'.join(map(re.escape, SUFFIXES))})")
_PROBLEM_COLUMNS = ("question", "problem", "query", "prompt", "messages")


def solve(
    question: Annotated[str, Argument(help="A question, or a file of rows that hold one each.")],
    base_url: Annotated[
        str | None,
        Option(help="The server, such as http://localhost:8000/v1; or `OPENAI_BASE_URL`."),
    ] = None,
    model: Annotated[str | None, Option(help="The model's name; or `MODEL`.")] = None,
    chat: Annotated[bool, Option("--chat", help="Use the chat API, not completions.")] = False,
    tools: Annotated[bool, Option("--tools", help="Use tool calls, not fences.")] = False,
    no_code: Annotated[bool, Option("--no-code", help="Let the model do without code.")] = False,
    template: Annotated[
        Path | None, Option(help="A prompt file that holds `{question}`, in place of our examples.")
    ] = None,
    max_tokens: Annotated[int, Option(help="The budget of a whole solution.")] = 2048,
    temperature: Annotated[
        float | None, Option(help="0 is greedy, and the default; with -n above 1 the default is 1.")
    ] = None,
    top_p: Annotated[float, Option(help="Nucleus sampling.")] = 1.0,
    stop: Annotated[list[str] | None, Option(help="Ends a solution. May be repeated.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the sampling and the cells.")] = None,
    output: file_options.Output = None,
    samples: Annotated[
        int, Option("--samples", "-n", min=1, help="Solutions to each problem of a file.")
    ] = 1,
    keep_correct: Annotated[
        int | None, Option(min=1, metavar="K", help="Stop at K right solutions.")
    ] = None,
    answer_field: Annotated[
        str | None,
        Option(help="The reference answers' column, if not `answer`. `none`: no grading."),
    ] = None,
    concurrency: Annotated[int, Option(min=1, help="Solutions under way at once.")] = 64,
    field: file_options.Field = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    ray: file_options.Ray = None,
    config: Config = "python",
    timeout: Timeout = None,
    max_n_calls: MaxCalls = None,
    trunc_len: TruncLen = None,
    max_n_workers: Workers = None,
) -> None:
    """Let a model solve a question, or a file of them. The key comes from `OPENAI_API_KEY`."""
    cfg = load_config(
        config,
        timeout=timeout,
        max_n_calls=max_n_calls,
        trunc_len=trunc_len,
        max_n_workers=max_n_workers,
    )
    if not (model := model or os.environ.get("MODEL")):
        raise InputError("Name the model with --model, or set MODEL.")
    temperature = float(samples > 1) if temperature is None else temperature
    solver = Solver(
        cfg,
        base_url,
        model,
        "tools" if tools else "chat" if chat else "completions",
        re.sub("\r\n?", "\n", read_text(template, _MAX_TEMPLATE_BYTES)) if template else None,
        Sampling(max_tokens, temperature, top_p, tuple(stop or ()), not no_code),
    )
    file = Path(question)
    work = file_options.FileWork(file, output, overwrite, resume, shard, ray)
    if question != "-" and not os.path.isfile(file) and not _FILE_NAME.fullmatch(question):
        if output or samples > 1 or keep_correct:
            raise InputError("-o, -n and --keep-correct need a file of problems, not one question.")
        work.refuse_for("one question")
        _solve_one(solver, question, seed)
        return
    with file_options.opened(file) as stream:
        sample, rows = file_options.sampled(stream, file)
        field = find_field(sample, field, "the problem", lambda name, _: name in _PROBLEM_COLUMNS)
        answer_field = _answer_field(sample, answer_field)
        if keep_correct and not answer_field:
            raise InputError(
                "--keep-correct needs reference answers: name them with --answer-field."
            )
        job = Solve(cfg, field, seed, solver, answer_field, samples, keep_correct, concurrency)
        counts = work.do(job, rows, prints=True)
    for line in _summary(job, counts):
        say(line)
    if counts["unfinished"]:
        say("Backend errors are not counted as wrong. --resume tries them again.")
        raise Exit(1)


def _answer_field(sample: list[Row], given: str | None) -> str | None:
    if given == "none" or (given is None and not any("answer" in row.data for row in sample)):
        return None
    check_installed()
    return check_column(sample, given or "answer")


def _summary(job: Solve, counts: Counter[str]) -> Iterator[str]:
    yield f"{file_options.rows_line(counts)}; solutions by their end: {file_options.listing(counts, End, 'end ')}"
    yield f"cells: {file_options.listing(counts, Status, 'cell ')}"
    if not (problems := counts["problems"]):
        return
    if job.keep_correct:  # Easy problems stop early, so the share of right samples is no accuracy.
        yield (
            f"yield: {counts['correct']:,} right solutions from {counts['graded']:,} samples;"
            f" {counts['satisfied']:,} of {problems:,} problems have their {job.keep_correct}"
        )
        return
    ks = [k for k in job.ks() if counts[f"problems@{k}"]]
    rates = {k: counts[f"pass@{k}"] / counts[f"problems@{k}"] for k in ks}
    passes = [f"pass@{k} {rate:.1%}" for k, rate in rates.items() if k > 1]
    majority = [f"majority vote {counts['majority'] / problems:.1%}"] * (job.samples > 1)
    yield ", ".join([f"accuracy {rates[1]:.1%}", *passes, *majority])


def _solve_one(solver: Solver, question: str, seed: int | None) -> None:
    with Executor(solver.cfg) as executor, executor.session(seed) as session:
        for event in solver.events(session, question, seed):
            if isinstance(event, str):
                print(printable(event), end="", flush=True)
    assert isinstance(event, Rollout)
    print(end="" if event.text.endswith("\n") else "\n", flush=True)
    if event.end is not End.ANSWER:
        say(f"The solution ended early: {event.end}. {event.error}".strip())
        raise Exit(1)
