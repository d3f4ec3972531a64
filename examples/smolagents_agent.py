"""smolagents' `CodeAgent` on our executor, tested with smolagents 1.26.0.

Give each agent, managed ones too, a `PythonExecutor` of its own. It holds one session, whose
variables last from run to run until the `with` block ends. All of them share one warm executor.
Its argument is a config, by default `agent`. smolagents does not save a custom executor with an
agent, so pass `executor=` again when you load one.

Tools and managed agents run in your process, with its network and keys, and outside the cell's time
limit. `additional_args` and the results of tools may be any picklable value whose class a cell can
import. A tool's arguments and a final answer must be plain data, which includes dates, DataFrames
and PIL images. For any other value the model gets a `TypeError`, and can try again.

A cell may import any installed package, since the sandbox is what confines it.
`additional_authorized_imports` changes only the prompt, so list there what the model should know.

The model sees its cell's errors and timeouts. If the executor fails, `run` raises `ExecutorError`.
"""

from smolagents import CodeAgent

from dart_exec.integrations.smolagents import PythonExecutor


def total_in_euros(model, table, rate, helper):
    """`table` is a DataFrame, `rate` is a tool, and `helper` is another agent."""
    with CodeAgent([rate], model, managed_agents=[helper], executor=PythonExecutor()) as agent:
        return agent.run("What is the total in euros?", additional_args={"table": table})
