# DeepSeek-Math: short outputs, and errors announced as such.
extends: python
echo: none
error_output: traceback
error_prefix: "Runtime errors: "
timeout: 10
timeout_output: "Runtime errors: Timeout Error"
trunc_len: [200, 200]
max_n_calls: 2
