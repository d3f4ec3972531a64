"""NeMo-Skills' `/execute`: a cell in a named session, or a script."""

from typing import Annotated

from pydantic import BaseModel, Field

from ..result import CellResult, Recovery, Status, stderr_without_notice
from .intake import Answer, Seconds
from .live_sessions import LiveSessions
from .service import Refusal, Service, script_stderr

_LONGEST_NAME = 200


class Execute(BaseModel):
    """The body of a request to `/execute`."""

    generated_code: str
    timeout: Seconds = 10
    std_input: str | None = ""
    language: str = "ipython"
    max_output_characters: Annotated[int, Field(ge=0)] = 1000


def failure(message: str) -> Answer:
    """The client reads any JSON as a result, and may show it to the model."""
    stderr = f"Sandbox error, not caused by the code: {message}\n"
    return {"process_status": "error", "stdout": "", "stderr": stderr}


async def execute(
    service: Service, sessions: LiveSessions, name: str | None, request: Execute
) -> Answer:
    arguments = request.generated_code, service.timeout(request.timeout), request.std_input or ""
    if request.language == "python":
        async with service.worker(), service.script_session() as session:
            result = await service.measured(session.arun(*arguments))
        is_ok = result.exit_code == 0
        notice = "Execution timed out.\n" if result.status is Status.TIMEOUT else ""
        return _response(request, result, is_ok, script_stderr(result), notice, is_new=False)
    if request.language != "ipython":
        raise Refusal(400, f"This server runs ipython and python, not {request.language!r:.80}.")
    if not name or len(name) > _LONGEST_NAME:
        raise Refusal(400, f"ipython needs an X-Session-ID of 1 to {_LONGEST_NAME} characters.")
    async with sessions.use(name) as live, service.worker():
        result = await service.measured(live.session.arun(*arguments))
        # The client answers this by replaying its history, which would run cells twice otherwise.
        # After a timeout it ignores the news, and after a crash it would only crash again.
        is_lost = live.has_lost_state or result.recovery is Recovery.RESET
        is_new = is_lost and result.status in (Status.OK, Status.ERROR)
        live.has_lost_state = is_lost and not is_new
    notice = f"{result.notice}\n" if result.notice else ""
    return _response(
        request, result, result.status is Status.OK, stderr_without_notice(result), notice, is_new
    )


def _response(
    request: Execute, result: CellResult, is_ok: bool, stderr: str, notice: str, is_new: bool
) -> Answer:
    def cut(text: str) -> str:
        limit = request.max_output_characters
        return text if len(text) <= limit else text[:limit] + "<output cut>"

    failed = "timeout" if result.status is Status.TIMEOUT else "error"
    return {
        "process_status": "completed" if is_ok else failed,
        "stdout": cut(result.stdout),
        "stderr": cut(stderr) + notice,
        "new_session_created": is_new,
    }
