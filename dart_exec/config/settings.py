"""The settings, checked whenever one is set."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from ..dialects.calls import TOOL_NAME
from ..dialects.dialect import Dialect
from ..dialects.fenced import FencedDialect
from ..dialects.harmony import HarmonyDialect
from ..dialects.native import NativeDialect
from ..dialects.wording import Wording
from ..errors import ConfigError
from ..result import CellResult
from ..stored import CONFIG, Pickled
from ..transcripts.blocks import Markers
from ..transcripts.reader import CellScanner
from .facts import Facts, Owner, setting
from .files import read_settings
from .validation import (
    AbsolutePath,
    Count,
    Int,
    Marker,
    ModuleName,
    Program,
    Remote,
    SandboxMode,
    Seconds,
    ToolName,
    validate,
)

QUICK_START_VARIABLE = "DART_EXEC_QUICK_START"
SANDBOX_VARIABLE = "DART_EXEC_SANDBOX"


class _FromEnvironment(str):
    """The default of `sandbox`. Unlike the same word given by the user, the environment wins."""

    def resolved(self) -> str:
        try:
            value = os.environ.get(SANDBOX_VARIABLE)
            return validated({"sandbox": value})["sandbox"] if value else str(self)
        except ConfigError as error:
            raise ConfigError(f"{SANDBOX_VARIABLE}: {error}") from None


@dataclass
class CodeExecCfg(Pickled):
    """How cells are marked, run and shown. `settings.md` describes every setting."""

    input_begin: Marker = setting("```python", "Opens a cell.")
    input_end: Marker = setting("```", "Closes a cell.")
    output_code_prefix: Marker = setting(
        "print(", "With `echo: wrap`, the call put around a cell's last expression.", Owner.CLIENT
    )
    output_begin: Marker = setting("```output", "Opens an output block.")
    output_end: Marker = setting("```", "Closes an output block.")
    timeout: Seconds = setting(5.0, "Seconds that a cell may take.", Owner.CLIENT)
    max_n_workers: Annotated[Int, Field(ge=0)] | None = setting(
        4,
        "Cells that run at once. `null` or 0: one per usable core.",
        Owner.MACHINE,
        changes_output=False,
    )
    max_n_calls: Int | None = setting(
        None, "Output blocks per transcript. `null` or not positive: no cap."
    )
    trunc_len: tuple[Int, Int] | None = setting(
        None, "Characters kept at an output's head and tail. `null` or neither positive: all."
    )
    elipsis: str = setting("...", "Stands where `trunc_len` cut.")
    _: KW_ONLY
    kernel: Literal["auto", "fork", "jupyter"] = setting(
        "auto", "`auto` is `fork` for Python on Linux, and `jupyter` otherwise.", Owner.CLIENT
    )
    kernelspec: str | None = setting(
        None,
        "An installed Jupyter kernel to run instead of our ipykernel, such as `bash`.",
        Owner.SERVER,
    )
    preamble: str = setting(
        "", "Code that runs silently before a session's first cell.", Owner.CLIENT
    )
    state: Literal["kept", "fresh"] = setting(
        "kept", "Whether a cell sees the variables of the cells before it.", Owner.CLIENT
    )
    echo: Literal["last", "wrap", "none"] = setting(
        "last",
        "The last expression: shown as in a notebook, wrapped in a call, or not shown.",
        Owner.CLIENT,
    )
    empty_output: str | None = setting(
        "", "The output of a cell that printed nothing. `null`: not even an empty line."
    )
    error_output: Literal["all", "traceback", "last_line"] = setting(
        "all", "What a failed cell shows: stdout and stderr, stderr, or the traceback's last line."
    )
    error_prefix: str = setting("", "Goes before the output of a failed cell.")
    timeout_output: str | None = setting(
        None, "The whole output after a timeout; `{timeout}` is filled in. `null`: our own words."
    )
    before_output_end: str = setting("\n", "Goes between an output and `output_end`.")
    after_output: str = setting("\n", "Goes after `output_end`.")
    max_output_bytes: Count = setting(
        1_000_000,
        "Bytes kept of each of a cell's two streams: half at the head, half at the tail.",
        Owner.LIMIT,
    )
    max_image_bytes: Annotated[Int, Field(ge=0, le=2**26)] = setting(
        0,
        "Bytes of PNG kept of the figures that a cell shows. 0: figures are not rendered.",
        Owner.CLIENT,
    )
    max_memory_mb: Count | None = setting(
        2048, "MiB of memory that a session's cells may add.", Owner.LIMIT
    )
    max_processes: Count | None = setting(
        32, "Processes in a session, its kernel included.", Owner.LIMIT
    )
    max_threads: Count | None = setting(
        256, "Threads in all of a session's processes.", Owner.LIMIT
    )
    max_file_mb: Count | None = setting(256, "MiB in any one file that a cell writes.", Owner.LIMIT)
    max_scratch_mb: Count | None = setting(1024, "MiB in a session's scratch folder.", Owner.LIMIT)
    max_sessions: Count | None = setting(
        1024, "Sessions that an executor has open at once.", changes_output=False
    )
    scratch_dir: AbsolutePath | None = setting(
        None,
        "Where scratch folders go. `null`: `$TMPDIR`.",
        Owner.MACHINE,
        changes_output=False,
        is_path=True,
    )
    sandbox: SandboxMode = setting(
        _FromEnvironment("require"),
        "If a protection is missing, `require` runs nothing and `auto` warns. `off`: use none."
        f" The environment variable `{SANDBOX_VARIABLE}` changes this default.",
        Owner.SERVER,
    )
    allow_network: bool = setting(False, "Let cells open IP connections.", Owner.SERVER)
    read_paths: tuple[AbsolutePath, ...] = setting(
        (), "More files and folders that cells may read.", Owner.SERVER, is_path=True
    )
    write_paths: tuple[AbsolutePath, ...] = setting(
        (), "More files and folders that cells may change.", Owner.SERVER, is_path=True
    )
    pass_env: tuple[str, ...] = setting(
        (), "Names of the caller's variables that cells may see.", Owner.SERVER
    )
    python: Program | None = setting(
        None,
        "The interpreter that runs cells, with its own packages. `null`: the caller's.",
        Owner.SERVER,
    )
    on_timeout: Literal["rollback", "interrupt"] = setting(
        "rollback",
        "Undo a cell that times out, or keep what it did, as Jupyter does.",
        Owner.CLIENT,
    )
    call_syntax: Literal["code", "json", "xml", "key-value", "harmony"] = setting(
        "code", "What a cell holds: plain code, or a tool call in one of the chat formats."
    )
    tool_name: ToolName = setting(TOOL_NAME, "The name by which a model calls the tool.")
    end_of_call: Marker = setting(
        "<|im_end|>", "In a chat format, the token with which the model ends a reply that calls."
    )
    before_outputs: str = setting("", "In a chat format, goes before the outputs of one reply.")
    between_outputs: str = setting("", "In a chat format, goes between the outputs of one reply.")
    after_output_begin: str = setting("\n", "Goes between `output_begin` and an output.")
    preload: tuple[ModuleName, ...] | None = setting(
        None,
        "Modules that the fork server imports. `null`: sympy, if `state` is `kept`.",
        Owner.CLIENT,
        changes_output=False,
    )
    max_host_calls: Count = setting(
        10_000, "Calls that one cell may make to host functions.", Owner.LIMIT
    )
    remote: Remote | None = setting(
        None,
        "Where cells run: a server's URL, a list of them, `ray`, or a Ray address.",
        is_secret=True,
        changes_output=False,
    )
    ray_nodes: Marker = setting(
        "all",
        "The Ray nodes that run cells: `all`, `no-gpu`, or those with the resource so named.",
        changes_output=False,
    )
    warnings: Literal["hide", "show"] = setting(
        "hide", "Whether a cell prints the Python warnings that it has not asked for.", Owner.CLIENT
    )
    packages: tuple[Marker, ...] | None = setting(
        None,
        "The only installed packages that cells may read, with IPython and what those require."
        " `null`: all.",
        Owner.CLIENT,
    )

    _stored_as = CONFIG

    def __new__(cls, *args: object, **settings: object) -> Self:
        if cls is CodeExecCfg:  # A subclass may take arguments of its own.
            validated(settings)  # Python's own error for a misspelt keyword would suggest nothing.
        return super().__new__(cls)

    def __setattr__(self, name: str, value: object) -> None:
        is_default = name in DEFAULTS and value is DEFAULTS[name]
        if not is_default and (type(self) is CodeExecCfg or name in DEFAULTS):
            value = validated({name: value})[name]
        elif isinstance(value, _FromEnvironment):
            value = value.resolved()
        other = {"input_begin": "output_begin", "output_begin": "input_begin"}.get(name)
        if other and value == vars(self).get(other):
            raise ConfigError(f"input_begin and output_begin must differ; both are {value!r}.")
        super().__setattr__(name, value)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(DEFAULTS)  # Other modules expect every setting in `vars`, in this order.
        super().__setstate__(state)

    @classmethod
    def load_from_id_or_path(cls, tool_config: str | os.PathLike[str] = "python") -> Self:
        """Load one of the shipped configs by its id, or a YAML or JSON file."""
        return cls(**read_settings(tool_config, validated, _PATHS))

    @property
    def markers(self) -> Markers:
        """The four markers, as a named tuple."""
        return Markers(self.input_begin, self.input_end, self.output_begin, self.output_end)

    def extract_cells(self, text: str) -> list[str]:
        """The closed, non-empty cells of `text`, stripped."""
        return dialect_of(self).read(text).cells

    def no_cells_todo(self, text: str) -> int:
        """0 if a cell is pending, 1 if there is nothing to run, 2 if outputs outnumber cells."""
        return dialect_of(self).read(text).todo

    def scanner(self) -> CellScanner:
        """A scanner for a stream of tokens, which tells when a cell has been closed."""
        return CellScanner(dialect_of(self).scanner())

    def render(self, result: CellResult) -> str:
        """The text that the model is to see: worded and truncated, without markers."""
        return dialect_of(self).render(result)

    def wrap_output(self, output: str) -> str:
        """`output` between the output markers, neither truncated nor escaped."""
        return dialect_of(self).wrap(output)


ConfigLike = CodeExecCfg | str | os.PathLike[str]

_DIALECTS: dict[str, type[Dialect]] = {"code": FencedDialect, "harmony": HarmonyDialect}
DEFAULTS = {each.name: each.default for each in fields(CodeExecCfg)}
FACTS: dict[str, Facts] = {each.name: each.metadata["facts"] for each in fields(CodeExecCfg)}
DIALECT_SETTINGS = [
    *Markers._fields,
    *(each.name for each in (*fields(Wording), *fields(Dialect)[2:])),
]
_PATHS = {name for name, facts in FACTS.items() if facts.is_path}


def settings_of(*owners: Owner) -> list[str]:
    """The names of the settings that belong to any of these owners."""
    return [name for name, facts in FACTS.items() if facts.owner in owners]


def validated(settings: Mapping[str, object]) -> dict[str, Any]:
    """Some settings, with their values as a config stores them. Raises `ConfigError`."""
    return validate(_model(), settings) if settings else {}


@cache
def _model() -> Any:
    """Building it takes a tenth of a program's first result, and the defaults need no check."""
    types: dict[str, Any] = {each.name: (each.type, None) for each in fields(CodeExecCfg)}
    return pydantic.create_model("Settings", __config__={"extra": "forbid"}, **types)


def as_config(cfg: ConfigLike) -> CodeExecCfg:
    """A private copy of `cfg`, loaded first if it is an id or a path."""
    if not isinstance(cfg, CodeExecCfg):
        return CodeExecCfg.load_from_id_or_path(cfg)
    twin = object.__new__(CodeExecCfg)
    # Every value is checked already, and immutable.
    vars(twin).update({name: getattr(cfg, name) for name in DEFAULTS})
    return twin


def dialect_of(cfg: CodeExecCfg) -> Dialect:
    """The config's dialect. It is not cached, because users may change a config's settings."""
    wording = Wording(**{each.name: getattr(cfg, each.name) for each in fields(Wording)})
    kind = _DIALECTS.get(cfg.call_syntax, NativeDialect)
    return kind(cfg.markers, wording, *(getattr(cfg, each.name) for each in fields(Dialect)[2:]))
