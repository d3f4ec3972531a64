"""A run may stop at any moment. Here rows end in a drawn order, on one thread."""

import random
import shutil
import sys
import tempfile
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from properties import seeded
from support import write_rows

from dart_exec import CodeExecCfg, InputError
from dart_exec.datasets.io.source import open_source
from dart_exec.datasets.runner import batch
from dart_exec.datasets.runner.job import Job, Record
from dart_exec.datasets.runner.pool import Pool


class Marks(Record):
    marks: str


@dataclass
class Mark(Job):
    """Gives a row `n` marks, or as many as it `wants`. A larger `n` tops the row up."""

    n: int
    name, record_type, column, may_grow = "Mark", Marks, "mark", ("n",)

    def work(self, executor, row, earlier):
        full = "." * (self.n >= row.data["wants"])
        return self.done(row, Marks(marks="π" * min(self.n, row.data["wants"]) + full))

    def is_unfinished(self, record):
        return len(record.marks) < self.n and not record.marks.endswith(".")

    def settings(self):
        return super().settings() | {"n": self.n}


class Stop(Exception):
    pass


@dataclass
class Run:
    """Runs `Mark` on a folder. `ended` lists the rows whose work has been handed to the runner."""

    folder: Path
    n: int = 1
    order: int = 0
    seed: int | None = None
    failing: int | None = None
    ended: list[int] = field(default_factory=list)

    def __call__(self, resume=True, **flags):
        job = Mark(CodeExecCfg(), "wants", self.seed, self.n)
        rng, waiting = random.Random(self.order), []

        def end(row, future):
            if row.index == self.failing:
                future.set_exception(Stop())
            else:
                future.set_result(job(None, row))
                self.ended.append(row.index)

        def submit(row, earlier):
            waiting.append((row, Future()))
            return waiting[-1][1]

        def rows(source):
            for row in source.rows():
                yield row
                rng.shuffle(waiting)
                while waiting and self.failing is None and rng.random() < 0.4:
                    end(*waiting.pop())
            while waiting:
                end(*waiting.pop())

        pool = patch.object(batch, "local_pool", lambda job: nullcontext(Pool(submit, 1000)))
        with pool, open_source(self.folder / "in.jsonl") as source:
            plan = batch.Batch(source, self.folder / "out", resume=resume, **flags)
            for _ in batch.process(job, rows(source), plan):
                pass
        return files_in(self.folder)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def restore(folder, files):
    shutil.rmtree(folder)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def history(run, **flags):
    """Each state of the files during a run, with the last `run.ended` that went with it."""
    states = [(files_in(run.folder), [])]

    def trace(frame, event, argument):
        if Path(frame.f_code.co_filename).stem not in ("output", "pending", "resumable"):
            return None
        if (files := files_in(run.folder)) == states[-1][0]:
            states.pop()
        states.append((files, run.ended.copy()))
        return trace

    old = sys.gettrace()
    sys.settrace(trace)
    try:
        run(**flags)
    finally:
        sys.settrace(old)
    return states


def kills(states, rng):
    """The files after each step, and at some byte of each write."""
    for (before, ended), after in pairwise(states):
        for name, data in after[0].items():
            if len(data) > len(old := before.get(name, b"")) and name != "out.resume":
                yield before | {name: data[: rng.randrange(len(old), len(data))]}, ended
        yield after


def start(folder, wants):
    write_rows(folder / "in.jsonl", [{"id": n, "wants": each} for n, each in enumerate(wants)])


@pytest.mark.parametrize("earlier", ["nothing", "a smaller run", "the draft of an old release"])
@settings(seeded, max_examples=4, phases=[Phase.generate])  # Each example is many kills.
@given(wants=st.lists(st.sampled_from([3, 1]), min_size=3, max_size=8), order=st.integers(0, 99))
@pytest.mark.slow
def test_a_kill_at_any_byte_loses_no_row_that_has_ended(earlier, wants, order):
    with tempfile.TemporaryDirectory() as name:
        start(folder := Path(name), wants)
        rng, whole, done = random.Random(order), Run(folder, n=2)(), set()
        restore(folder, {"in.jsonl": whole["in.jsonl"]})
        if earlier != "nothing":
            Run(folder)()
            done = {n for n, each in enumerate(wants) if each == 1}
        if earlier == "the draft of an old release":
            draft = whole["out"][: rng.randrange(len(whole["out"]))]
            (folder / "out.mending").write_bytes(draft)
            (folder / "out.resume").write_bytes(whole["out.resume"])
            done |= set(range(draft.count(b"\n")))
        for files, ended in kills(history(Run(folder, n=2, order=order)), rng):
            restore(folder, files)
            resumed = Run(folder, n=2, order=order + 1)
            assert resumed() == whole
            assert not set(resumed.ended) & {*ended, *done}
            assert not (folder / "out.pending").exists()


@pytest.mark.parametrize("draft", [b"", b'{"id": 0'])
def test_an_old_draft_without_a_whole_line_replaces_nothing(tmp_path, draft):
    start(tmp_path, [1, 1])
    whole = Run(tmp_path)()
    (tmp_path / "out.mending").write_bytes(draft)
    resumed = Run(tmp_path)
    assert (resumed(), resumed.ended) == (whole, [])


@pytest.fixture
def stopped(tmp_path):
    """A run whose first row failed, so that its output is empty and its other rows are pending."""
    start(tmp_path, [3, 3, 3])
    with pytest.raises(Stop):
        Run(tmp_path, failing=0)()
    assert not (tmp_path / "out").read_bytes()
    return tmp_path


def test_rows_behind_an_exception_are_kept_and_guarded(stopped):
    with pytest.raises(InputError, match="exists already"):
        Run(stopped)(resume=False)
    with pytest.raises(InputError, match="changed: seed"):
        Run(stopped, seed=1)()
    (resumed := Run(stopped))()
    assert resumed.ended == [0]


def test_pending_rows_of_another_input_are_refused(stopped):
    start(stopped, [3, 3, 1])
    with pytest.raises(InputError, match="input has changed"):
        Run(stopped)()


def test_a_kill_while_overwriting_never_mixes_two_runs(stopped):
    states = history(Run(stopped, seed=1), resume=False, overwrite=True)
    first_of_new_run = next(files for files, _ in states if b'"seed": 1' in files["out.resume"])
    assert sorted(first_of_new_run) == ["in.jsonl", "out", "out.resume"]


def test_deleting_the_output_starts_afresh(stopped):
    (stopped / "out").unlink()
    with pytest.raises(Stop):
        Run(stopped, n=2, failing=0)()
    assert (stopped / "out.pending" / "1.row").read_text().count("\n") == 1


def test_a_pending_row_of_another_row_is_refused(stopped):
    shutil.copy(stopped / "out.pending" / "1.row", stopped / "out.pending" / "2.row")
    with pytest.raises(InputError, match=r"2\.row is damaged.*Delete it"):
        Run(stopped)()


def test_rows_that_were_cut_off_outlast_a_shortened_output(tmp_path):
    start(tmp_path, [1, 1, 1])
    whole = Run(tmp_path)()
    first, _, last = whole["out"].splitlines(keepends=True)
    restore(tmp_path, whole | {"out": first, "out.pending/2.tail": last})
    resumed = Run(tmp_path)
    assert (resumed(), resumed.ended) == (whole, [1])
