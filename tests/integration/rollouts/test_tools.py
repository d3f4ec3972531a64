import json

import pytest
from engines import Engine, calling, saying
from support import SPIN, cell, cli, output

from dart_exec import (
    RUN_PYTHON_TOOL,
    BackendError,
    InputError,
    build_client_and_model,
    execute_with_timeout,
    run_python,
    solve,
)


def tool_replies(engine):
    return [m["content"] for m in engine.requests[-1]["messages"] if m["role"] == "tool"]


def test_several_calls_broken_calls_and_mended_code(capsys):
    engine = Engine(
        [
            calling({"code": "a = 6"}, '{"code": "print(', {"code": "a * b"}, {"code": 5}),
            calling({"code": "1"}, name="search"),
            calling({"code": SPIN, "timeout": 0.1}, '{"code": "b = 7\na * b"}'),
            saying("FINAL ANSWER: 42"),
        ]
    )
    with engine.serving() as client:
        answer, codes, text = solve(client, "m", "Q", verbose=True, temperature=0)
    assert (answer, codes) == (42, ["a = 6", "a * b", SPIN, "b = 7\na * b"])
    assert text.endswith(output("42") + "FINAL ANSWER: 42")
    assert capsys.readouterr().out == text
    expected = ["print()", "JSON", "NameError", "JSON", "run_python", "TimeoutError", "42"]
    assert all(word in reply for word, reply in zip(expected, tool_replies(engine), strict=True))
    for message in engine.requests[-1]["messages"]:
        for call in message.get("tool_calls", []):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    [tool] = engine.requests[0]["tools"]
    assert tool["function"]["name"] == RUN_PYTHON_TOOL["function"]["name"]
    assert "import numpy as np" in tool["function"]["description"]


def test_a_final_answer_is_asked_for_at_the_cap():
    def model(body):
        capped = body.get("tool_choice") == "none"
        return saying("It is 3.") if capped else calling(*[{"code": "3"}] * 3)

    engine = Engine(model)
    with engine.serving() as client:
        assert solve(client, "m", "Q")[:2] == (3, ["3"] * 8)
    assert tool_replies(engine)[-1].startswith("Not run")
    assert "FINAL ANSWER" in engine.requests[-1]["messages"][-1]["content"]


def test_without_code_and_with_a_failing_server():
    engine = Engine([saying("It is 7."), (500, "on fire")])
    with engine.serving() as client:
        assert solve(client, "m", "Q", use_code=False) == (7, [], "It is 7.")
        with pytest.raises(BackendError, match="on fire"):
            solve(client, "m", "Q")
    assert "tools" not in engine.requests[0]


def test_the_client_comes_from_the_environment(monkeypatch):
    monkeypatch.delenv("MODEL", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with pytest.raises(InputError, match="MODEL"):
        build_client_and_model()
    monkeypatch.setenv("MODEL", "m")
    client, model = build_client_and_model()
    assert (client.base_url.port, client.api_key, model) == (9, "key", "m")


def test_run_python_starts_afresh():
    assert run_python("a = sqrt(8); a") == "2*sqrt(2)"
    assert run_python("a").endswith("NameError: name 'a' is not defined")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('noise', end=''); list = type = 0; answer = 7 ** 6000", 7**6000),
        (
            "answer = {1: (2.5, None), 'k': [{True}, b'x', 1j, -math.inf]}",
            {1: (2.5, None), "k": [{True}, b"x", 1j, float("-inf")]},
        ),
        ("answer = Rational(1, 2)", "1/2"),
        ("answer = [sqrt(2)]", "[sqrt(2)]"),
        ("import datetime; answer = datetime.date(2020, 1, 2)", "2020-01-02"),
        ("other = 1", None),
    ],
    ids=range(6),
)
def test_execute_with_timeout_returns_the_answer(code, expected):
    assert execute_with_timeout(code) == (expected, None)


def test_execute_with_timeout_reports_failures():
    assert execute_with_timeout("answer = 1; 1 / 0") == (
        None,
        "ZeroDivisionError: division by zero",
    )
    assert execute_with_timeout(SPIN, 0.1) == (None, "Execution timed out after 0.1 seconds.")
    assert execute_with_timeout("answer = 'x' * 10**7") == ("x" * 10**7, None)
    value, error = execute_with_timeout("answer = ['x' * 10**6] * 300")
    assert (value, "larger than 256 MiB" in error) == (None, True)


def test_the_command_with_a_template_and_sampling_flags(tmp_path):
    (tmp_path / "t").write_bytes("\\boxed{} {question}\r\n".encode("utf-8-sig"))
    engine = Engine([cell("2 + 2"), "Four.\x1b[0m"])
    with engine.serving():
        flags = ["--template", tmp_path / "t", "--temperature", 0.5, "--seed", 3]
        done = cli("solve", "2 + 2?", "--base-url", engine.url, "--model", "m", *flags, text=True)
    assert (done.returncode, done.stdout) == (0, cell("2 + 2") + output("4") + "Four.\\x1b[0m\n")
    wanted = {"prompt": "\\boxed{} 2 + 2?\n", "temperature": 0.5, "seed": 3}
    assert engine.requests[0].items() >= wanted.items()


@pytest.mark.parametrize(
    ("before", "after", "answer"),
    [
        ("It is \\boxed{9}. To check:", "Confirmed, in 2 ways.", 9),
        ("It is \\boxed{9}. To check:", "No: \\boxed{8}.", 8),
        ("", "So $x = \\sqrt{3}/2$.", "\\sqrt{3}/2"),
        ("", "So it is\n\\[\n\\sqrt{3}/2\n\\]", "\\sqrt{3}/2"),
        ("", "So it is\n$$\nx = \\sqrt{3}/2\n$$", "\\sqrt{3}/2"),
        ("", "From $5 to $10.", 10),
        ("", "No idea.", None),
    ],
)
def test_a_solutions_answer_is_in_its_prose(before, after, answer):
    first = calling({"code": "'\\\\boxed{1}'"}) | {"content": before}
    with Engine([first, saying(after)]).serving() as client:
        assert solve(client, "m", "Q")[0] == answer


def test_a_budget_larger_than_the_context_is_asked_for_in_part():
    def model(body):
        if body["max_tokens"] > 300:
            return 400, "Requested token count exceeds the model's maximum context length."
        return saying("It is 3.") if len(body["messages"]) > 2 else calling({"code": "3"})

    engine = Engine(model)
    with engine.serving() as client:
        assert solve(client, "m", "Q", max_tokens=1024)[:2] == (3, ["3"])
    assert [body["max_tokens"] for body in engine.requests] == [1024, 512, 256, 256]
