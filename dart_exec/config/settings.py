"""The settings, checked whenever one is set."""

import os
import reprlib
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from ..errors import ConfigError, suggestion
from ..transcripts.reader import Reader
from ..transcripts.scanner import Markers
from .files import read_settings


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("it must not be blank")
    return value


def _absolute(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(_not_blank(os.fspath(value))))
    return value


_Int = Annotated[int, BeforeValidator(_not_bool)]
_Count = Annotated[_Int, Field(gt=0, le=2**40)]
_Seconds = Annotated[float, BeforeValidator(_not_bool), Field(gt=0, allow_inf_nan=False)]
_Marker = Annotated[str, Field(max_length=200), AfterValidator(_not_blank)]
_Path = Annotated[str, BeforeValidator(_absolute)]
# YAML reads a bare `off` as false.
_Sandbox = Annotated[
    Literal["auto", "require", "off"], BeforeValidator(lambda v: "off" if v is False else v)
]


def _setting(default: object, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass
class CodeExecCfg:
    """How cells are marked, run and shown. `docs/settings.md` describes every setting."""

    input_begin: _Marker = _setting("```python", "Opens a cell.")
    input_end: _Marker = _setting("```", "Closes a cell.")
    output_code_prefix: _Marker = _setting(
        "print(", "With `echo: wrap`, the call put around a cell's last expression."
    )
    output_begin: _Marker = _setting("```output", "Opens an output block.")
    output_end: _Marker = _setting("```", "Closes an output block.")
    timeout: _Seconds = _setting(5, "Seconds that a cell may take.")
    max_n_workers: Annotated[_Int, Field(ge=0)] | None = _setting(
        4, "Cells that run at once. `null` or 0: one per usable core."
    )
    max_n_calls: _Int | None = _setting(
        None, "Output blocks per transcript. `null` or not positive: no cap."
    )
    trunc_len: tuple[_Int, _Int] | None = _setting(
        None, "Characters kept at an output's head and tail. `null` or neither positive: all."
    )
    elipsis: str = _setting("...", "Stands where `trunc_len` cut.")
    _: KW_ONLY
    kernel: Literal["auto", "fork", "jupyter"] = _setting(
        "auto", "`auto` is `fork` for Python on Linux, and `jupyter` otherwise."
    )
    kernelspec: str | None = _setting(
        None, "An installed Jupyter kernel to run instead of our ipykernel, such as `bash`."
    )
    preamble: str = _setting("", "Code that runs silently before a session's first cell.")
    state: Literal["kept", "fresh"] = _setting(
        "kept", "Whether a cell sees the variables of the cells before it."
    )
    echo: Literal["last", "wrap", "none"] = _setting(
        "last", "The last expression: shown as in a notebook, wrapped in a call, or not shown."
    )
    empty_output: str | None = _setting(
        "", "The output of a cell that printed nothing. `null`: not even an empty line."
    )
    error_output: Literal["all", "traceback", "last_line"] = _setting(
        "all", "What a failed cell shows: stdout and stderr, stderr, or the traceback's last line."
    )
    error_prefix: str = _setting("", "Goes before the output of a failed cell.")
    timeout_output: str | None = _setting(
        None, "The whole output after a timeout; `{timeout}` is filled in. `null`: our own words."
    )
    before_output_end: str = _setting("\n", "Goes between an output and `output_end`.")
    after_output: str = _setting("\n", "Goes after `output_end`.")
    max_output_bytes: _Count = _setting(
        1_000_000, "Bytes kept of each of a cell's two streams: half at the head, half at the tail."
    )
    max_image_bytes: Annotated[_Int, Field(ge=0, le=2**26)] = _setting(
        0, "Bytes of PNG kept of the figures that a cell shows. 0: figures are not rendered."
    )
    max_memory_mb: _Count | None = _setting(2048, "MiB of memory that a session's cells may add.")
    max_processes: _Count | None = _setting(32, "Processes in a session, its kernel included.")
    max_threads: _Count | None = _setting(256, "Threads in all of a session's processes.")
    max_file_mb: _Count | None = _setting(256, "MiB in any one file that a cell writes.")
    max_scratch_mb: _Count | None = _setting(1024, "MiB in a session's scratch folder.")
    max_sessions: _Count | None = _setting(1024, "Sessions that an executor has open at once.")
    scratch_dir: _Path | None = _setting(None, "Where scratch folders go. `null`: `$TMPDIR`.")
    sandbox: _Sandbox = _setting(
        "auto", "If a protection is missing, `auto` warns and `require` refuses. `off`: use none."
    )
    allow_network: bool = _setting(False, "Let cells open IP connections.")
    read_paths: tuple[_Path, ...] = _setting((), "More files and folders that cells may read.")
    write_paths: tuple[_Path, ...] = _setting((), "More files and folders that cells may change.")
    pass_env: tuple[str, ...] = _setting((), "Names of the caller's variables that cells may see.")

    def __new__(cls, *args: object, **settings: object) -> Self:
        if cls is CodeExecCfg:  # A subclass may take arguments of its own.
            for name in settings:
                _adapter(name)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if type(self) is CodeExecCfg or name in _HINTS:
            value = checked(name, value)
        other = {"input_begin": "output_begin", "output_begin": "input_begin"}.get(name)
        if other and value == vars(self).get(other):
            raise ConfigError(f"input_begin and output_begin must differ; both are {value!r}.")
        super().__setattr__(name, value)

    @classmethod
    def load_from_id_or_path(cls, tool_config: str | os.PathLike[str] = "python") -> Self:
        """Load one of the shipped configs by its id, or a YAML or JSON file."""
        return cls(**read_settings(tool_config, checked))

    @property
    def markers(self) -> Markers:
        return Markers(self.input_begin, self.input_end, self.output_begin, self.output_end)

    def extract_cells(self, text: str) -> list[str]:
        """The closed, non-empty cells of `text`, stripped."""
        return Reader(self.markers).read(text).cells

    def no_cells_todo(self, text: str) -> int:
        """0 if a cell is pending, 1 if there is nothing to run, 2 if outputs outnumber cells."""
        return Reader(self.markers).read(text).todo

    def wrap_output(self, output: str) -> str:
        """`output` between the output markers, neither truncated nor escaped."""
        return f"{self.output_begin}\n{output}\n{self.output_end}"


ConfigLike = CodeExecCfg | str | os.PathLike[str]

_ALL_HINTS = get_type_hints(CodeExecCfg, include_extras=True)
_HINTS = {setting.name: _ALL_HINTS[setting.name] for setting in fields(CodeExecCfg)}


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    if name not in _HINTS:
        raise ConfigError(f"Unknown setting {name!r}.{suggestion(name, _HINTS)}")
    return TypeAdapter(_HINTS[name])


def checked(name: str, value: object) -> Any:
    """`value` as the setting `name` stores it."""
    try:
        return _adapter(name).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
    hint = _HINTS[name]
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    nearest = suggestion(value, get_args(hint)) if get_origin(hint) is Literal else ""
    if name == "trunc_len":
        reason = "a pair of whole numbers is needed, head and tail"
    shown = reprlib.repr(value)
    raise ConfigError(f"{name} cannot be {shown}: {reason[0].lower()}{reason[1:]}.{nearest}")


def as_config(cfg: ConfigLike) -> CodeExecCfg:
    """A private copy of `cfg`, loaded first if it is an id or a path."""
    if not isinstance(cfg, CodeExecCfg):
        return CodeExecCfg.load_from_id_or_path(cfg)
    twin = object.__new__(CodeExecCfg)
    # Every value is checked already, and immutable.
    vars(twin).update({name: getattr(cfg, name) for name in _HINTS})
    return twin


def call_cap(cfg: CodeExecCfg) -> float:
    return cfg.max_n_calls if cfg.max_n_calls and cfg.max_n_calls > 0 else float("inf")
