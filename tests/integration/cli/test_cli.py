import pytest
import yaml
from support import SPIN, cell, cli, output

from dart_exec import CodeExecCfg
from dart_exec.execution.fill_outputs import fill
from dart_exec.transcripts.pairing import Part

pytestmark = pytest.mark.programs


@pytest.mark.parametrize(
    ("text", "replace", "expected"),
    [
        ("No code", False, "No code"),
        ("```python\n1\n```", False, cell("1") + output("1")),
        (
            cell("1") + cell("2") + "End",
            False,
            cell("1") + output("1") + cell("2") + output("2") + "End",
        ),
        (cell("1") + "```output", False, cell("1") + output("1")),
        (
            cell("a = 2") + output("old") + cell("a"),
            False,
            cell("a = 2") + output("old") + cell("a") + output("2"),
        ),
        (cell("1") + "\n" + output("old") + "End", True, cell("1") + "\n" + output("1") + "End"),
        (cell("1") + "```output\nold\n```", True, cell("1") + "```output\n1\n```"),
    ],
)
def test_filling(default, text, replace, expected):
    with default.session() as session:
        assert fill(session, default.cfg, [Part(text)], replace).texts == [expected]


def test_a_transcript_in_another_encoding_is_refused_and_kept(tmp_path):
    file, data = tmp_path / "t.md", ("Hi\n" + cell("'é'")).encode("latin-1")
    file.write_bytes(data)
    done = cli("run", file, "-o", file, "--overwrite", text=True)
    assert (done.returncode, file.read_bytes()) == (2, data)
    assert "line 3: the byte 0xe9 is not valid utf-8" in done.stderr


def test_half_of_a_surrogate_pair_in_a_cell_is_the_cells_error(default):
    with default.session() as session:
        [result] = fill(session, default.cfg, [Part(cell("'\udce9'"))]).results
    assert result.status == "error"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32-be"])
def test_every_other_byte_is_unchanged(encoding, tmp_path):
    def saved(text):
        bom = "\ufeff" if encoding.endswith("-be") else ""
        return (bom + text.replace("\n", "\r\n")).encode(encoding)

    file = tmp_path / "t.md"
    file.write_bytes(saved(cell("6 * 7") + "café  "))
    assert cli("run", file, "-o", file).returncode == 2
    assert cli("run", file, "-o", file, "--overwrite").returncode == 0
    assert file.read_bytes() == saved(cell("6 * 7") + output("42") + "café  ")


def test_standard_input_and_flags():
    text = cell("print('abcdef')") + cell(SPIN) + cell("3")
    flags = ["--timeout", 0.2, "--max-n-calls", 2, "--trunc-len", 1, 2, "--max-n-workers", 1]
    done = cli("run", "-", *flags, input=text, text=True)
    assert output("a...ef") in done.stdout
    assert "0.2 s" in done.stdout
    assert done.stdout.endswith(cell("3"))
    assert "max_n_calls is 2" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "missing.md"], "missing.md"),
        (["run", "-", "--config", "pyton"], "Did you mean 'python'"),
        (["run", "-", "--timeout", "-1"], "timeout cannot be"),
    ],
)
def test_a_wrong_call_gets_one_clear_line(arguments, words):
    done = cli(*arguments, input="", text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_configs_lists_and_shows():
    assert b"python " in cli("configs").stdout
    assert CodeExecCfg(**yaml.safe_load(cli("configs", "python").stdout)) == CodeExecCfg()


def test_an_ascii_locale_and_a_file_with_no_cell(tmp_path):
    (tmp_path / "c.yaml").write_text("elipsis: …", "utf-8")
    done = cli("configs", tmp_path / "c.yaml", env={"PYTHONIOENCODING": "ascii"})
    assert rb"elipsis: \u2026" in done.stdout
    done = cli("run", "-", input=b"```python\r1\r```\r")
    assert (done.stdout, b"No cell" in done.stderr) == (b"```python\r1\r```\r", True)
