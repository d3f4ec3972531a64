"""Finds an installed Jupyter kernel by name."""

import os
import shutil
import sys
from pathlib import Path
from string import Template

from ...errors import ConfigError, suggestion
from ..base import Kernelspec
from ..sandbox.environment import installation


def find_kernelspec(name: str) -> Kernelspec:
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    manager = KernelSpecManager()
    try:
        spec = manager.get_kernel_spec(name)
    except NoSuchKernel:
        names = sorted(manager.find_kernel_specs())
        raise ConfigError(
            f"No Jupyter kernel is called {name!r}.{suggestion(name, names)}"
            f" Installed: {', '.join(names)}."
        ) from None
    program, *arguments = (word.replace("{resource_dir}", spec.resource_dir) for word in spec.argv)
    # Jupyter reads these names as the Python that it runs on.
    if program in ("python", "python3", f"python3.{sys.version_info.minor}"):
        program = sys.executable
    if not (found := shutil.which(program)):
        raise ConfigError(f"The Jupyter kernel {name!r} needs {program!r}, which is not installed.")
    prefixes = {Path(found).absolute().parent.parent, Path(found).resolve().parent.parent}
    return Kernelspec(
        argv=[found, *arguments],
        env={key: Template(value).safe_substitute(os.environ) for key, value in spec.env.items()},
        paths=[spec.resource_dir, *(path for prefix in prefixes for path in installation(prefix))],
        interrupts_by_message=spec.interrupt_mode == "message",
    )
