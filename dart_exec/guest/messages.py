"""What the supervisor and its guests say to each other: orders go down, and reports come up.

They are plain dicts that travel as JSON, so their types cost a kernel nothing. Only `data` travels
as raw bytes. A guest trusts its orders. The supervisor trusts no report from a process in which a
cell has run.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

MAX_TRACEBACK_CHARS = 100_000
MAX_TEXT_CHARS = 100_000
"""Of the text that stands in for a value."""
MAX_IMAGES = 1000


class NotebookSettings(TypedDict):
    """The settings of the same names."""

    echo: Literal["last", "wrap", "none"]
    output_code_prefix: str
    max_image_bytes: int
    warnings: Literal["hide", "show"]


class Mounts(TypedDict):
    """The paths in a kernel's root. Its own folders will be in those of `scratch`."""

    read: Sequence[str]
    write: Sequence[str]
    scratch: Sequence[str]
    closed: Sequence[str]
    reopened: Sequence[str]


class ServerSettings(TypedDict):
    """The first message to a newly executed fork server. The filters are seccomp's, in hex."""

    notebook: NotebookSettings
    kernel: Literal["fork", "jupyter"]
    prefix: str
    max_file_mb: int | None
    is_confined: bool
    filter: str
    kernel_filter: str
    listener_call: int | None
    """The number of the call `seccomp`, if `filter` asks the supervisor about some calls."""
    has_namespaces: bool
    mounts: Mounts | None


class KernelOrder(TypedDict):
    """Fork a kernel, and confine it. It may raise its memory limit by `spare_bytes`."""

    kind: Literal["kernel"]
    scratch: str
    runtime_dir: str
    seed: int
    max_memory_mb: int | None
    spare_bytes: int
    folders: NotRequired[list[str]]
    linked: NotRequired[list[str]]
    """The files outside its folders that only this kernel may read."""


class ServerOrder(TypedDict):
    """Fork another fork server, which imports these modules as well."""

    kind: Literal["server"]
    modules: list[str]


class ExitCodeOrder(TypedDict):
    """Say how one of your kernels ended."""

    kind: Literal["exit_code"]
    pid: int


class SplitOrder(TypedDict):
    """Give your child, a member of `group`, a group of its own. An init also gets a file to tag."""

    kind: Literal["split"]
    pid: int
    group: int


class HideOrder(TypedDict):
    """To an init: make these paths of its root unreadable."""

    kind: Literal["hide"]
    paths: list[str]


class ExecOrder(TypedDict):
    """Execute a Jupyter kernel's program. `{channel}` in `argv` becomes the channel's number."""

    kind: Literal["exec"]
    argv: list[str]
    env: dict[str, str]
    unset: list[str]


FunctionOffer = dict[str, str]
"""The `name`, `signature` and `doc` of one of the caller's functions, which cells may call.

Its `mode`, if it has one, is described at `execution.host_functions.with_mode`.
"""


class CellOrder(TypedDict):
    """Run a cell. To `evaluate` one is to report its last expression, instead of showing it.

    With `asks_for_shell`, the kernel reports `needs_shell` instead of importing IPython.
    """

    kind: Literal["cell", "evaluate"]
    functions: NotRequired[Sequence[FunctionOffer]]
    code: str
    stdin: str
    asks_for_shell: NotRequired[bool]


class PreambleOrder(TypedDict):
    """Run code that is not numbered as a cell, and whose last expression is not shown."""

    kind: Literal["preamble"]
    code: str
    functions: NotRequired[Sequence[FunctionOffer]]


class SetOrder(TypedDict):
    """Bind variables. `data` is the pickle of a dict of them."""

    kind: Literal["set"]
    data: bytes


class ReturnOrder(TypedDict):
    """How a host function's call ends. `data` is the pickle of its value, or of its error."""

    kind: Literal["return"]
    how: Literal["value", "error", "finish", "interrupt"]
    data: NotRequired[bytes]


class SeedOrder(TypedDict):
    """Seed the random generators."""

    kind: Literal["seed"]
    seed: int


class ShellOrder(TypedDict):
    """Import IPython, and start its shell."""

    kind: Literal["shell"]


class ScriptOrder(TypedDict):
    """Run the saved file as `python file.py` would. The kernel is of no use afterwards."""

    kind: Literal["script"]
    path: str
    stdin: str


class Inventory(TypedDict):
    """What a process holds. Each descriptor comes with its path and its fdinfo."""

    descriptors: list[tuple[int, str, str]]
    mappings: list[str]
    threads: list[str]
    """The names of its threads, if it has several."""


class SnapshotOrder(TypedDict):
    """Leave a snapshot. `n_others` counts the other processes of the session."""

    kind: Literal["snapshot"]
    inventory: Inventory
    n_others: int


class ResumeOrder(TypedDict):
    """To a snapshot: fork a kernel that goes on in this folder, which has `scratch` in it."""

    kind: Literal["resume"]
    folder: str
    scratch: str
    is_branch: bool


ForkServerOrder = KernelOrder | ServerOrder | ExitCodeOrder | SplitOrder
InitOrder = ExitCodeOrder | SplitOrder | HideOrder
NotebookOrder = CellOrder | PreambleOrder | SetOrder | SeedOrder | ShellOrder
StepOrder = NotebookOrder | ScriptOrder
Order = (
    ForkServerOrder | InitOrder | StepOrder | SnapshotOrder | ResumeOrder | ExecOrder | ReturnOrder
)


class EndReport(TypedDict, total=False):
    """A step has ended. `kernels.outcome.Ending` describes the fields."""

    kind: Literal["ended"]
    status: Literal["ok", "error", "memory", "needs_shell"]
    exception: str
    error: str
    traceback: str
    exit_code: int
    images: list[str]
    spawned: bool
    data: bytes
    text: str
    no_value: str


class CallReport(TypedDict):
    """A cell calls a host function, and waits. `data` holds its arguments, as `values` has them."""

    kind: Literal["call"]
    name: str
    spawned: bool
    data: bytes


class ReadyReport(TypedDict):
    """A new fork server, kernel or snapshot is ready for orders."""

    kind: Literal["ready"]
    pid: int
    rss: NotRequired[int]
    lost: NotRequired[list[str]]
    """From a kernel that a snapshot has forked: the names of what it had to do without."""


class SnapshotReport(TypedDict):
    """A snapshot is ready. It names what keeps it from being rolled back to, or forked, exactly."""

    kind: Literal["ready"]
    pid: int
    loses_threads: bool
    holds_files: bool
    no_rollback: list[str]
    no_fork: list[str]


class ForkedReport(TypedDict):
    """A kernel or a snapshot has forked as ordered. The fork reports on its own channel."""

    kind: Literal["forked"]


class ExitCodeReport(TypedDict):
    """How a kernel ended, or None if the fork server does not know."""

    kind: Literal["exit_code"]
    exit_code: int | None


class FaultReport(TypedDict):
    """An order failed: through a module in `preload`, or for any other reason."""

    kind: Literal["fault", "bad_preload"]
    why: str


Report = (
    EndReport
    | CallReport
    | ReadyReport
    | SnapshotReport
    | ForkedReport
    | ExitCodeReport
    | FaultReport
)
