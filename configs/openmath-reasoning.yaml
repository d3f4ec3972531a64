# OpenMathReasoning: raw Python in <tool_call> tags, with fenced outputs.
extends: python
input_begin: <tool_call>
input_end: </tool_call>
empty_output: null
timeout: 10
trunc_len: [1000, 0]
elipsis: <output cut>
max_n_calls: 8
