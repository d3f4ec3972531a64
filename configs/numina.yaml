# NuminaMath: each cell stands alone, with math, numpy and sympy loaded.
extends: python
preamble: |
  import math
  import numpy as np
  import sympy as sp
state: fresh
echo: wrap
error_output: traceback
timeout_output: Timed out after {timeout} seconds.
after_output: ""
trunc_len: [200, 0]
elipsis: " ... (output truncated)"
max_n_calls: 3
