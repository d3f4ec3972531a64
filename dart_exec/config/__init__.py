"""The settings, their validation, and the files that hold them."""

from .facts import Owner
from .settings import (
    DEFAULTS,
    DIALECT_SETTINGS,
    FACTS,
    QUICK_START_VARIABLE,
    SANDBOX_VARIABLE,
    CodeExecCfg,
    ConfigLike,
    as_config,
    dialect_of,
    settings_of,
    validated,
)

__all__ = [
    "DEFAULTS",
    "DIALECT_SETTINGS",
    "FACTS",
    "QUICK_START_VARIABLE",
    "SANDBOX_VARIABLE",
    "CodeExecCfg",
    "ConfigLike",
    "Owner",
    "as_config",
    "dialect_of",
    "settings_of",
    "validated",
]
