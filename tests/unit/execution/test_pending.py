import pytest

from dart_exec import CellResult, CodeExecCfg, Status
from dart_exec.execution.pending import Execute, PendingCalls
from dart_exec.transcripts.blocks import Call


def drain(pending):
    """What ran, and the answers. Each cell prints its own code."""
    ran, outputs = [], []
    while action := pending.next_action():
        if isinstance(action, Execute):
            ran.append(action.code)
            pending.receive(CellResult(Status.OK, action.code))
        else:
            outputs.append(action.output)
    return ran, outputs


@pytest.mark.parametrize(("state", "ran"), [("kept", ["a", "b"]), ("fresh", ["b"])])
def test_context_runs_only_if_a_later_call_can_use_it(state, ran):
    pending = PendingCalls(CodeExecCfg(state=state))
    pending.add_context(Call("a"))
    pending.add(Call("b"))
    pending.add_context(Call("c"))
    assert drain(pending) == (ran, ["b"])


def test_old_outputs_and_broken_calls_count_against_the_cap_and_renewals_do_not():
    pending = PendingCalls(CodeExecCfg(max_n_calls=3), n_answered=1)
    pending.add(Call("renewed"), is_counted=True)
    for call in (Call("", error="Broken."), Call("last"), Call("over")):
        pending.add(call)
    assert pending.is_at_cap
    assert drain(pending) == (
        ["renewed", "last"],
        ["renewed", "Broken.", "last", "Not run: the limit on calls is reached."],
    )


@pytest.mark.parametrize(("asked", "given"), [(2, 2), (0, None), (100, None), (float("nan"), None)])
def test_a_model_can_shorten_its_time_limit_but_not_lengthen_it(asked, given):
    pending = PendingCalls(CodeExecCfg(timeout=5))
    pending.add(Call("1", timeout=asked))
    assert pending.next_action() == Execute("1", given)
