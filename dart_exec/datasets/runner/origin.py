"""What made a run. Each record holds it, so that it survives sharding, copying and filtering."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from ...config import DIALECT_SETTINGS, CodeExecCfg, ConfigLike, as_config
from ...errors import InputError
from ...support.version import __version__
from ..io.fields import SOLVE_COLUMN, VERIFY_COLUMN
from ..io.row import Row

# Any other text in a request's body may be a key, as LiteLLM's `api_key` is.
_PUBLIC_TEXTS = ("reasoning_effort", "effort", "summary", "verbosity", "service_tier")


class Origin(BaseModel):
    """Our version, the dialect's settings and, from `solve`, the model and how it was sampled."""

    version: str
    dialect: dict[str, Any]
    model: str | None = None
    sampling: dict[str, Any] | None = None

    @classmethod
    def of(cls, cfg: CodeExecCfg, **more: Any) -> Self:
        dialect = {name: getattr(cfg, name) for name in DIALECT_SETTINGS}
        return cls(version=__version__, dialect=dialect, **more)


def without_secrets(value: Any, name: str = "") -> Any:
    """A part of a request's body, with None in place of each text that might be secret."""
    if isinstance(value, Mapping):
        return {key: without_secrets(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return None if isinstance(value, str) and name not in _PUBLIC_TEXTS else value


def config_for(sample: Sequence[Row], given: ConfigLike | None) -> CodeExecCfg:
    """The given config, or else the default one in the dialect that these rows were made in."""
    if given is not None:
        return as_config(given)
    dialects = [dialect for dialect in map(_dialect_of, sample) if dialect]
    if any(dialect != dialects[0] for dialect in dialects):
        raise InputError("The rows were made in different dialects. Name one with --config.")
    known = {name: value for each in dialects[:1] for name, value in each.items()}
    return CodeExecCfg(**{name: known[name] for name in DIALECT_SETTINGS if name in known})


def _dialect_of(row: Row) -> Any:
    for column in (SOLVE_COLUMN, VERIFY_COLUMN):
        match row.data.get(column):
            case {"run": {"dialect": dict(dialect)}}:
                return dialect
    return None
