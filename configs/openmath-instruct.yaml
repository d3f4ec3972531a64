# OpenMathInstruct: cells in <llm-code> tags.
extends: python
input_begin: <llm-code>
input_end: </llm-code>
output_begin: <llm-code-output>
output_end: </llm-code-output>
timeout: 10
trunc_len: [1000, 0]
elipsis: <output cut>
max_n_calls: 3
