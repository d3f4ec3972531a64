"""What models import prints what it does on a stock Jupyter kernel, wherever in a session it runs.

A library that is not installed is skipped. With DART_EXEC_ALL_LIBRARIES set, as in CI, it fails.
"""

import importlib.util
import os
import shutil

import pytest
from jupyter_client.manager import run_kernel
from support import SPIN, linux_only, printed

from dart_exec import CodeExecCfg, Executor, ExecutorError

pytestmark = [linux_only, pytest.mark.libraries]

CELLS = {
    "ortools": """
from ortools.sat.python import cp_model
model = cp_model.CpModel(); x, y = model.NewIntVar(0, 9, 'x'), model.NewIntVar(0, 9, 'y')
model.Add(3 * x + 5 * y == 37); model.Maximize(x)
solver = cp_model.CpSolver(); solver.Solve(model); solver.Value(x)""",
    "z3": """
import z3
n = z3.Int('n'); s = z3.Solver(); s.set('timeout', 9000); s.add(n * n == 49, n > 0)
s.check(), s.model()""",
    "pulp": """
import pulp
lp = pulp.LpProblem('lp', pulp.LpMaximize)
v = getattr(lp, 'add_variable', pulp.LpVariable)('v', 0, 7.5, 'Integer')
lp += v; lp.solve(pulp.getSolver(pulp.listSolvers(onlyAvailable=True)[0], msg=False)); v.value()""",
    "cvxpy": """
import cvxpy
u = cvxpy.Variable(); round(float(cvxpy.Problem(cvxpy.Minimize((u - 2) ** 2 + 1)).solve()), 3)""",
    "pandas": """
import pandas
frame = pandas.DataFrame({'a': [1, 1, 2], 'b': [3, 4, 5]}); frame.to_csv('frame.csv')
print(pandas.Timestamp('2020-06-01', tz='Europe/Paris'))
pandas.read_csv('frame.csv').groupby('a').b.sum()""",
    "networkx": "import networkx\nnetworkx.shortest_path(networkx.petersen_graph(), 0, 7)",
    "numba": """
import numba
@numba.njit(parallel=True, cache=True)
def total(n):
    s = 0
    for i in numba.prange(n): s += i
    return s
total(1000)""",
    "polars": """
import polars
polars.DataFrame({'a': [1, 2, 1]}).group_by('a').len().sort('a')['len'].to_list()""",
    "sklearn": """
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
points = [[0], [1], [9], [10]]
forest = RandomForestClassifier(8, n_jobs=-1, random_state=0).fit(points, [0, 0, 1, 1])
KMeans(2, random_state=0).fit(points).inertia_, forest.predict([[0], [10]])""",
    "joblib": """
from joblib import Parallel, delayed
import numpy
big = numpy.ones(200_000)
Parallel(n_jobs=-1)(delayed(lambda a, i: float(a.sum()) + i)(big, i) for i in range(3))""",
    "gmpy2": "import gmpy2\ngmpy2.next_prime(10**30), gmpy2.isqrt(99)",
    "scipy": """
from scipy.optimize import milp
milp([-1], integrality=[1], bounds=(0, 7.5)).x""",
    "psutil": """
import psutil
me = psutil.Process()
(me.memory_info().rss > 10**6, me.memory_full_info().uss > 0, me.cpu_times().user >= 0,
 me.num_threads() > 0, me.status(), psutil.virtual_memory().total, psutil.cpu_percent() >= 0)""",
    "tqdm": "from tqdm.auto import tqdm\nsum(tqdm(range(9)))",
    "g++": """
import subprocess
source = '#include <bits/stdc++.h>\\nint main() { std::cout << std::gcd(12, 18); }'
open('a.cpp', 'w').write(source); subprocess.run(['g++', '-std=c++17', 'a.cpp'], check=True)
subprocess.check_output('./a.out')""",
}
HAVE_THREADS = {"numba", "polars", "scipy", "z3", "cvxpy", "pulp"}
"""They may keep native threads, depending on their version and on the number of cores."""


@pytest.fixture(scope="module")
def patient():
    with Executor(CodeExecCfg(timeout=120)) as executor:
        yield executor


def on_a_stock_kernel(code, folder):
    parts = []

    def collect(message):
        content = message["content"]
        if content.get("name") == "stdout":
            parts.append(content["text"])
        elif message["msg_type"] == "execute_result":
            parts.append(content["data"]["text/plain"])

    with run_kernel(cwd=folder) as client:
        reply = client.execute_interactive(code, output_hook=collect, timeout=120)
    assert reply["content"]["status"] == "ok", reply["content"]
    return "".join(parts).strip()


@pytest.mark.parametrize("name", CELLS)
def test_first_later_after_a_stop_and_in_a_branch(patient, name, tmp_path):
    is_here = shutil.which(name) if name == "g++" else importlib.util.find_spec(name)
    if not is_here and "DART_EXEC_ALL_LIBRARIES" not in os.environ:
        pytest.skip(f"needs {name}")
    code = CELLS[name]
    expected = on_a_stock_kernel(code, tmp_path)
    with patient.session() as session:
        assert printed(session, code) == expected
        assert printed(session, code) == expected
        for stop in (SPIN, "sum(range(10**12))", "import os; os.abort()"):
            recovery = session.run(stop, 0.1).recovery
            assert recovery == "rolled_back" or (name in HAVE_THREADS and recovery != "reset")
            if stop != "sum(range(10**12))":  # The next one's replay covers it.
                assert printed(session, code, timeout=60) == expected
        try:
            with session.fork() as branch:
                assert printed(branch, code, timeout=60) == expected
        except ExecutorError as error:
            assert name in HAVE_THREADS and "a library has threads" in str(error)


def test_pip_says_what_is_there_and_that_there_is_no_network(patient):
    pytest.importorskip("pip")
    with patient.session() as session:
        assert "already satisfied: sympy" in printed(session, "!python -m pip install sympy")
        result = session.run("%pip install no-such-package")
        assert result.stderr.endswith("is not installed, and there is no network to fetch it.\n")
        assert result.stderr.count("\n") == 1


def test_pip_shows_a_package_beside_an_editable_install(patient, tmp_path):
    pytest.importorskip("pip")
    start = f"import sys; sys.path.append({str(tmp_path)!r}); import runpy; runpy.run_module"
    start += "('pip', run_name='__main__')"
    with patient.session() as session:
        assert "Name: sympy" in printed(session, f'!python -c "{start}" show sympy')


def test_numba_needs_no_source_file_for_a_cached_gufunc(patient):
    pytest.importorskip("numba")
    code = """
import numba
@numba.guvectorize(['void(i8[:], i8[:])'], '(n)->(n)', cache=True)
def copy(source, target): target[:] = source
copy([7]).tolist()"""
    with patient.session() as session:
        assert printed(session, code) == "[7]"


def test_a_kept_psutil_process_answers_after_a_rollback(patient):
    pytest.importorskip("psutil")
    with patient.session() as session:
        session.run("import psutil; me = psutil.Process()")
        for _ in range(2):
            assert session.run(SPIN, 0.1).recovery == "rolled_back"
            assert printed(session, "me.memory_info().rss > 0") == "True"
