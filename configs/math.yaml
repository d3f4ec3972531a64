# Our own, for general models: the maths libraries are loaded, and silence gets a hint.
extends: python
preamble: |
  import math
  import numpy as np
  import scipy
  import sympy
  from sympy import *
empty_output: The code ran but showed nothing. Use print() to see a value.
timeout: 20
trunc_len: [2000, 2000]
max_n_calls: 8
