import asyncio

import pytest
from support import SPIN, cell, output

from dart_exec import CodeExecCfg, Executor, InputError


@pytest.mark.parametrize(
    ("text", "appended"),
    [
        ("```python\n2\n```", "\n```output\n2\n```\n"),
        (cell("2"), output("2")),
        (cell("2") + "```output", "\n2\n```\n"),
        (cell("2") + "```output\n", "2\n```\n"),
        (cell("2") + "```python\ncut_of", "\n" + output("2")),
        (cell("2") + "````text\nopen\n", "````\n" + output("2")),
        (cell("print(1); a = 5") + output("1") + cell("a"), output("5")),
        (cell("pass"), output("")),
        (cell("print('```')"), output(r"\x60``")),
        (cell("2") + output("3"), ""),
        ("No code.", ""),
    ],
)
def test_what_is_appended(default, text, appended):
    with default.session() as session:
        assert session.step(text) == appended
    assert default.cfg.no_cells_todo(text + appended) == 1
    assert default.cfg.extract_cells(text + appended) == default.cfg.extract_cells(text)


def test_each_cell_runs_once_and_a_changed_text_starts_afresh(session):
    session.run("count = 0")
    text = cell("count += 1; open('file', 'w'); count")
    assert session.step(text) == session.step(text) == output("1")
    text += output("1") + cell("count + 10")
    assert asyncio.run(session.astep(text)) == output("11")
    assert len(session.results) == 3
    assert session.step(cell("import os; 'count' in dir(), os.listdir()")) == output("(False, [])")


def test_the_cap_and_truncation_spare_the_notice():
    cfg = CodeExecCfg(max_n_calls=1, trunc_len=(3, 0), timeout=0.3)
    with Executor(cfg) as executor, executor.session() as session:
        text = cell(f"print('abcdef')\n{SPIN}")
        text += session.step(text)
        assert text.endswith(output(f"abc...\n{session.results[0].notice}"))
        assert session.step(text + cell("1")) == ""


def test_bad_arguments_are_refused_before_anything_runs(default):
    with default.session() as session:
        with pytest.raises(InputError, match="limit is 1,000,000"):
            session.step(cell("1") + cell("#" * 1_000_001))
        with pytest.raises(InputError, match="timeout"):
            session.run("1", timeout=0)
        with pytest.raises(TypeError, match="str"):
            session.run(["1"])
        assert session.results == []
