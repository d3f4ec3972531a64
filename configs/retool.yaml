# ReTool: a fence inside <code> tags, answered in <interpreter> tags.
extends: tora
input_begin: "<code>\n```python"
input_end: "```\n</code>"
output_begin: <interpreter>
output_end: </interpreter>
before_output_end: ""
after_output: "\n\n"
empty_output: ""
max_n_calls: null
