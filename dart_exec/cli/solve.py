import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..config import dialect_of
from ..datasets.io.reader import SUFFIXES, Row
from ..datasets.io.source import open_source
from ..datasets.jobs.solve import SolveJob, SolveRecord, problem_field, reference_field
from ..datasets.questions import Solver, hold_contest
from ..datasets.runner.batch import Batch
from ..datasets.views.summaries import SolveSummary
from ..datasets.votes import Contest, Votes
from ..errors import InputError
from ..execution.executor import Executor
from ..rollouts.rollout import End, Rollout
from ..rollouts.sampling import Preferred, Sampling
from ..support.textio import read_text
from . import file_options
from .common import Config, MaxCalls, Timeout, TruncLen, Workers, load_config, printable, say
from .progress import follow

_MAX_TEMPLATE_BYTES = 10**6
# A missing file is no question.
_FILE_NAME = re.compile(rf"\S+({'|'.join(map(re.escape, SUFFIXES))})")


def solve(
    question: Annotated[str, Argument(help="A question, or a file of rows that hold one each.")],
    base_url: Annotated[
        str | None,
        Option(help="The server, such as http://localhost:8000/v1; or `OPENAI_BASE_URL`."),
    ] = None,
    model: Annotated[str | None, Option(help="The model's name; or `MODEL`.")] = None,
    chat: Annotated[bool, Option("--chat", help="Use the chat API, not completions.")] = False,
    tools: Annotated[
        bool, Option("--tools", help="Use tool calls, as `-c hermes` and the like do.")
    ] = False,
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
    agree: Annotated[
        int | None, Option(min=1, metavar="K", help="Stop a problem's attempts when K agree.")
    ] = None,
    deadline: Annotated[
        float | None, Option(min=0.001, help="Seconds that a problem's attempts may take.")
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
    if agree and agree > samples:
        raise InputError(f"--agree {agree} needs at least as many attempts: -n is {samples}.")
    temperature = Preferred(samples > 1) if temperature is None else temperature
    # The server renders a chat format, unless the user's template has done so.
    tools = tools or (dialect_of(cfg).is_native and (chat or not template))
    solver = Solver(
        cfg,
        base_url,
        model,
        "tools" if tools else "chat" if chat else "completions",
        re.sub("\r\n?", "\n", read_text(template, _MAX_TEMPLATE_BYTES)) if template else None,
        Sampling(max_tokens, temperature, top_p, tuple(stop or ()), not no_code),
    )
    file = Path(question)
    batch = Batch(file, output, overwrite, resume, shard, ray)
    if question != "-" and not os.path.isfile(file) and not _FILE_NAME.fullmatch(question):
        if output or keep_correct or (samples > 1 and not (agree or deadline)):
            raise InputError(
                "-o and --keep-correct need a file of problems, not one question."
                " So does -n, unless --agree or --deadline makes it a contest."
            )
        batch.refuse_for("one question")
        if samples > 1:
            _vote(solver, question, seed, samples, Contest(agree, deadline, Votes()))
        else:
            _solve_one(solver, question, seed, deadline)
        return
    with open_source(file) as source:
        field = problem_field(source.sample, field)
        answer_field = reference_field(source.sample, answer_field)
        job = SolveJob(
            cfg,
            field,
            seed,
            solver,
            answer_field,
            samples,
            keep_correct,
            concurrency,
            agree,
            deadline,
        )
        _solve_rows(job, source.rows(), batch)


def _solve_rows(job: SolveJob, rows: Iterator[Row], batch: Batch) -> None:
    summary, is_unfinished = SolveSummary(job.samples, job.keep_correct, bool(job.agree)), False

    def add(row: Row, record: SolveRecord) -> None:
        nonlocal is_unfinished
        is_unfinished |= job.is_unfinished(record)
        summary.add(record)

    for line in summary.lines(follow(job, rows, batch, add)):
        say(line)
    if is_unfinished:
        say("Backend errors are not counted as wrong. --resume tries them again.")
        raise Exit(1)


def _solve_one(solver: Solver, question: str, seed: int | None, deadline: float | None) -> None:
    with Executor(solver.cfg) as executor:
        loop = solver.loop(executor, 1)
        for event in loop.stream(solver.prompt(question), seed, deadline=deadline):
            if isinstance(event, str):
                print(printable(event), end="", flush=True)
    assert isinstance(event, Rollout)
    print(end="" if event.text.endswith("\n") else "\n", flush=True)
    if event.end is not End.ANSWER:
        say(f"The solution ended early: {event.end}. {event.error}".strip())
        raise Exit(1)


def _vote(solver: Solver, question: str, seed: int | None, n: int, contest: Contest) -> None:
    attempts = hold_contest(solver, question, seed, n, contest)
    answer, n_votes = contest.votes.leader
    if answer is None:
        say(f"No attempt gave an answer. The first: {attempts[0].end}. {attempts[0].error}")
        raise Exit(1)
    print(printable(next(each.text for each in attempts if solver.answer(each) == answer).rstrip()))
    say(f"answer: {answer}, from {n_votes} of {n} attempts")
