"""Rows with the same problem and reference are samples of one problem."""

import itertools
import json
import random

import pytest
from support import rows_in, write_rows

import dart_exec
from dart_exec.datasets import votes

pytestmark = pytest.mark.programs


def row(question, reference, *answers, **more):
    responses = [rf"\boxed{{{answer}}}" if answer else "No idea." for answer in answers]
    return {"question": question, "answer": reference, "responses": responses, **more}


def graded(folder, name, rows, **options):
    """The summary of grading the rows into the file `name`."""
    return dart_exec.grade(write_rows(folder / "in.jsonl", rows), folder / name, **options)


def figures(summary):
    return str(summary).partition(";")[2]  # What comes before is the number of rows.


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_do_not_depend_on_how_samples_are_put_in_rows(tmp_path, seed):
    rng = random.Random(seed)
    # Among these are equivalent answers, and three of which only two pairs are equivalent.
    answers = ["1/2", "0.5", r"\frac{2}{4}", "1/3", "0.333", "0.3331", "2", "2.0", "3", None]
    problems = {
        (f"Q{n // 2}", ("1/2", "2", "0.3331")[n % 3]): rng.choices(answers, k=rng.randint(1, 7))
        for n in range(16)
    }
    grouped = [row(*key, *said, level=key[1]) for key, said in problems.items()]
    apart = [row(*key, each, level=key[1]) for key, said in problems.items() for each in said]
    halves = [
        row(*key, *half, level=key[1])
        for key, said in problems.items()
        for half in (said[1::2], said[::-1][(len(said) + 1) % 2 :: 2])
        if half
    ]
    graded(tmp_path, "other.jsonl", [row(*key, *rng.choices(answers, k=4)) for key in problems])
    found = []
    for number, rows in enumerate([grouped, apart, halves]):
        rng.shuffle(rows)
        run = tmp_path / f"{number}.jsonl"
        summary = graded(tmp_path, run.name, rows, by="level")
        compared = vars(dart_exec.compare(tmp_path / "other.jsonl", run)) | {"examples": None}
        exported = dart_exec.export(run, tmp_path / f"sft{number}.jsonl", max_per_problem=2)
        found.append((figures(summary), summary.majority, compared, exported.written))
        assert summary.problems == compared["problems"] == len(problems)
        assert compared["majority"][1] == summary.majority
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("answers", "score"),
    [
        (["3", "1/2"], 1 / 2),
        (["3", "4", "1/2", None, None], 1 / 3),
        (["3", "3", "1/2", "0.5", "7"], 1 / 2),
        (["3", "1/2", "0.5"], 1),
        (["1/2", r"\sqrt{8}", r"2\sqrt{2}"], 0),
        ([None, None], 0),
    ],
)
def test_equivalent_answers_vote_together_and_a_tie_counts_as_its_mean(tmp_path, answers, score):
    apart = graded(tmp_path, "a.jsonl", [row("Q", "1/2", each) for each in answers])
    together = graded(tmp_path, "b.jsonl", [row("Q", "1/2", *answers)])
    assert apart.majority == together.majority == pytest.approx(score)
    assert f"majority vote {score:.1%}" in str(apart)


def test_answers_that_are_equivalent_only_in_pairs_vote_alike_in_any_order(tmp_path):
    orders = itertools.permutations(["1/3", "0.333", "0.3331"])
    graded(tmp_path, "a.jsonl", [row(str(order), "0.333", *order, 7, 7) for order in orders])
    records = [each["dart_exec_solve"] for each in rows_in((tmp_path / "a.jsonl").read_text())]
    assert [record["majority_score"] for record in records] == [1] * 6


def test_integers_are_never_compared_with_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(votes, "are_equivalent", lambda *_: pytest.fail("It is quadratic."))
    assert graded(tmp_path, "a.jsonl", [row("Q", 1, n + 1) for n in range(50)]).majority == 1 / 50


def test_what_makes_two_rows_one_problem(tmp_path):
    same = [row("A  sum?", 42, 42), row("A sum?\n", 42.0, 1), row("A sum?", r"\boxed{42}", 1)]
    others = [row("A sum?", 43, 43), row("a sum?", 42, 42), row("", 42, 42), row("", 42, 42)]
    unreadable = [row("Why?", "n/a", 1)] * 2
    summary = graded(tmp_path, "a.jsonl", same + others + unreadable)
    assert (summary.problems, summary.ungraded) == (5, 1)
    assert summary.accuracy == pytest.approx((1 / 3 + 4) / 5)
    assert "pass@3 100.0% (on 1 of 5 problems)" in str(summary)


def test_a_gain_on_one_repeated_problem_is_not_significant(tmp_path):
    for name, n_solved in ("a.jsonl", 5), ("b.jsonl", 6):
        rows = [row(f"Q{n}", 1, 1 if n < n_solved else 2) for _ in range(16) for n in range(10)]
        graded(tmp_path, name, rows)
    found = dart_exec.compare(tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    assert (found.problems, found.won) == (10, 1) and found.interval[0] < 0 < found.interval[1]
    assert found.pass_at == dict.fromkeys([2, 4, 8, 16], (0.5, 0.6))
    lines = [line.split() for line in str(found).splitlines()]
    assert ["pass@16", "50.0%", "60.0%"] in lines
    assert ["majority", "vote", "50.0%", "60.0%"] in lines


def test_compare_gives_pass_at_k_on_the_same_problems_and_the_prompts_cost(tmp_path):
    graded(tmp_path, "a.jsonl", [row("P", 1, 1, 2), row("Q", 1, 2, 2)])
    graded(tmp_path, "b.jsonl", [row("P", 1, 2, 2, 2, 2), row("Q", 1, 1)])
    rows = rows_in((tmp_path / "b.jsonl").read_text())
    for each, tokens in zip(rows, (10, 30), strict=True):
        for sample in each["dart_exec_solve"]["rollouts"]:
            sample["prompt_tokens"] = tokens
    found = dart_exec.compare(tmp_path / "a.jsonl", write_rows(tmp_path / "b.jsonl", rows))
    assert (found.pass_at, found.prompt_tokens) == ({2: (1, 0)}, (None, 20))
    assert "(on 1 of 2 problems)" in str(found)


def test_only_an_earlier_releases_problem_matches_under_another_reference(tmp_path):
    graded(tmp_path, "a.jsonl", [row("P", 1, 1), row("Q", 1, 1), row("R", 1, 1), row("R", 2, 2)])
    graded(tmp_path, "b.jsonl", [row("P", 1, 1), row("Q", 3, 3), row("R", 3, 3)])
    assert dart_exec.compare(tmp_path / "a.jsonl", tmp_path / "b.jsonl").unmatched == (3, 2)
    rows = rows_in((tmp_path / "b.jsonl").read_text())
    for each in rows:
        del each["dart_exec_solve"]["run"]
    assert dart_exec.compare(
        tmp_path / "a.jsonl", write_rows(tmp_path / "b.jsonl", rows)
    ).unmatched == (2, 1)


def test_exports_limit_is_for_a_problem_with_its_reference(tmp_path):
    rows = [row("Q", n % 2 + 1, f"{n % 2 + 1}{' ' * n}") for n in range(6)]
    graded(tmp_path, "a.jsonl", rows)
    summary = dart_exec.export(tmp_path / "a.jsonl", tmp_path / "sft.jsonl", max_per_problem=2)
    assert (summary.written, summary.problems, summary.left_out) == (4, 2, {"over the cap": 2})
    assert len(set(map(json.dumps, rows_in((tmp_path / "sft.jsonl").read_text())))) == 4
