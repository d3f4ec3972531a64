"""One stateful Python session for an assistant, over MCP's stdio transport."""

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from ..errors import DartExecError
from ..execution.executor import Executor
from ..support.version import __version__


def serve(executor: Executor) -> None:
    list(executor.map([["pass"]]))  # So that a config that cannot work fails now.
    server = MCPServer("dart-exec", version=__version__, log_level="WARNING")
    cfg, session = executor.cfg, executor.session(keep_results=False)
    loaded = f" This has been run already:\n{cfg.preamble}" if cfg.preamble else ""

    @server.tool(
        description=(
            "Run Python code as a notebook cell. Variables are kept between calls. Returns what it"
            " prints, its last expression and the matplotlib figures that it shows."
            f" It may take {cfg.timeout:g} seconds.{loaded}"
        ),
        structured_output=False,
    )
    async def run_python(code: str) -> list[str | Image]:
        try:
            result = await session.arun(code)
        except DartExecError as error:  # MCP hides the words of any other kind.
            raise ToolError(str(error)) from error
        return [cfg.render(result), *(Image(data=png, format="png") for png in result.images)]

    @server.tool(description="Forget all variables and files, and start afresh.")
    async def reset() -> str:
        nonlocal session
        old, session = session, executor.session(keep_results=False)
        await old.aclose()
        return "The session is reset."

    server.run("stdio")
