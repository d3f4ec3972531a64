from typing import Annotated

import yaml
from typer import Argument

from ..config import CodeExecCfg
from ..config.files import shipped_configs


def configs(
    name: Annotated[str | None, Argument(help="The id or file to show in full.")] = None,
) -> None:
    """List the ids of the shipped configs, or show every setting of one config."""
    if name is not None:
        settings = vars(CodeExecCfg.load_from_id_or_path(name))
        print(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), end="")
        return
    for id_, path in shipped_configs().items():
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{id_:<20}{summary}")
