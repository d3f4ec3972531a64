"""Decides whose config holds for each setting of a remote session: the client's or the server's."""

import math
from dataclasses import replace
from typing import Any

from ..config import CodeExecCfg, Owner, settings_of
from ..errors import ConfigError
from ..guest.python.warmup import JUDGING, MATHS_LIBRARIES
from ..kernels.sandbox.policy import Support


def settle(own: CodeExecCfg, max_timeout: float, settings: dict[str, Any]) -> CodeExecCfg:
    """The config of a client's sessions on a server. Raises `ConfigError` for what is refused."""
    asked = CodeExecCfg(**settings)
    check_timeout(asked.timeout, max_timeout)
    for name in settings_of(Owner.LIMIT):
        check_limit(name, getattr(asked, name), getattr(own, name))
    # `require` and `auto` say what the client accepts, which `check_sandbox` sees to.
    for name in settings.keys() & set(settings_of(Owner.SERVER)):
        if getattr(asked, name) != getattr(own, name) and (
            name != "sandbox" or asked.sandbox == "off"
        ):
            raise ConfigError(
                f"{name} is the server's to decide, and its config has another value."
                " Remove the setting, or start the server with it."
            )
    # Importing a module runs its code in the fork server, which is not confined.
    for module in set(asked.preload or ()) - {*MATHS_LIBRARIES, JUDGING, *(own.preload or ())}:
        raise ConfigError(f"preload names {module!r}, and the server's preload does not.")
    granted = {name: getattr(asked, name) for name in settings_of(Owner.CLIENT, Owner.LIMIT)}
    return replace(own, **granted)


def check_sandbox(asked: object, cfg: CodeExecCfg) -> str:
    """What cells under `cfg` are not protected from here, unless the client requires it all."""
    missing = "; ".join(Support.here().missing)
    if cfg.sandbox == "off":
        missing = "files, the network and other processes (its config has `sandbox: off`)"
    if missing and asked == "require":
        raise ConfigError(
            f"The client has `sandbox: require`, and this machine does not protect: {missing}."
            " To accept that, give the client `sandbox: auto`, or DART_EXEC_SANDBOX=auto."
        )
    return missing


def check_timeout(timeout: float, max_timeout: float) -> None:
    if not 0 < timeout <= max_timeout:
        raise ConfigError(
            f"A timeout of {timeout:g} s is more than the server allows ({max_timeout:g} s)."
            " Start it with a higher --max-timeout."
        )


def check_limit(name: str, asked: int | None, most: int | None) -> None:
    if not 0 < (math.inf if asked is None else asked) <= (most or math.inf):
        raise ConfigError(
            f"{name} is {asked}, and the server allows at most {most}."
            " Lower it, or raise it in the server's config."
        )
