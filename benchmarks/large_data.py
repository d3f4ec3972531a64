"""What a large table costs the caller on its way out, and a large file on its way in.

Exits with 1 if a table of a million rows and ten columns takes a second of the caller's CPU.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from dart_exec import CodeExecCfg, Executor

TABLE = "import numpy, pandas; table = pandas.DataFrame(numpy.random.rand(10**6, 10))"
LAST_BYTE = "file = open('data', 'rb'); file.seek(-1, 2); file.read()"


def peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def time_file(executor: Executor, path: Path) -> None:
    with path.open("wb") as file:
        file.seek(2**30 - 1)
        file.write(b"!")
    before, started = peak_mb(), time.monotonic()
    for _ in range(10):
        with executor.session(files={"data": path}) as session, session.fork() as branch:
            assert branch.evaluate(LAST_BYTE).value == b"!"
    seconds = (time.monotonic() - started) / 10
    print(f"a 1 GiB file: {seconds:.3f} s for a session and a branch, {peak_mb() - before} MB more")


def time_table(executor: Executor) -> float:
    with executor.session(preamble=TABLE) as session:
        session.run("pass")
        started = time.process_time()
        table = session.evaluate("table").value
        seconds = time.process_time() - started
    assert isinstance(table, pd.DataFrame) and table.shape == (10**6, 10)
    print(f"a table of 1,000,000 x 10: {seconds:.2f} s of the caller's CPU")
    return seconds


if __name__ == "__main__":
    with Executor(CodeExecCfg(preload=[], timeout=60)) as executor:
        executor.run_script("pass")
        with tempfile.TemporaryDirectory() as folder:
            time_file(executor, Path(folder, "data"))
        sys.exit(time_table(executor) >= 1)
