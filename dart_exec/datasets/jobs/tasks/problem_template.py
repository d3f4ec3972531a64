"""Reads the values for a prompt template from a row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....dialects.dialect import Dialect
from ....errors import InputError
from ....rollouts.prompts import PLACEHOLDER
from ...io.columns import check_columns, column_names, name_of
from ...io.problem import ProblemReader
from ...io.roles import RoleFinder, gives_answer_away
from ...io.row import Row
from ...templates import QUESTION, columns_in

_METADATA = re.compile(
    r"dart_exec|source|licen[cs]e|type|topic|subject|categor|field|theorem|tags|name|title|url"
    r"|\bid\b|_id\b|level|difficulty|messages|conversations|tools|system"
)


class RowProblem(NamedTuple):
    """A whole problem, and the text for each placeholder of the prompt's template."""

    problem: str
    values: dict[str, str]


@dataclass(frozen=True)
class ProblemTemplate:
    """A template and the columns that it names. `{question}` gets the rest of the problem."""

    reader: ProblemReader
    template: str
    named: tuple[str, ...]

    def read(self, row: Row) -> RowProblem:
        values = {path: self.reader.text_of(row, path) for path in self.named}
        parts = self.reader.parts(row)
        # Leave metadata out of the problem's text, so that `compare` matches it across templates.
        others = (x for x in values if x not in parts and not _METADATA.search(name_of(x)))
        added = [values[x] for x in others if values[x]]
        if PLACEHOLDER in self.template:
            values[QUESTION] = self.reader.read(row, without=self.named)
        return RowProblem("\n\n".join([*parts.values(), *added]), values)


def plan_template(
    sample: Sequence[Row],
    roles: RoleFinder,
    dialect: Dialect,
    given: str | None,
    earlier: str | None,
    template: str | None,
    reference: str | None,
) -> ProblemTemplate:
    """`given` is the user's --field, and `earlier` the field of the run that is being resumed."""
    template, columns = template or PLACEHOLDER, column_names(sample)
    # "Answer in the form {answer}" is a common line of a template.
    hidden = [x for x in columns if x == reference or gives_answer_away(x)]
    named = tuple(columns_in(template, columns, hidden))
    if PLACEHOLDER not in template:
        if given:
            raise InputError(f"--field fills {PLACEHOLDER}, which the template does not hold.")
        reader = ProblemReader(named, True, dialect)
    else:
        field = given or earlier or roles.problem("--field", is_needed=True)
        roles.check()
        reader = ProblemReader(check_columns(sample, field or ""), bool(given), dialect)
    return ProblemTemplate(reader, template, named)
