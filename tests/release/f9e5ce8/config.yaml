input_begin: '```python'
input_end: '```'
output_code_prefix: print(
output_begin: '```output'
output_end: '```'
timeout: 5.0
max_n_workers: 4
max_n_calls: 3
trunc_len:
- 200
- 0
elipsis: ' ... (output truncated)'
kernel: auto
kernelspec: null
preamble: 'import math

  import numpy as np

  import sympy as sp

  '
state: fresh
echo: wrap
empty_output: ''
error_output: traceback
error_prefix: ''
timeout_output: Timed out after {timeout} seconds.
before_output_end: '

  '
after_output: ''
max_output_bytes: 1000000
max_image_bytes: 0
max_memory_mb: 2048
max_processes: 32
max_threads: 256
max_file_mb: 256
max_scratch_mb: 1024
max_sessions: 1024
scratch_dir: null
sandbox: auto
allow_network: false
read_paths: []
write_paths: []
pass_env: []
