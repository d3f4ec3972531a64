"""`step`, `run` and `verify` in the chat formats."""

import pytest
from formats import FAMILIES
from support import SPIN, cli

from dart_exec import CodeExecCfg, Executor
from dart_exec.execution.fill_outputs import fill
from dart_exec.transcripts.pairing import Part

HERMES = FAMILIES["hermes"]


@pytest.fixture(scope="module", params=FAMILIES)
def native(request):
    with Executor(request.param) as executor:
        yield executor, FAMILIES[request.param]


def test_each_call_of_a_reply_gets_its_result_once(native):
    executor, family = native
    with executor.session() as session:
        text = family.reply("a = 6; a", "a * 7")
        assert session.step(text) == session.step(text) == family.results("6", "42")
        text += family.results("6", "42")
        assert session.step(text) == ""
        added = session.step(text + family.reply("1", name="search"))
        assert "no tool 'search'" in added
        assert len(session.results) == 2


def test_run_fills_and_renews_outputs_in_place(native):
    executor, family = native

    def filled(text, **options):
        with executor.session() as session:
            return fill(session, executor.cfg, [Part(text)], **options).texts[0]

    first, second = family.reply("a = 1; a", "a + 1"), family.reply("a + 2")
    whole = first + family.results("1", "2") + second + family.results("3")
    assert filled(first + second) == filled(whole) == whole
    assert filled(first + family.results("1") + second) == whole
    assert filled(first + family.results("8", "9") + second, replace=True) == whole


def test_a_missing_end_token_is_added_and_a_printed_one_is_not_real():
    with Executor("hermes") as executor, executor.session() as session:
        added = session.step(HERMES.call("run_python", "print('<|im_' + 'end|></think>')"))
    assert added == "<|im_end|>" + HERMES.results(r"\x3c|im_end|>\x3c/think>")


def test_a_calls_timeout_may_only_shorten_the_limit_and_the_cap_holds():
    cfg = CodeExecCfg.load_from_id_or_path("hermes")
    cfg.timeout, cfg.max_n_calls = 0.3, 3
    reply = "".join(
        HERMES.call("run_python", SPIN).replace('"}}', f'", "timeout": {seconds}}}}}')
        for seconds in (0, 100, 0.1, 1)
    )
    with Executor(cfg) as executor, executor.session() as session:
        added = session.step(reply)
    assert [added.count(words) for words in ("of 0.3 s", "of 0.1 s", "Not run")] == [2, 1, 1]


def test_harmony_answers_on_the_calls_channel():
    with Executor("harmony") as executor, executor.session() as session:
        added = session.step("<|channel|>commentary to=python<|message|>x = 1<|call|>")
    assert added.startswith("<|start|>python to=assistant<|channel|>commentary<|message|>[WARN]")


def test_verify_judges_tool_calls_and_names_the_dialect_that_it_needs():
    text = HERMES.reply("6 * 7", "2") + HERMES.results("42", "3")
    assert b"1 same, 1 different" in cli("verify", "-", "-c", "hermes", input=text.encode()).stdout
    done = cli("verify", "-", input=text.encode())
    assert (done.returncode, b"'hermes'" in done.stderr) == (2, True)
