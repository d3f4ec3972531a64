import pytest

from dart_exec import extract_answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"\boxed{1}. FINAL ANSWER: 2" + "\nChecked with 3.", 2),
        ("**Final Answer:** $1,234$.", 1234),
        ("FINAL ANSWER: 42 apples", 42),
        ("FINAL ANSWER:\n\\[\n\\boxed{x^{2}}\n\\]", "x^{2}"),
        ("FINAL ANSWER: (1, 2)", "(1, 2)"),
        ("FINAL ANSWER: The answer is 42.", 42),
        ("FINAL ANSWER: 5 million", "5 million"),
        ("FINAL ANSWER: no solution", "no solution"),
        ("**Final Answer:** The total cost comes to\n\\[\n\\boxed{5}\n\\]", 5),
        ("FINAL ANSWER: 2 pi", "2 pi"),
        ("### Final Answer:\n- Apples: 3\n\nTotal: \\boxed{12}", 12),
        ("Final Answer:\nTherefore,\n12", 12),
        ("To get the final answer:\n```python\n3 * 4\n```\nIt is 12.", 12),
        ("Final Answer: The final answer is $5$. I hope it is correct.", 5),
        ("Final Answer: The final answer is x. I hope it is correct.", "x"),
        ("FINAL ANSWER: That was all. The sum is 42.", 42),
        ("FINAL ANSWER: 42 (verified with Python)", 42),
        ("FINAL ANSWER: 2 (x + 1)", "2 (x + 1)"),
        ("FINAL ANSWER: 18 eggs in total", 18),
        ("FINAL ANSWER: She makes $18 a day.", 18),
        ("FINAL ANSWER: Any number less than 5", "Any number less than 5"),
        ("FINAL ANSWER: 7,\nas 2 checks show", 7),
        ("The balance is -$5.", -5),
        (r"\boxed{1} or \boxed{\frac{1}{\sqrt{2}}} in 3 steps", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\{1\}} \boxed{cut", r"\{1\}"),
        (r"\boxed{12{,}000}", 12000),
        ("It falls to -1,234.", -1234),
        ("From 3-5", 5),
        ("We get 1,2,3", 3),
        ("So 3/4 of it.", "3/4"),
        ("It is 18.0", 18),
        ("About 2.50", "2.50"),
        ("1/0", "1/0"),
        ("9" * 5000, "9" * 5000),
        ("No idea.", None),
        (None, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_extract_answer(text, answer):
    assert repr(extract_answer(text)) == repr(answer)
