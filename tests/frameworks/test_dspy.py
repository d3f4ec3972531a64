"""DSPy's own modules on our interpreter, with scripted models."""

import asyncio
import dataclasses

import pytest

from dart_exec import CodeExecCfg, ConfigError, Executor, ExecutorError
from dart_exec.integrations.dspy import Interpreter, interpreter_factory

dspy = pytest.importorskip("dspy")
pandas = pytest.importorskip("pandas")

import dspy_rlm  # noqa: E402


def config(**settings):
    return dataclasses.replace(CodeExecCfg.load_from_id_or_path("agent"), **settings)


@pytest.fixture(scope="module", params=["fork", "jupyter"])
def executor(request):
    with Executor(config(kernel=request.param, max_n_workers=1)) as executor:
        yield executor


def scripted(*replies):
    """A context whose model gives these replies. A string is a cell."""
    steps = [{"plan": "Go on.", "code": r} if isinstance(r, str) else r for r in replies]
    return dspy.context(lm=dspy.utils.DummyLM(steps))


def outputs(prediction):
    return [step["output"] for step in prediction.trajectory]


def rate(currency: str) -> float:
    """Euros for one unit of a currency."""
    return {"USD": 0.5}[currency]


def test_the_examples_rlm_takes_a_data_frame():
    table = pandas.DataFrame({"usd": [4, 6]})
    with scripted("total = table.usd.sum()", "SUBMIT(total * rate('USD'))"):
        assert dspy_rlm.total_in_euros(table, rate) == 5.0


def test_the_examples_config():
    rlm = dspy_rlm.rlm_with_a_config()
    assert Interpreter.execution_instructions in rlm.generate_action.signature.instructions
    with scripted("import sys; SUBMIT(str('pandas' in sys.modules))"):
        assert rlm(question="Q").answer == "True"


def test_an_rlm_sees_its_mistakes_and_goes_on(executor):
    factory = interpreter_factory(executor)
    rlm = dspy.RLM("question -> n: int, all: list[int]", tools=[rate], interpreter_factory=factory)
    with scripted(
        "import numpy as np; a = np.arange(3); a",
        "print('before'); rate('GBP')",
        "if",
        "10 ** 5000",
        "print(llm_query(question))",
        {"answer": "from the model"},
        "SUBMIT(1)",
        "try:\n    SUBMIT(a.sum(), all=a)\nexcept Exception:\n    pass\n1 / 0",
    ):
        prediction = rlm(question="Q")
    array, tool, syntax, long, query, fields, _ = outputs(prediction)
    assert array == "array([0, 1, 2])"
    assert tool.startswith("[Error] before") and tool.endswith("KeyError: 'GBP'")
    assert "SyntaxError" in syntax and "too long" in long and "from the model" in query
    assert "SUBMIT(n, all): missing a required argument: 'all'" in fields
    assert (prediction.n, prediction.all) == (3, [0, 1, 2])


def test_flex(executor):
    flex = dspy.Flex(
        "c -> euros: float", tools=[rate], interpreter_factory=interpreter_factory(executor)
    )
    source = """
class Convert(dspy.Module):
    def __init__(self):
        super().__init__()
        self.count = dspy.Predict("c -> n: int")

    def forward(self, c):
        print("This must not hide the value.")
        return dspy.Prediction(euros=self.count(c=c).n * rate(currency=c))
"""
    flex.load_state(flex.dump_state() | {"module_src": source})
    with scripted({"n": "8"}):
        assert flex(c="USD").euros == 4.0


def test_tools_are_read_at_each_cell_and_may_open_interpreters(executor):
    @dataclasses.dataclass
    class Row:
        n: int

    async def fetch(n):
        await asyncio.sleep(0)
        return [Row(n)]

    def nested(code):
        with Interpreter(executor) as inner:
            return inner.execute(code)

    with Interpreter(executor, tools={"fetch": fetch}) as interpreter:
        assert interpreter.execute("fetch(row['n'])", {"row": Row(2)}) == [{"n": 2}]
        interpreter.tools.clear()
        interpreter.tools["nested"] = nested
        assert (
            interpreter.execute("""['fetch' in dir(), nested("'row' in dir()")]""") == [False] * 2
        )
        assert interpreter.execute("SUBMIT = nested = range(2); nested") == "range(0, 2)"
        assert interpreter.execute("nested('import sympy; sympy.S.Half')") == "1/2"
        assert interpreter.execute("SUBMIT(1)") == dspy.FinalOutput({"output": 1})
        assert interpreter.execute("pass") is None
        with pytest.raises(SyntaxError):
            interpreter.execute("if")


def test_a_timeout_is_the_models_to_mend():
    with Executor(config(timeout=0.5)) as executor, Interpreter(executor) as interpreter:
        interpreter.execute("a = 1")
        with pytest.raises(dspy.CodeExecutionError, match="time limit"):
            interpreter.execute("a = 2\nwhile True: pass")
        assert interpreter.execute("a") == 1


def is_fatal(caught):
    return caught.type is dspy.CodeInterpreterError


def test_a_fault_of_ours_ends_the_forward_pass():
    with Executor("agent") as executor:

        def stop() -> None:
            """Closes the executor."""
            executor.close()

        rlm = dspy.RLM("q -> a", tools=[stop], interpreter_factory=interpreter_factory(executor))
        with scripted("stop()", "SUBMIT('went on')"), pytest.raises(Exception) as caught:
            rlm(q="Q")
    assert is_fatal(caught) and isinstance(caught.value.__cause__, ExecutorError)


def test_so_does_a_fault_inside_a_tool():
    (closed := Executor("agent")).close()
    with Interpreter(tools={"nested": lambda: Interpreter(closed)}) as interpreter:
        with pytest.raises(Exception, match="closed") as caught:
            interpreter.execute("nested()")
    assert is_fatal(caught)


def test_lost_variables_end_the_interpreter():
    with Executor(config(kernel="jupyter")) as executor, Interpreter(executor) as interpreter:
        interpreter.execute("import os\nos.listdir() and os._exit(1)  # A replay dies here.")
        with pytest.raises(dspy.CodeExecutionError, match="crashed"):
            interpreter.execute("open('file', 'x'); os._exit(1)")
        with pytest.raises(Exception, match="variables were lost") as caught:
            interpreter.execute("1")
        assert is_fatal(caught)


def test_what_the_caller_gets_wrong():
    with pytest.raises(ConfigError, match="state: kept"):
        interpreter_factory("tora")
    with Interpreter() as interpreter:
        with pytest.raises(Exception, match="variable f cannot enter") as caught:
            interpreter.execute("1", {"f": lambda: 1})
        assert is_fatal(caught)
    with pytest.raises(dspy.CodeInterpreterError, match="closed"):
        interpreter.start()
