"""Reads the records of a graded file, each with its problem."""

from collections.abc import Iterator

from ..datasets.io.problem import ProblemReader
from ..datasets.io.reference import ReferenceReader
from ..datasets.io.roles import shown_problem
from ..datasets.io.row import Row
from ..datasets.io.source import Source
from ..datasets.jobs.samples import SolveRecord, solved_rows
from ..datasets.runner.resumable import stored_settings
from ..dialects.dialect import Dialect


def problems_in(source: Source, dialect: Dialect) -> Iterator[tuple[Row, SolveRecord | None]]:
    """Yield each row with its record, whose problem and reference are filled in if missing."""
    rows, stored = solved_rows(source), stored_settings(source.path)
    is_solved = stored.get("job") == "Solve"
    field = stored["field"] if is_solved else shown_problem(source.sample)
    # A `solve` run that recorded no problem sent only that column, without a story or options.
    problems = ProblemReader((field,), is_solved, dialect) if field else None
    references = ReferenceReader((is_solved and stored["answer_field"]) or "answer", [])
    for row, record in rows:
        if record and not record.run:
            record.fill_from(row, problems, references)
        yield row, record
