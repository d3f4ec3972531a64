"""Turns a result into the output block that a model reads."""

import re
from functools import lru_cache

from ..config import CodeExecCfg
from ..result import CellResult, Status
from ..transcripts.scanner import Markers, is_fence

COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTROL_TOKEN_STARTS = re.compile(
    r"<(?=[|\uff5c][^<>\s]{1,40}[|\uff5c]>|/?s>|[be]os>|(?:start|end)_of_turn>)|\[(?=/?INST\])"
)


def output_text(cfg: CodeExecCfg, result: CellResult) -> str:
    """The result as the dialect words it, truncated but not yet escaped."""
    if result.status is Status.TIMEOUT and cfg.timeout_output is not None:
        return cfg.timeout_output.replace("{timeout}", f"{cfg.timeout:g}")
    stderr = own_stderr(result)
    if result.status is Status.OK:
        prefix, parts = "", [result.stdout, stderr]
    else:
        prefix, parts = cfg.error_prefix, _failure_parts(cfg, result, stderr)
    text = _truncate(cfg, prefix + joined(*parts))
    # The notice comes after the cut: a long listing must not hide that variables were lost.
    if result.notice:
        return text + result.notice if text == prefix else joined(text, result.notice)
    return text or cfg.empty_output or ""


def own_stderr(result: CellResult) -> str:
    """Without our notice, which speaks of cells and variables."""
    return result.stderr.removesuffix(result.notice + "\n") if result.notice else result.stderr


def _failure_parts(cfg: CodeExecCfg, result: CellResult, stderr: str) -> list[str]:
    if cfg.error_output == "all":
        return [result.stdout, stderr]
    if cfg.error_output == "traceback":
        return [stderr]
    return result.error.strip().splitlines()[-1:]


def joined(*parts: str) -> str:
    """Those that are not blank, stripped, each starting a line."""
    return "\n".join(stripped for part in parts if (stripped := part.strip()))


def _truncate(cfg: CodeExecCfg, text: str) -> str:
    head, tail = (max(0, length) for length in cfg.trunc_len or (0, 0))
    if head + tail == 0 or len(text) <= head + tail:
        return text
    return text[:head] + cfg.elipsis + text[len(text) - tail :]


@lru_cache(maxsize=64)
def _marker_starts(markers: Markers) -> re.Pattern[str]:
    words = {line.strip() for marker in markers for line in marker.strip().splitlines()}
    words |= {end.strip()[:3] for begin, end in (markers[:2], markers[2:]) if is_fence(begin, end)}
    return re.compile(f"(?={'|'.join(map(re.escape, sorted(words - {''})))}).")


def escape(markers: Markers, text: str) -> str:
    r"""Write the first character of every marker as Python would escape it: `\x60` for a tick."""
    return _marker_starts(markers).sub(_spell, text)


def escape_control_tokens(text: str) -> str:
    """For text that a server will tokenize, where `<|im_end|>` would become the real thing."""
    return _CONTROL_TOKEN_STARTS.sub(_spell, text)


def _spell(match: re.Match[str]) -> str:
    point = ord(match[0])
    return f"\\x{point:02x}" if point < 0x100 else match[0].encode("unicode_escape").decode()


def output_block(cfg: CodeExecCfg, text: str) -> str:
    """The whole block around `text`, with what the dialect puts after it."""
    body = escape(cfg.markers, text)
    if body or cfg.empty_output is not None:
        body += cfg.before_output_end
    return f"{cfg.output_begin}\n{body}{cfg.output_end}{cfg.after_output}"


def continuation(cfg: CodeExecCfg, transcript: str, block: str, *, begun: bool) -> str:
    """What to append so that `transcript` ends in `block`, whose marker may be there already."""
    if begun:
        block = block.removeprefix(cfg.output_begin + "\n")
    return block if transcript.endswith("\n") else "\n" + block
