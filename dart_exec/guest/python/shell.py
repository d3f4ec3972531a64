"""IPython's shell, made to talk plain text. It supplies magics, `display` and the formatters."""

import base64
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def shell_config() -> Config:
    config = Config()
    config.HistoryManager.enabled = False
    config.DisplayFormatter.active_types = ["text/plain"]
    config.InteractiveShell.colors = "nocolor"
    return config


class PlainShell(InteractiveShell):
    """An IPython shell that needs no terminal, and hands its exceptions to `on_error`."""

    on_error: Callable[[BaseException], None]

    def init_displayhook(self) -> None:
        super().init_displayhook()
        # IPython's own hook would print `Out[0]:` in the cells that a magic such as %%capture runs.
        self.display_trap.set = self.display_trap.unset = lambda: None

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        # IPython's formatters and callbacks catch an exception and send it here.
        if error := (exc_tuple or sys.exc_info())[1]:
            self.on_error(error)

    def system(self, cmd: str) -> None:
        # The stock `!command` needs a terminal, which a confined cell cannot open.
        self.user_ns["_exit_code"] = subprocess.call(self.var_expand(cmd, depth=1), shell=True)

    def enable_gui(self, gui: Any = None) -> None:
        """`%matplotlib inline` asks for an event loop, and needs none."""


class Publisher(DisplayPublisher):
    """Where `display` and `plt.show` end up."""

    show: Callable[[str], None]
    images: list[str]
    room = 0

    def publish(self, data: Any, *args: Any, **kwargs: Any) -> None:
        if "text/plain" in data:
            self.show(data["text/plain"])
        if image := data.get("image/png"):
            png = base64.b64decode(image) if isinstance(image, str) else image
            if len(png) > self.room:
                self.show("(The figure is too large to be shown.)")
            else:
                self.room -= len(png)
                self.images.append(base64.b64encode(png).decode())

    def clear_output(self, wait: bool = False) -> None:
        """What has been printed stays printed."""
