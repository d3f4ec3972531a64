# ToRA: each cell stands alone, and shows only what it prints.
extends: python
state: fresh
echo: none
error_output: last_line
empty_output: Done
timeout_output: Timeout Error
trunc_len: [200, 200]
max_n_calls: 4
