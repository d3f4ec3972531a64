"""Markers of every shape that a config may give."""

from dart_exec import CodeExecCfg
from dart_exec.transcripts.blocks import Markers

MARKER_SETS = [
    CodeExecCfg().markers,
    Markers("<llm-code>", "</llm-code>", "<llm-code-output>", "</llm-code-output>"),
    Markers("<tool_call>", "</tool_call>", "```output", "```"),
    Markers("<code>\n```python", "```\n</code>", "<interpreter>", "</interpreter>"),
    Markers("~~~bash", "~~~", "~~~text", "~~~"),
    Markers("RUN", "END", "RUN RESULT", "END"),
    Markers(r"\begin{code}", r"\end{code}", "«", "»"),
]


def config(markers):
    return CodeExecCfg(**markers._asdict())
