# DART-Math: fenced Python cells that build on each other.
input_begin: "```python"
input_end: "```"
output_code_prefix: "print("
output_begin: "```output"
output_end: "```"
timeout: 5
max_n_workers: 4
max_n_calls: null
trunc_len: null
elipsis: "..."
