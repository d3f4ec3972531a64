import platform
import warnings

from typer import Exit

from ..execution.doctor import examine
from ..kernels import kernel_name
from ..kernels.sandbox.policy import SandboxWarning, Support
from .common import Config, load_config


def doctor(config: Config = "python") -> None:
    """Try each protection for real, and print what holds here. Exits with 1 if any does not."""
    cfg, support = load_config(config), Support.here()
    print(
        f"{platform.system()} {platform.release()}, Landlock ABI {support.landlock_abi},"
        f" seccomp {'yes' if support.has_seccomp else 'no'},"
        f" kernel {kernel_name(cfg)}, sandbox {cfg.sandbox}\n"
    )
    warnings.simplefilter("ignore", SandboxWarning)
    all_hold = True
    for protection, holds in examine(cfg):
        print(f"{'holds' if holds else 'MISSING':<9}{protection}", flush=True)
        all_hold &= holds
    raise Exit(0 if all_hold else 1)
