"""Requests to an OpenAI-compatible server, which adapt to what that server refuses."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...errors import BackendError, InputError
from ...support.extras import require
from .base import is_overflow

# Fields that we can do without, or say in another way.
_FALLBACKS = {
    **dict.fromkeys(["stop", "stream_options", "top_p"]),
    "max_tokens": "max_completion_tokens",
}
_REFUSAL = re.compile(
    r"unsupported|not supported|unexpected|unrecognized|not permitted|cannot both", re.I
)
_NO_SUCH_MODEL = re.compile(
    r"model.{0,200}(not found|not exist|not a valid)|(unknown|invalid) model|pinned to", re.I
)


def make_client(base_url: str | None = None) -> Any:
    base_url = base_url or os.environ.get("OPENAI_BASE_URL") or None
    key = os.environ.get("OPENAI_API_KEY")
    if not key and not base_url:
        raise InputError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
    # The package insists on a key, though a local server wants none.
    return require("openai", "openai").OpenAI(base_url=base_url, api_key=key or "none")


def build_client_and_model() -> tuple[Any, str]:
    """An `openai.OpenAI` client from the `OPENAI_*` variables, and the model that `MODEL` names."""
    if not (model := os.environ.get("MODEL")):
        raise InputError("Set MODEL to the name of the model.")
    return make_client(), model


class Endpoint:
    """Calls one server, and remembers which optional fields it refuses."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._refused: set[str] = set()
        self._has_answered = False

    def call(self, create: Callable[..., Any], **fields: Any) -> Any:
        """Raises `BackendError` for a fault that every other request would meet too."""
        while True:
            sent = self._adapted(fields)
            try:
                reply = create(**sent)
            except Exception as error:
                if field := _refused_field(error, sent):
                    self._refused.add(field)
                    continue
                if fault := self._lasting_fault(error, sent.get("model")):
                    where = getattr(self.client, "base_url", "the server")
                    raise BackendError(f"Cannot use the model at {where}: {fault}") from error
                raise
            else:
                self._has_answered = True
                return reply

    def _adapted(self, fields: dict[str, Any]) -> dict[str, Any]:
        changed = self._refused.intersection(_dispensable(fields))
        names = {name: _FALLBACKS[name] if name in changed else name for name in fields}
        return {new: fields[old] for old, new in names.items() if new and fields[old] is not None}

    def _lasting_fault(self, error: Exception, model: str | None) -> str | None:
        status = getattr(error, "status_code", None)
        # Later on, a 403 is a gateway's filter that objects to one prompt.
        if status in (401, 404, 405) or (status == 403 and not self._has_answered):
            return str(error)
        if self._has_answered or is_overflow(error):
            return None
        # Not its subclass, the timeout: a server that is slow is at least there.
        if type(error).__name__ == "APIConnectionError" or _NO_SUCH_MODEL.search(str(error)):
            return str(error)
        if model and status == 400:  # To a wrong name, a server may answer with no more than that.
            with suppress(Exception):
                if model not in (served := [each.id for each in self.client.models.list()]):
                    return f"{error}. It serves {', '.join(served[:10])}, and not {model!r}."
        return None


def _dispensable(fields: dict[str, Any]) -> list[str]:
    """A `top_p` of 1 is sent only to override a default that the model may bring with it."""
    return [
        name for name in _FALLBACKS if name in fields and (name != "top_p" or fields[name] == 1)
    ]


def _refused_field(error: Exception, sent: dict[str, Any]) -> str | None:
    if getattr(error, "status_code", None) not in (400, 422) or not _REFUSAL.search(str(error)):
        return None
    named = (name for name in _dispensable(sent) if re.search(rf"\b{name}\b", str(error)))
    return next(named, None)
