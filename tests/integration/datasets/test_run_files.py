import os
import pty
import resource
import signal
import subprocess
import sys

import pytest
from support import cell, cli, eventually, output, rows_in, write_rows

pytestmark = pytest.mark.programs


def numbered(count, pause=0):
    return [{"id": n, "text": cell(f"import time; time.sleep({pause}); {n}")} for n in range(count)]


def filled(rows):
    return [row | {"text": row["text"] + output(row["id"])} for row in rows]


def test_columns_order_and_bad_rows_are_kept(tmp_path):
    rows = [{"question": "Q", "z": 1.5, **row} for row in numbered(3)]
    file = write_rows(
        tmp_path / "in.jsonl", [rows[0], {"text": None}, {"text": cell("1 / 0")}, *rows[1:]]
    )
    file.write_bytes(b"broken\n" + file.read_bytes())
    done = cli("run", "-", "--field", "text", input=file.read_bytes())
    broken, _, rest = done.stdout.partition(b"\n")
    first, null, _, *others = rows_in(rest)
    assert (broken, null, [first, *others]) == (b"broken", {"text": None}, filled(rows))
    assert list(first) == ["question", "z", "id", "text"]
    for words in (
        b"line 1: not JSON",
        b"line 3: 'text'",
        b"rows: 6 (2 bad)",
        b"3 ok, 1 error",
    ):
        assert words in done.stderr


def test_chats_share_a_session_and_answers_in_later_messages_count(tmp_path):
    def chat(answer, last):
        return [
            {"role": "user", "content": cell("never_run")},
            {"role": "assistant", "content": cell("a = 2; a")},
            {"role": "tool", "content": answer},
            {"role": "assistant", "content": [{"type": "text", "text": cell("a * 2") + last}]},
        ]

    file = write_rows(tmp_path / "in.jsonl", [{"messages": chat("old", ""), "note": "x"}])
    assert rows_in(cli("run", file).stdout)[0]["messages"] == chat("old", output("4"))
    assert rows_in(cli("run", file, "--replace").stdout)[0]["messages"] == chat("2", output("4"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--field. The candidates are: a, b."),
        (["--field", "aa"], "Did you mean 'a'"),
        (["--field", "a", "--shard", "2/2"], "from 0 to N - 1"),
        (["--field", "a", "-o", "in.jsonl", "--overwrite"], "is the input"),
        (["--field", "a", "-o", "old"], "exists already"),
        (["--field", "a", "-o", "old", "--resume"], "cannot be resumed"),
    ],
)
def test_refusals_harm_nothing(tmp_path, flags, words):
    before = write_rows(
        tmp_path / "in.jsonl", [{"a": cell("1"), "b": cell("2"), "c": ""}]
    ).read_text()
    (tmp_path / "old").write_text("precious")
    done = cli("run", "in.jsonl", *flags, cwd=tmp_path, text=True)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert [(tmp_path / name).read_text() for name in ("in.jsonl", "old")] == [before, "precious"]


def test_shards_cover_the_file_once(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", numbered(5))
    shards = [rows_in(cli("run", file, "--shard", f"{n}/2").stdout) for n in range(2)]
    assert shards == [filled(numbered(5))[n::2] for n in range(2)]


@pytest.mark.slow
def test_killed_again_and_again_it_resumes_with_no_row_lost_or_doubled(tmp_path):
    rows, out = numbered(40, pause=0.05), tmp_path / "out.jsonl"
    arguments = ["run", write_rows(tmp_path / "in.jsonl", rows), "-o", out, "-j", "1", "--resume"]
    for number, size in ((signal.SIGKILL, 300), (signal.SIGTERM, 900)):
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *arguments]) as process:
            assert eventually(lambda: out.exists() and out.stat().st_size > size)  # noqa: B023
            process.send_signal(number)
        with out.open("a") as file:
            file.write('{"id": "half a li')
    assert "timeout" in cli(*arguments, "--timeout", 9, text=True).stderr
    assert "from an earlier run" in cli(*arguments, text=True).stderr
    assert rows_in(out.read_text()) == filled(rows)
    write_rows(tmp_path / "in.jsonl", rows[::-1])
    assert "the input has changed" in cli(*arguments, text=True).stderr
    assert rows_in(out.read_text()) == filled(rows)


def test_a_run_resumes_whether_or_not_the_sandbox_is_required(tmp_path):
    arguments = "run", write_rows(tmp_path / "in", numbered(1)), "-o", tmp_path / "out", "--resume"
    envs = (os.environ | {"DART_EXEC_SANDBOX": mode} for mode in ("require", "auto", "off"))
    assert [cli(*arguments, env=env).returncode for env in envs] == [0, 0, 2]


def test_a_full_disk_is_an_error_that_can_be_resumed(tmp_path):
    rows = [row | {"padding": "x" * 2000} for row in numbered(20)]
    arguments = ["run", write_rows(tmp_path / "in.jsonl", rows), "-o", tmp_path / "out"]
    done = cli(
        *arguments,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # Python would keep a truncated .pyc.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)),
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1), done.stderr
    assert cli(*arguments, "--resume").returncode == 0
    assert rows_in((tmp_path / "out").read_text()) == filled(rows)


def test_a_terminal_shows_the_rate_and_the_time_left(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", numbered(20, pause=0.1))
    terminal, far_end = pty.openpty()
    command = [sys.executable, "-m", "dart_exec", "run", file, "-j", "2"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=far_end, env={"TERM": "xterm"}
    ) as process:
        shown = b""
        while b"rows: 20" not in shown:
            shown += os.read(terminal, 9999)
        assert len(rows_in(process.stdout.read())) == 20
    os.close(terminal)
    os.close(far_end)
    assert b"a second" in shown
    assert b"left" in shown


@pytest.mark.parametrize(
    ("between", "replies", "expected"),
    [
        ([], ["old", "old"], [cell("1") + cell("2"), "1", "2"]),
        ([], ["old"], [cell("1") + output("1") + cell("2"), "2"]),
        (
            ["Search."],
            ["hit"],
            [cell("1") + output("1") + cell("2") + output("2"), "Search.", "hit"],
        ),
    ],
)
def test_which_cell_a_tool_message_answers(tmp_path, between, replies, expected):
    roles = ["assistant"] + ["user"] * len(between) + ["tool"] * len(replies)
    texts = [cell("1") + cell("2"), *between, *replies]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    file = write_rows(tmp_path / "in.jsonl", [{"messages": messages}])
    [row] = rows_in(cli("run", file, "--replace").stdout)
    assert [message["content"] for message in row["messages"]] == expected


def test_a_reply_to_a_function_is_no_output_and_one_in_pieces_is_one(tmp_path):
    def chat(first, *pieces):
        return [
            {"role": "assistant", "content": cell("1") + first},
            {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look"}}]},
            {"role": "tool", "content": "Paris"},
            {"role": "assistant", "content": cell("print(1); 2")},
            {"role": "tool", "content": [{"type": "text", "text": text} for text in pieces]},
        ]

    file = write_rows(tmp_path / "in.jsonl", [{"m": chat("", "1", last)} for last in "23"])
    assert [row["m"] for row in rows_in(cli("run", file, "--replace").stdout)] == [
        chat(output("1"), "1", "2"),
        chat(output("1"), "1\n2", ""),
    ]


def test_an_input_on_standard_input_is_not_overwritten(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", numbered(1))
    with file.open() as stdin:
        assert b"is the input" in cli("run", "-", "-o", file, "--overwrite", stdin=stdin).stderr
    assert rows_in(file.read_text()) == numbered(1)


def test_a_column_that_holds_no_cells_is_named(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"question": "Q", "samples": [1]}])
    assert b"no cell in 'question'" in cli("run", file).stderr
    assert cli("run", file, "--field", "samples").returncode == 2


def test_a_resume_notices_a_lost_line_though_the_rows_have_no_other_column(tmp_path):
    rows = [{"text": row["text"]} for row in numbered(3)]
    arguments = "run", write_rows(tmp_path / "in.jsonl", rows), "-o", tmp_path / "out", "--resume"
    assert cli(*arguments).returncode == 0
    write_rows(tmp_path / "out", rows_in((tmp_path / "out").read_text())[1:])
    assert b"Cannot resume: line 1" in cli(*arguments).stderr
