import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..datasets.io.reader import COMPRESSIONS, FORMATS
from ..datasets.io.row import Row
from ..datasets.io.source import open_source
from ..datasets.jobs.samples import SolveRecord
from ..datasets.jobs.sampling import ContestResult, Quota, Sampler, hold_contest
from ..datasets.jobs.solve import SolveJob, default_temperature
from ..datasets.jobs.tasks.choice import plan_task
from ..datasets.jobs.tasks.maths import MATHS
from ..datasets.questions import Solver, choose_api, read_extra_body
from ..datasets.runner.batch import Batch
from ..datasets.templates import columns_in, read_template
from ..errors import InputError
from ..reports.summaries import GradeSummary, summary_for
from ..result import CellResult
from ..rollouts.rollout import End, Rollout
from ..rollouts.sampling import AS_TRAINED, Sampling
from . import file_options
from .common import (
    Config,
    MaxCalls,
    Remotes,
    Timeout,
    TruncLen,
    Workers,
    load_config,
    printable,
    say,
)
from .progress import BAD_ROWS_SHOWN, follow, show_reading

_SUFFIXES = "|".join(map(re.escape, [*FORMATS, *COMPRESSIONS, ".txt", ".xlsx", ".md"]))
# Matches a name that ends in one of those suffixes, or a single word that looks like a path and not
# like a fraction.
_PATH = re.compile(
    rf"(\S+ ){{0,2}}\S+({_SUFFIXES})"
    rf"|(\.{{0,2}}|~)/\S+|\S+/|[a-z_][\w.-]{{2,}}(/[a-z_*][\w.*-]{{2,}})+",
    re.IGNORECASE,
)


def solve(
    question: Annotated[str, Argument(help="A question, or a file or folder of problems.")],
    more: file_options.More = None,
    task: Annotated[
        str | None,
        Option(help="`math`, the default; `code`; or the file or dotted name of your own task."),
    ] = None,
    base_url: Annotated[
        str | None,
        Option(help="The server, such as http://localhost:8000/v1; or `OPENAI_BASE_URL`."),
    ] = None,
    model: Annotated[str | None, Option(help="The model's name; or `MODEL`.")] = None,
    chat: Annotated[bool, Option("--chat", help="Use the chat API, not completions.")] = False,
    tools: Annotated[
        bool, Option("--tools", help="Use tool calls, as `-c hermes` and the like do.")
    ] = False,
    responses: Annotated[
        bool,
        Option(
            "--responses", help="Use the Responses API, with tool calls unless `--chat` is given."
        ),
    ] = False,
    no_code: Annotated[
        bool, Option("--no-code", help="Have the model answer without code.")
    ] = False,
    template: Annotated[
        Path | None,
        Option(help="A prompt file with `{question}` or `{a_column}`, in place of our examples."),
    ] = None,
    system: Annotated[
        str | None, Option(help="The system message, in place of ours. It needs a chat API.")
    ] = None,
    extra_body: Annotated[
        str,
        Option(
            metavar="JSON",
            help="More fields for each request, as a JSON object.",
            show_default=False,
        ),
    ] = "{}",
    max_tokens: Annotated[int, Option(help="The token budget of a whole solution.")] = 2048,
    temperature: Annotated[
        float | None, Option(help="0 is greedy, and the default; with -n above 1 the default is 1.")
    ] = None,
    top_p: Annotated[float | None, Option(help="Nucleus sampling. The default is 1.")] = None,
    stop: Annotated[
        list[str] | None, Option(help="A string that ends a solution. May be repeated.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds the sampling and the cells.")] = None,
    output: file_options.OutputFile = None,
    samples: Annotated[
        int, Option("--samples", "-n", min=1, help="Solutions to each problem of a file.")
    ] = 1,
    keep_correct: Annotated[
        int | None,
        Option(min=1, metavar="K", help="Stop sampling a problem at K correct solutions."),
    ] = None,
    agree: Annotated[
        int | None, Option(min=1, metavar="K", help="Stop a problem's attempts when K agree.")
    ] = None,
    deadline: Annotated[
        float | None, Option(min=0.001, help="Seconds that a problem's attempts may take.")
    ] = None,
    prop2diff: Annotated[
        bool, Option("--prop2diff", help="Scale a problem's K by its failure rate, as DART-Math.")
    ] = False,
    answer_field: file_options.AnswerField = None,
    dry_run: file_options.DryRun = False,
    strict: file_options.Strict = False,
    concurrency: Annotated[int, Option(min=1, help="Solutions sampled at once.")] = 64,
    field: Annotated[
        str | None,
        Option(
            help="The problem's columns, such as `Body,Question`; by default they are detected."
        ),
    ] = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    ray: file_options.Ray = None,
    config: Config = "python",
    timeout: Timeout = None,
    max_n_calls: MaxCalls = None,
    trunc_len: TruncLen = None,
    max_n_workers: Workers = None,
    remote: Remotes = None,
    by: file_options.By = None,
) -> None:
    """Let a model solve a question, or a file of them. The key comes from `OPENAI_API_KEY`."""
    cfg = load_config(
        config,
        remote,
        timeout=timeout,
        max_n_calls=max_n_calls,
        trunc_len=trunc_len,
        max_n_workers=max_n_workers,
    )
    if not (model := model or os.environ.get("MODEL", "")) and not dry_run:
        raise InputError("Name the model with --model, or set MODEL.")
    quota = Quota(samples, keep_correct, prop2diff, agree, deadline)
    if temperature is None:
        temperature = default_temperature(quota, output if resume else None)
    if top_p is None:
        top_p = AS_TRAINED
    tools = tools or (responses and not chat)
    api = choose_api(cfg, chat=chat, tools=tools, has_template=bool(template))
    sampling = Sampling(max_tokens, temperature, top_p, tuple(stop or ()), not no_code)
    prompt = read_template(template) if template else None
    body = read_extra_body(extra_body)
    solver = Solver(cfg, base_url, model, api, prompt, sampling, responses, strict, system, body)
    if more or names_a_file(question):
        with open_source([Path(question), *(more or ())]) as source:
            batch = Batch(source, output, overwrite, resume, shard, ray)
            summary = summary_for(source, by, cfg)
            with redirect_stdout(sys.stderr):  # A task may print.
                solver, planned = plan_task(task, solver, batch, field, answer_field)
                job = SolveJob.of(Sampler(solver, planned, quota, seed, concurrency))
                # We cannot know which columns the functions of a user's task read.
                options = {"dry_run": dry_run, "names_unused": task in (None, MATHS)}
                show_reading(planned.reading, source.sample, **options)
            source.check_is_readable()
            if not dry_run:
                _show_rows(job, batch, summary)
        return
    if prompt is not None:
        columns_in(prompt, ())  # With no columns to name, this checks that it holds the question.
    if (
        output
        or resume
        or shard
        or ray
        or keep_correct
        or by
        or dry_run
        or task not in (None, MATHS)
    ):
        raise InputError(
            "-o, --resume, --shard, --ray, --by, --dry-run, --task and --keep-correct need a file"
            " of problems, not one question."
        )
    if samples == 1:
        with closing(solver.stream(question, seed, deadline)) as events:
            _show_solution(events)
    else:
        _show_winner(hold_contest(solver, quota, question, seed))


def names_a_file(question: str) -> bool:
    """Whether the argument looks like a path, so that a mistyped one is not sent to the model."""
    return question == "-" or os.path.exists(question) or bool(_PATH.fullmatch(question))


def _show_rows(job: SolveJob, batch: Batch, summary: GradeSummary) -> None:
    n_unfinished = n_faults = 0

    def add(row: Row, record: SolveRecord) -> None:
        nonlocal n_unfinished, n_faults
        n_unfinished += job.is_unfinished(record)
        n_faults += bool(record.fault)
        if record.fault and n_faults <= BAD_ROWS_SHOWN:
            say(f"{batch.source.path}, {record.fault}")
        summary.add(record, row)

    summary.rows = follow(job, batch.source.rows(), batch, add)
    for line in str(summary).splitlines():
        say(line)
    if n_faults:
        say(f"The task failed on {n_faults:,} of the rows, which is no score.")
    if n_unfinished > n_faults:
        say("Backend errors are not counted as wrong.")
    if n_unfinished:
        say("--resume tries them again.")
        raise Exit(1)


def _show_solution(events: Iterator[str | CellResult | Rollout]) -> None:
    for event in events:
        if isinstance(event, str):
            print(printable(event), end="", flush=True)
    assert isinstance(event, Rollout)
    print(end="" if event.text.endswith("\n") else "\n", flush=True)
    if event.end is not End.ANSWER:
        say(f"The solution ended early: {event.end}. {event.error}".strip())
        raise Exit(1)


def _show_winner(result: ContestResult) -> None:
    attempts, winner, n_votes = result
    if winner is None:
        say(f"No attempt gave an answer. The first: {attempts[0].end}. {attempts[0].error}")
        raise Exit(1)
    print(printable(winner.text.rstrip()))
    say(f"answer: {winner.answer}, from {n_votes} of {len(attempts)} attempts")
