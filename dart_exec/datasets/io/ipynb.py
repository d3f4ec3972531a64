"""Transcripts as notebooks, and back."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ...dialects.dialect import Dialect
from ...dialects.wording import joined
from ...errors import InputError
from ...support.terminal import without_colours
from ...transcripts.pairing import Pair, Part
from ...transcripts.scanner import as_code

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
            stderr += without_colours("\n".join(lines)) + "\n"
        elif output["output_type"] != "stream":
            separator = "\n" * _is_mid_line(stdout)
            stdout += separator + output["data"].get("text/plain", "") + "\n"
        elif output["name"] == "stderr":
            stderr += output["text"]
        else:
            stdout += output["text"]
    return joined(stdout, stderr)


def to_notebook(dialect: Dialect, text: str) -> str:
    nbformat = _nbformat()
    cells, position = [], 0
    for number, pair in enumerate(_in_place(dialect.pairs([Part(text)])), 1):
        if (prose := text[position : pair.cell.start]).strip():
            cells.append(nbformat.v4.new_markdown_cell(prose))
            position = pair.cell.start
        code, printed = _content(pair)
        cell = nbformat.v4.new_code_cell(code, execution_count=None if printed is None else number)
        if printed:
            cell.outputs = [nbformat.v4.new_output("stream", text=printed + "\n")]
        # A notebook has no place for prose between a cell and its output, so that comes after.
        gap = text[pair.cell.end : pair.output.start] if pair.output else ""
        end = (pair.output or pair.cell).end
        line_break = "\n" * _is_mid_line(text[position - 1 : position])
        if text[position:end] != line_break + _written(dialect, code, printed):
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


def _in_place(pairs: list[Pair]) -> Iterator[Pair]:
    """Outputs that stand together after several cells stay prose, or there would be no way back."""
    reach = 0
    for pair, following in zip_longest(pairs, pairs[1:]):
        if pair.output and following and following.cell.start < pair.output.start:
            reach = pair.output.start
        yield replace(pair, output=None) if pair.cell.start < reach else pair


def _aside(nbformat: Any, text: str) -> Any:
    return nbformat.v4.new_markdown_cell(text, metadata={"dart_exec": {"aside": True}})


def to_transcript(dialect: Dialect, notebook: Any) -> str:
    text, is_verbatim, previous = "", False, None
    for cell in notebook.cells:
        ours = cell.metadata.get("dart_exec", {})
        if cell.cell_type == "code":
            content = as_code(cell.source), printed_by(cell)
            pairs = dialect.pairs([Part(ours.get("text", ""))])
            if is_verbatim := [_content(pair) for pair in pairs] == [content]:
                text += ours["text"]
            elif content[0]:
                text += "\n" * _is_mid_line(text) + _written(dialect, *content)
        elif ours.get("aside") and is_verbatim:
            continue
        else:
            # An example in the prose was no cell in the notebook, and must not become one.
            has_cell = any(block.code for block in dialect.blocks(cell.source))
            text += "\n" * (_is_mid_line(text) + 1) if previous not in (None, "code") else ""
            text += dialect.escape(cell.source) if has_cell else cell.source
        previous = cell.cell_type
    return text


def _is_mid_line(text: str) -> bool:
    return bool(text) and not text.endswith("\n")


def _content(pair: Pair) -> tuple[str, str | None]:
    return pair.cell.code, pair.output.body.strip() if pair.output and pair.is_answered else None


def _written(dialect: Dialect, code: str, printed: str | None) -> str:
    return dialect.write_call(code) + ("" if printed is None else dialect.write_result(printed))
