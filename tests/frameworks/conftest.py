import importlib
import os

import pytest

os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # On a busy machine, torch's threads wait for each other.

if os.environ.get("DART_EXEC_FRAMEWORKS"):  # In CI, a package that is missing is a failure.
    pytest.importorskip = importlib.import_module
