"""The settings, their validation, and the files that hold them."""

from .settings import CodeExecCfg, ConfigLike, as_config, dialect_of, validated

__all__ = ["CodeExecCfg", "ConfigLike", "as_config", "dialect_of", "validated"]
