"""The settings, their validation, and the files that hold them."""

from .settings import CodeExecCfg, ConfigLike, as_config, call_cap, checked

__all__ = ["CodeExecCfg", "ConfigLike", "as_config", "call_cap", "checked"]
