"""A real `CodeAgent` on our executor, with scripted models."""

import dataclasses

import numpy
import pytest

from dart_exec import CodeExecCfg, Executor, ExecutorError
from dart_exec.integrations.smolagents import PythonExecutor

smolagents = pytest.importorskip("smolagents")
pandas = pytest.importorskip("pandas")
Image = pytest.importorskip("PIL.Image")

import smolagents_agent  # noqa: E402


def config(**settings):
    return dataclasses.replace(CodeExecCfg.load_from_id_or_path("agent"), **settings)


@pytest.fixture(scope="module", params=["fork", "jupyter"])
def executor(request):
    with Executor(config(kernel=request.param, max_n_workers=1)) as executor:
        yield executor


class Scripted(smolagents.Model):
    """Writes these cells, and keeps the last message that it was shown before each."""

    def __init__(self, *cells):
        super().__init__()
        self.cells, self.seen = list(cells), []

    def generate(self, messages, **options):
        shown = [m for m in messages if m.role == "tool-response"]
        self.seen.append("".join(part["text"] for m in shown[-1:] for part in m.content))
        return smolagents.ChatMessage("assistant", f"<code>\n{self.cells.pop(0)}\n</code>")


def agent_on(executor, *cells, tools=(), **options):
    ours = PythonExecutor(executor)
    return smolagents.CodeAgent([*tools], Scripted(*cells), executor=ours, **options)


def helper_on(executor, *cells):
    return agent_on(executor, *cells, name="helper", description="Helps.")


def rate(currency: str) -> float:
    """Euros for one unit of a currency.

    Args:
        currency: Its code.
    """
    return {"USD": 0.5}[currency]


rate = smolagents.tool(rate)  # As a decorator it warns, unless it is imported by its bare name.


def test_the_examples_agent_with_a_tool_and_a_managed_agent():
    model = Scripted(
        "print(helper(task='Which currency?')[-3:]); table.usd.sum()",
        "final_answer(table.usd.sum() * rate('USD'))",
    )
    table = pandas.DataFrame({"usd": [4, 6]})
    with helper_on("agent", "final_answer('USD')") as helper:
        answer = smolagents_agent.total_in_euros(model, table, rate, helper)
    assert (answer, type(answer)) == (5.0, numpy.float64)
    assert model.seen[1].endswith("Execution logs:\nUSD\nLast output from code snippet:\n10")


def test_a_managed_agent_needs_no_second_worker_and_shares_no_variable(executor):
    cells = "a = 1; final_answer(helper('Look.', additional_args={'b': 2}))"
    with helper_on(executor, "final_answer(['a' in dir(), b])") as helper:
        with agent_on(executor, cells, managed_agents=[helper]) as agent:
            assert agent.run("Q").endswith("[False, 2]")


def test_the_model_sees_its_mistakes_and_goes_on(executor):
    cells = [
        "print('before'); rate('GBP')",
        "final_answer(object())",
        "10 ** 5000",
        "final_answer(10 ** 5000)",
        "final_answer = rate = 0; [range(3)]",
        "try:\n    final_answer(rate.__doc__)\nexcept Exception:\n    pass\n1 / 0",
    ]
    with agent_on(executor, *cells, tools=[rate]) as agent:
        assert agent.run("Q") == "Euros for one unit of a currency."
    tool, answer, value, number, text, _ = agent.memory.steps[1:]
    assert tool.observations == "Execution logs:\nbefore"
    assert str(tool.error).endswith("KeyError: 'GBP'")
    assert "object is not plain data" in str(answer.error)
    assert "too long" in value.observations and "digits" in str(number.error)
    assert text.observations.endswith("[range(0, 3)]")


@pytest.mark.parametrize("mode", ["L", "LA", "I;16", "RGB", "RGBA", "CMYK", "I", "F", "P", "1"])
def test_an_image_goes_in_and_comes_out(mode):
    image = Image.linear_gradient("L").resize((3, 5)).convert(mode)
    with agent_on("agent", "final_answer(image)", "final_answer(answer={'all': [image]})") as agent:
        answer = agent.run("Q", additional_args={"image": smolagents.AgentImage(image)})
        assert answer.to_raw() == image
        assert agent.run("Again.") == {"all": [image]}


def test_a_name_that_a_step_assigns_to_is_the_tool_again_in_the_next():
    ours = PythonExecutor()
    ours.send_tools({"photo": lambda: Image.new("P", (4, 3)), "width": lambda image: image.width})
    assert ours("width = width(photo()); width").output == 4
    assert ours("width(photo())").output == 4
    ours.cleanup()


def test_variables_last_until_cleanup(executor):
    look = "final_answer('a' in dir())"
    with agent_on(executor, "a = 1; final_answer(a)", look, look) as agent:
        assert (agent.run("Q"), agent.run("Q")) == (1, True)
        agent.cleanup()
        assert agent.run("Q") is False


def test_the_inputs_outlive_a_reset():
    cells = [
        "import os; a = 1\nos.listdir() and os._exit(1)  # A replay dies here.",
        "open('file', 'x'); os._exit(1)",
        "a",
    ]
    with Executor(config(kernel="jupyter")) as executor:
        with agent_on(executor, *cells, "final_answer(['a' in dir(), b])") as agent:
            assert agent.run("Q", additional_args={"b": 2}) == [False, 2]
    assert "were lost. These inputs are restored: b." in agent.model.seen[3]


@pytest.mark.parametrize("is_managed", [False, True])
def test_a_fault_of_ours_ends_the_run(is_managed):
    executor = Executor("agent")
    failing = helper_on(executor, "1", "2", "final_answer('went on')")
    failing.step_callbacks.register(smolagents.ActionStep, lambda step: executor.close())
    manager = agent_on("agent", "helper('Go.')", "final_answer(1)", managed_agents=[failing])
    with manager, pytest.raises(ExecutorError, match="closed"):
        (manager if is_managed else failing).run("Q")
    assert len(failing.model.seen) == 2 and len(manager.model.seen) == is_managed
