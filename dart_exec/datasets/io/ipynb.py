"""Transcripts as notebooks, and back."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ...config import CodeExecCfg
from ...dialects.outputs import COLOURS, escape, joined, output_block
from ...errors import InputError
from ...transcripts.pairing import Part, Turn, read_turns
from ...transcripts.scanner import as_code, is_fence, scan

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def _nbformat() -> Any:
    return importlib.import_module("nbformat")  # Late: its validator takes a while to load.


def read_notebook(text: str, name: object) -> Any:
    nbformat = _nbformat()
    try:
        errors: dict[str, Any] = {}
        notebook = nbformat.reads(text, as_version=4, capture_validation_error=errors)
        if errors:
            raise errors["ValidationError"]
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise InputError(f"{name} is not a valid notebook: {str(error)[:200]}") from None
    return notebook


def printed_by(cell: Any) -> str | None:
    """A code cell's stored outputs as one output of ours, or None if it was never run."""
    if not cell["outputs"] and cell["execution_count"] is None:
        return None
    stdout = stderr = ""
    for output in cell["outputs"]:
        if output["output_type"] == "error":
            lines = output["traceback"] or [f"{output['ename']}: {output['evalue']}"]
            stderr += COLOURS.sub("", "\n".join(lines)) + "\n"
        elif output["output_type"] != "stream":
            separator = "\n" * _is_mid_line(stdout)
            stdout += separator + output["data"].get("text/plain", "") + "\n"
        elif output["name"] == "stderr":
            stderr += output["text"]
        else:
            stdout += output["text"]
    return joined(stdout, stderr)


def to_notebook(cfg: CodeExecCfg, text: str) -> str:
    nbformat = _nbformat()
    cells, position = [], 0
    for number, turn in enumerate(_in_place(read_turns(cfg.markers, [Part(text)])), 1):
        if (prose := text[position : turn.cell.start]).strip():
            cells.append(nbformat.v4.new_markdown_cell(prose))
            position = turn.cell.start
        code, printed = _content(turn)
        cell = nbformat.v4.new_code_cell(code, execution_count=None if printed is None else number)
        if printed:
            cell.outputs = [nbformat.v4.new_output("stream", text=printed + "\n")]
        # A notebook has no place for prose between a cell and its output, so that comes after.
        gap = text[turn.cell.end : turn.output.start] if turn.output else ""
        end = (turn.output or turn.cell).end
        line_break = "\n" * _is_mid_line(text[position - 1 : position])
        if text[position:end] != line_break + _written(cfg, code, printed):
            cell.metadata["dart_exec"] = {"text": text[position:end]}  # For the way back.
        cells += [cell, *([_aside(nbformat, gap)] if gap.strip() else [])]
        position = end
    if text[position:]:
        cells.append(nbformat.v4.new_markdown_cell(text[position:]))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # Not random, so that converting twice gives the same file.
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
    nbformat.validate(notebook)
    return str(nbformat.writes(notebook)) + "\n"


def _in_place(turns: list[Turn]) -> Iterator[Turn]:
    """Outputs that stand together after several cells stay prose, or there would be no way back."""
    reach = 0
    for turn, following in zip_longest(turns, turns[1:]):
        if turn.output and following and following.cell.start < turn.output.start:
            reach = turn.output.start
        yield replace(turn, output=None) if turn.cell.start < reach else turn


def _aside(nbformat: Any, text: str) -> Any:
    return nbformat.v4.new_markdown_cell(text, metadata={"dart_exec": {"aside": True}})


def to_transcript(cfg: CodeExecCfg, notebook: Any) -> str:
    text, is_verbatim, previous = "", False, None
    for cell in notebook.cells:
        ours = cell.metadata.get("dart_exec", {})
        if cell.cell_type == "code":
            content = as_code(cell.source), printed_by(cell)
            turns = read_turns(cfg.markers, [Part(ours.get("text", ""))])
            if is_verbatim := [_content(turn) for turn in turns] == [content]:
                text += ours["text"]
            elif content[0]:
                text += "\n" * _is_mid_line(text) + _written(cfg, *content)
        elif ours.get("aside") and is_verbatim:
            continue
        else:
            # An example in the prose was no cell in the notebook, and must not become one.
            has_cell = any(block.code for block in scan(cfg.markers, cell.source))
            text += "\n" * (_is_mid_line(text) + 1) if previous not in (None, "code") else ""
            text += escape(cfg.markers, cell.source) if has_cell else cell.source
        previous = cell.cell_type
    return text


def _is_mid_line(text: str) -> bool:
    return bool(text) and not text.endswith("\n")


def _content(turn: Turn) -> tuple[str, str | None]:
    return turn.cell.code, turn.output.body.strip() if turn.output and turn.is_answered else None


def _written(cfg: CodeExecCfg, code: str, printed: str | None) -> str:
    longer = ""
    if is_fence(cfg.input_begin, cfg.input_end):  # A longer fence protects one in the code.
        while longer + cfg.input_end in code:
            longer += cfg.input_end[0]
    block = "" if printed is None else output_block(cfg, printed)
    return f"{longer}{cfg.input_begin}\n{code}\n{longer}{cfg.input_end}\n{block}"
