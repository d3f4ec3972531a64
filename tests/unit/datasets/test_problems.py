"""Problems and references in the layouts in which benchmarks are published."""

import pytest

from dart_exec import CodeExecCfg, InputError
from dart_exec.config import dialect_of
from dart_exec.datasets.io.problem import ProblemReader
from dart_exec.datasets.io.reference import ReferenceReader
from dart_exec.datasets.io.roles import RoleFinder
from dart_exec.datasets.io.row import Row
from dart_exec.datasets.jobs.tasks.problem_template import plan_template
from dart_exec.datasets.templates import filled

DIALECT = dialect_of(CodeExecCfg())
PETS = ["cat", "dog", "eel"]
SHOWN = "Which?\n\n(A) cat\n(B) dog\n(C) eel"


def rows_of(*rows):
    return [Row(n, f"line {n + 1}", row) for n, row in enumerate(rows)]


def prompt(row, field=None, template=None):
    sample = rows_of(row)
    problems = plan_template(sample, RoleFinder(sample), DIALECT, field, None, template, None)
    return filled(problems.template, problems.read(sample[0]).values)


def reference_field(sample, given):
    return RoleFinder(sample).reference(given, is_needed=False)


def question_of(row, field, dialect):
    return ProblemReader((field,), False, dialect).read(row)


def references(*rows, field=None):
    sample = rows_of(*rows)
    reader = ReferenceReader(reference_field(sample, field), sample)
    return [reader.read(row).answers for row in sample]


def choosing(*answers, options=PETS):
    return [{"question": "Which?", "choices": options, "answer": each} for each in answers]


@pytest.mark.parametrize(
    ("row", "whole"),
    [
        ({"Question": "Left?", "Body": "Of 5, 2 go.", "Equation": "5 - 2"}, "Of 5, 2 go.\n\nLeft?"),
        ({"passage": None, "question": "Left?", "options": None}, "Left?"),
        ({"body": "2 go.", "question": "2 go. Left?"}, "2 go. Left?"),
        ({"instruction": "Add.", "input": "1, 2"}, "Add.\n\n1, 2"),
        ({"instruction": "Add 1 and 2.", "input": ""}, "Add 1 and 2."),
        ({"content": "1 + 1?", "steps": "First we add one to one."}, "1 + 1?"),
        ({"question": "Which? A. cat B. dog", "options": PETS[:2]}, "Which? A. cat B. dog"),
        ({"question": "Cat or dog?", "options": ["Cat", "dog"]}, "Cat or dog?\n\n(A) Cat\n(B) dog"),
        ({"question": "Q", "options": ["A. thaliana", 2]}, "Q\n\n(A) A. thaliana\n(B) 2"),
        ({"doc": {"question": "Which?", "choices": PETS}, "target": 0, "resps": []}, SHOWN),
        ({"table": [["a", 1]], "question": "Sum?"}, '[["a", 1]]\n\nSum?'),
    ],
)
def test_the_parts_of_a_problem_are_joined_once(row, whole):
    assert prompt(row) == whole


@pytest.mark.parametrize(
    "options",
    [
        PETS,
        str(PETS),
        [*PETS, None],
        ["A)cat", "B)dog", "C)eel"],
        ["A)A)cat", "B)B)dog", "C)C)eel"],
        {"B": "dog", "A": "cat", "C": "eel"},
        {"label": ["A", "B", "C"], "text": PETS},
        "A) cat B) dog C) eel",
        "(A) cat (B) dog (C) eel",
        "a ) cat , b ) dog , c ) eel",
        "A. cat\r\nB. dog\r\nC. eel",
        "cat\ndog\neel",
    ],
)
def test_options_in_any_form_are_lettered(options):
    sample = rows_of({"question": "Which?", "options": options})
    assert question_of(sample[0], "question", DIALECT) == SHOWN


@pytest.mark.parametrize("options", ["cat or dog", ["cat", float("nan")], [None, "dog"]])
def test_broken_options_make_a_bad_row(options):
    with pytest.raises(InputError, match="'options'"):
        prompt({"question": "Which?", "options": options})


def test_field_names_exactly_the_columns_to_send():
    row = {"body": "Story.", "question": "Which?", "options": PETS, "n": 4, "a,b": "Both"}
    assert prompt(row, "BODY,question, options,n") == f"Story.\n\n{SHOWN}\n\n4"
    assert prompt(row, "question") == "Which?"
    assert prompt(row, "a,b") == "Both"


def test_a_template_names_columns_and_keeps_its_latex():
    row = {"question": "Which?", "options": PETS, "a": "{b}", "b": 2, "answer": "B"}
    latex = r"\frac{a}{b} x^{a} \{a} \boxed{} \boxed{answer} {answer} {c d} "
    assert prompt(row, template=latex + r"\text{question}") == rf"{latex}\text{SHOWN}"
    assert prompt(row, template="{options}|{a}{b}|{question}") == f"{SHOWN[8:]}|{{b}}2|Which?"
    assert prompt({"x": "One.", "y": "Two?"}, template="{x} {y}") == "One. Two?"
    with pytest.raises(InputError, match="must hold"):
        prompt(row, template="{answer}")


@pytest.mark.parametrize(
    "answers",
    [(0, 2), ("0", "2"), (0.0, 2.0), (1, 3), "AC", "ac", ("(A)", "C. eel"), ("cat", "eel")],
)
def test_a_reference_names_an_option_in_any_way(answers, caplog):
    assert (references(*choosing(*answers)), caplog.messages) == ([["A"], ["C"]], [])


def test_an_index_that_may_count_from_either_is_refused():
    assert references(*choosing(1, 2), field="answer:from1") == [["A"], ["B"]]
    for answers in (1, 2), (0, 1, 1, 2, 3):
        with pytest.raises(InputError, match="answer:from0 or --answer-field answer:from1"):
            references(*choosing(*answers))
    with pytest.raises(InputError, match="'answer' is '7', which names none"):
        references(*choosing(0, 1, 7), field="answer:from0")


def test_a_number_beside_options_may_be_the_value():
    assert references(*choosing(2, 30, options=["30", "1", "$2$"])) == [["C"], ["A"]]
    rows = choosing(1, 2, options=["2", "1", "0"])
    with pytest.raises(InputError, match="answer:text or --answer-field answer:from0"):
        references(*rows)
    assert references(*rows, field="answer:text") == [["B"], ["A"]]
    assert references(*choosing(40, options=["30 km", "40 km"])) == [["40"]]


@pytest.mark.parametrize(
    ("row", "field", "expected"),
    [
        ({"solution": r"So $\boxed{\frac{1}{2}}$."}, None, [r"\frac{1}{2}"]),
        ({"options": PETS, "label": "A C", "answer": None}, None, ["AC"]),
        ({"options": PETS, "correct": "B"}, None, ["B"]),
        ({"doc": {"choices": PETS}, "target": 0}, None, ["A"]),
        ({"prompt": "Q", "choices": PETS, "reward_model": {"ground_truth": 0}}, None, ["A"]),
        ({"choices": {"label": ["1", "2", "3"], "text": PETS}, "answerKey": "2"}, None, ["B"]),
        ({"answer": "-2", "choice_answer": "A"}, None, ["A"]),
        ({"answer": "-2", "choice_answer": "A", "fixed": "3"}, "fixed", ["3"]),
        ({"answer": "-2", "choice_answer": ""}, None, ["-2"]),
        ({"answer": [0, 5]}, "answer:vector", [r"\begin{pmatrix} 0 & 5 \end{pmatrix}"]),
        (
            {"answer": [[1, 2], [3, 4]]},
            "answer:vector",
            [r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}"],
        ),
        ({"answer": [5]}, None, ["5"]),
        ({"answer": [0, 5]}, "answer:any", ["0", "5"]),
        ({"answer": ["1/2", "half"]}, "answer:any", ["1/2", "half"]),
        ({"answer": ["1", "3"]}, "answer:all", ["1, 3"]),
        ({"final_answer": ["1", "3"], "is_multiple_answer": True}, None, ["1, 3"]),
    ],
)
def test_the_forms_of_a_reference(row, field, expected):
    assert references(row, field=field) == [expected]


@pytest.mark.parametrize("answer", [[0, 5], ["a", "b"], "['a', 'b']"])
def test_a_list_that_may_mean_two_things_is_refused(answer):
    with pytest.raises(InputError, match=r"line 2.*answer:any or .*answer:all or .*answer:vector"):
        ReferenceReader("answer", rows_of({"answer": 1}, {"answer": answer}))


@pytest.mark.parametrize(
    "row", [{"solution": "It is 4."}, {"label": 1}, {"options": PETS, "correct": True}]
)
def test_a_verdict_or_a_bare_solution_is_no_reference(row):
    assert reference_field(rows_of(row), None) is None


def test_an_instruction_and_its_input_are_joined_whichever_was_detected():
    rows = rows_of({"instruction": "Add.", "input": "1, 2"}, {"instruction": "Count."})
    for field in "instruction", "input":
        assert [question_of(row, field, DIALECT) for row in rows] == ["Add.\n\n1, 2", "Count."]


def test_a_template_gets_no_column_of_answers_and_its_metadata_is_not_the_problem():
    row = {"question": "Q?", "answer": "#### 42", "final_answer": "42", "subject": "sums"}
    template = "On {subject}: {question} End with {final_answer}."
    assert prompt(row, template=template) == "On sums: Q? End with {final_answer}."
    [row] = sample = rows_of(row)
    assert (
        plan_template(sample, RoleFinder(sample), DIALECT, None, None, template, "answer")
        .read(row)
        .problem
        == "Q?"
    )
