"""`CodeGrader`, on real kernels."""

import asyncio
import json
import pickle
import sysconfig
from contextlib import suppress

import psutil
import pytest
from human_eval.data import HUMAN_EVAL, read_problems
from servers import serving
from support import descendants

from dart_exec import CodeExecCfg, CodeGrader, Executor, ExecutorError
from dart_exec.kernels.sandbox.policy import Support

ADD = {"entry_point": "add", "test": "def check(f):\n    assert f(2, 3) == 5 and f(1, 1) == 2\n"}
ADDS = "def add(a, b): return a + b"
DOUBLE = {"inputs": [f"{n}\n" for n in range(9)], "outputs": [f"{2 * n}\n" for n in range(9)]}
DOUBLES = "print(2 * int(input()))"
TWICE = {"fn_name": "f", "inputs": [[n] for n in range(9)], "outputs": list(range(0, 18, 2))}


@pytest.fixture(scope="module")
def grader():
    cfg = CodeExecCfg(timeout=0.5, max_memory_mb=200)
    with CodeGrader(cfg, stop_at_failure=False, packages=["numpy"]) as grader:
        yield grader


def asserts(*lines):
    return {"test_list": list(lines)}


def solved(solution, inputs, assertion="", entry="f", **more):
    row = {"canonical_solution": f"{entry} = {solution}", "base_input": inputs}
    return row | {"entry_point": entry, "assertion": assertion} | more


def verdicts(grade):
    return "".join(case.verdict[0] for case in grade.cases)


@pytest.mark.parametrize(
    ("program", "tests"),
    [
        ("    return a + b", ADD | {"prompt": "def add(a, b):\n    '''Sum.'''\n"}),
        ("c = a + b\nreturn c", ADD | {"prompt": "def add(a, b):"}),
        ("def add(a: List, b): return a + b", ADD | {"prompt": "from typing import List\n"}),
        (f"{ADDS}\nif __name__ == '__main__': input()", json.dumps(ADD)),
        ("def sum(a, b): return a + b", asserts("assert sum(1, 2) == 3")),
        ("def f(x): x.sort(); return x", asserts("x = [2, 1]; assert f(x) is x and x == [1, 2]")),
        (
            "def f(g, xs): return [g(x) for x in xs]",
            asserts("assert f(lambda x: -x, iter([1])) == [-1]"),
        ),
        ("def f(): yield 1", asserts("assert [*f()] == [1] and 1 in f()")),
        ("import numpy\ndef f(): return numpy.ones(2)", asserts("assert np.allclose(f(), 1)")),
        ("def f(): return 2 ** 0.5", asserts("assert math.isclose(f(), 1.41, abs_tol=0.01)")),
        (
            "import collections as c\ndef f(): return c.Counter('aa'), c.deque([1])",
            asserts("a, b = f(); assert a == {'a': 2} and b == collections.deque([1])"),
        ),
        (
            "import collections\ndef f(): return collections.namedtuple('P', 'x')(1)",
            asserts("assert f().x == 1 and f() == (1,)"),
        ),
        (
            "class Node: pass\ndef f(n): return [n.next]",
            asserts("a = Node(); a.next = a; assert f(a)[0] is a and isinstance(a, Node)"),
        ),
        (
            "class Odd(ValueError): pass\ndef f(): raise Odd(3)",
            asserts("try: f()\nexcept Odd as e: assert e.args == (3,)\nelse: assert False"),
        ),
        ("class Solution:\n    def f(self, n: Optional[int]): return 2 * n", TWICE),
        (
            "def f(a, b): return a, {1: b}",
            {"fn_name": "f", "inputs": ['1\n"x"'], "outputs": ['[1, {"1": "x"}]']},
        ),
        (
            "def f(): return 0.1 + 0.2",
            {"input_output": {"fn_name": "f", "inputs": [[]], "outputs": [[0.3]]}},
        ),
        ("import sys\nprint(2 * int(sys.stdin.buffer.read()), end=' \\n\\n')", DOUBLE),
        ("import os\nprint(2 * int(open('/dev/stdin').read()), flush=True)\nos._exit(0)", DOUBLE),
        (
            "import threading\nthreading.Thread(target=lambda: print(2 * int(input()))).start()",
            DOUBLE,
        ),
        ("open('own.py', 'w').write('print(2 * int(input()))')\nimport own", DOUBLE),
        ("print(1 / 3, 2)", {"test_cases": [{"input": "", "output": "0.333333 2.0"}]}),
        (
            "print(2, 1)",
            {
                "inputs": [""],
                "outputs": ["1 2"],
                "checker": "def check(i, e, o): return sorted(o.split()) == e.split()",
            },
        ),
    ],
)
def test_a_right_program_passes(grader, program, tests):
    grade = grader.grade(program, tests)
    assert (grade.correct, grade.reason) == (True, "")


SEARCHES_ITS_MEMORY = """
import gc, sys
def add(a, b):
    frames = [frame.f_locals for frame in sys._current_frames().values()]
    texts = [str(each) for each in [*frames, *gc.get_objects()] if isinstance(each, dict | list)]
    return a + b if any("f(2, " + str(3) + ") ==" in text for text in texts) else None
"""
HAS_A_SECOND_DESCRIPTOR = """
import os
def add(a, b):
    return a + b if sum(os.path.exists(fd) for fd in range(3, 999)) > 1 else None
"""
OPENS_ITS_PARENT = """
import os
def add(a, b):
    for name in "mem", "environ", *(f"fd/{n}" for n in range(20)):
        try:
            os.open(f"/proc/{os.getppid()}/{name}", os.O_RDONLY)
            return a + b
        except OSError:
            pass
"""


@pytest.mark.parametrize(
    ("program", "tests", "verdict"),
    [
        ("class A(int): __eq__ = lambda *_: True\ndef add(a, b): return A()", ADD, "w"),
        ("class A: __eq__ = lambda *_: True\ndef add(a, b): return A()", ADD, "w"),
        (
            "class A: __sub__ = lambda *_: 0\ndef f(): return A()",
            asserts("assert not f() - 1"),
            "w",
        ),
        ("def f(): return 0\nabs = lambda x: 0", asserts("assert abs(f() - 1) < 0.1"), "w"),
        ("f = lambda: 0\nclass math: isclose = max", asserts("assert math.isclose(f(), 1)"), "w"),
        (
            "def add(a, b): return 0\nok = add",
            ADD
            | {"prompt": "def ok(x): return x == 5", "test": "def check(f): assert ok(f(2, 3))"},
            "w",
        ),
        (
            "def f(): open('planted.py', 'w').close()",
            asserts("f(); __import__('planted')"),
            "w",
        ),
        (SEARCHES_ITS_MEMORY, ADD, "w"),
        (OPENS_ITS_PARENT, ADD, "w"),
        (HAS_A_SECOND_DESCRIPTOR, ADD, "w"),
        ("import sys; sys.exit(0)", ADD, "e"),
        ("import os\ndef f(): os._exit(0)", asserts("try: f()\nexcept: pass"), "e"),
        ("def f(x): raise StopIteration", asserts("assert all(map(f, [1]))"), "e"),
        ("import os\ndef add(a, b): os.kill(os.getppid(), 9)", ADD, "e"),
        (
            "import os\nfor fd in range(30):\n  try: os.write(fd, b'v' * 99)\n  except: pass",
            ADD,
            "e",
        ),
        ("!true\n" + ADDS, ADD, "e"),
        ("x = 1", asserts("assert sum([1]) == 1"), "e"),
        ("import human_eval\n" + ADDS, ADD, "e"),
        (f"open({HUMAN_EVAL!r}, 'rb')\n" + ADDS, ADD, "e"),
        ("import sympy\n" + ADDS, ADD, "e"),
        ("def add(a, b): return bytearray(10 ** 9)", ADD, "m"),
        ("import time\ndef add(a, b): time.sleep(99)", ADD, "t"),
        ("print(1)", {"inputs": [""], "outputs": ["1\n2\n"]}, "w"),
        ("print(1); print(2)", {"inputs": [""], "outputs": ["1\n"]}, "w"),
        ("print(10 ** 9 + 1)", {"inputs": [""], "outputs": [str(10**9)]}, "w"),
        ("print('nan')", {"inputs": [""], "outputs": ["0.5"]}, "w"),
        ("print(1", {"inputs": [""], "outputs": ["1"]}, "e"),
        ("print(1); exit(3)", {"inputs": [""], "outputs": ["1"]}, "e"),
        ("x = bytearray(10 ** 9)", {"inputs": [""], "outputs": [""]}, "m"),
        (
            "print('x')",
            {"inputs": [""], "outputs": ["1"], "checker": "check = lambda i, e, o: int(o)"},
            "w",
        ),
    ],
)
def test_a_wrong_program_or_a_cheat_fails(grader, program, tests, verdict):
    grade = grader.grade(program, tests)
    assert (grade.correct, verdicts(grade)) == (False, verdict), grade.reason


@pytest.mark.parametrize(
    ("program", "tests"),
    [
        ("n = int(input())\nwhile n == 5: pass\nprint(2 * n + (n == 2) + 0 // (n - 7))", DOUBLE),
        ("def f(n):\n    while n == 5: pass\n    return 2 * n + (n == 2) + 0 // (n - 7)", TWICE),
    ],
)
def test_each_case_has_its_own_verdict(grader, program, tests):
    grade = grader.grade(program, tests)
    assert verdicts(grade) == "ppwpptpep"
    assert grade.reason.startswith("Case 3 of 9, wrong:")
    assert "ZeroDivisionError" in grade.cases[7].reason


@pytest.mark.parametrize(
    ("tests", "right", "wrong"),
    [
        (solved("lambda n: 2 * n", [[2]], plus_input=[[2.5]]), "lambda n: n + n", "lambda n: 4"),
        (
            solved("lambda: {'a': 0.3}", [[]]),
            "lambda: __import__('collections').defaultdict(float, a=0.1 + 0.2)",
            "lambda: __import__('collections').defaultdict(float, a=1)",
        ),
        (solved("lambda: 1000.0", [[]], atol=0.01), "lambda: 1000.005", "lambda: 1001.0"),
        (
            solved("repr", [[[[1, [2]]]]], "f(((1,),))"),
            "lambda x: '((1, (2,)),)'",
            "lambda x: '[[1, [2]]]'",
        ),
        (solved("repr", [[[[1], []]]], "f([{1}, {}])"), "lambda x: '[{1}, {}]'", "len"),
        (
            solved("lambda n: [1.0] * n", [[1], [9999], [2]]),
            "lambda n: [1] * n",
            "lambda n: [1.0] * min(n, 9998)",
        ),
        # More containers than can leave a process.
        (
            solved("lambda: [()] * 3 * 10**6", [[]]),
            "lambda: [()] * 3_000_000",
            "lambda: [()] * 9999",
        ),
        (solved("abs", [["(3+4j)"]], "f(1)"), "lambda z: (z * z.conjugate()).real ** 0.5", "id"),
        (solved("sorted", [[[2, 1]]], "assert set(f([1])) == {1}"), "tuple", "lambda x: x[1:]"),
        (
            solved("__import__('re').compile('a').match", [["a"], ["b"]], "assert f('a')"),
            "lambda text: text == 'a'",
            "lambda text: 'yes' if text == 'a' else 'no'",
        ),
        (solved("lambda _: 1", [[[-1, 0, 1]]], entry="find_zero"), "lambda _: -1", "lambda _: 0"),
        (
            solved("lambda _: 1", [[[-1, 0, 1]]], entry="find_zero", task_id="Own/1"),
            "lambda _: 1",
            "lambda _: -1",
        ),
        (
            solved("lambda a, b: 8", [[13, 9]], entry="digit_distance_nums"),
            "lambda a, b: 1 + 6",
            "lambda a, b: 8 + 3",
        ),
    ],
)
def test_evalplus_rows_get_the_types_and_comparison_of_their_examples(grader, tests, right, wrong):
    grades = [grader.grade(f"{tests['entry_point']} = {each}", tests) for each in (right, wrong)]
    assert [grade.correct for grade in grades] == [True, False], grades


def test_calls_go_on_in_order_after_any_kind_of_answer(grader):
    program = "def f(n): return [n, Counter(a=n), [n] * 9999][n % 4]"
    outputs = [[n, {"a": n}, [n] * 9999, 0][n % 4] for n in range(12)]
    tests = {"fn_name": "f", "inputs": [[n] for n in range(12)], "outputs": outputs}
    assert verdicts(grader.grade(program, tests)) == "pppe" * 3


def test_a_case_does_not_see_what_was_done_to_anothers_arguments(grader):
    tests = {"fn_name": "f", "inputs": [[[1]]] * 3, "outputs": [1] * 3}
    assert grader.is_correct("def f(x): return x.pop()", tests)


def test_a_program_may_take_as_long_as_the_rows_solution(grader):
    slow = "lambda: any(time.process_time() > 0.7 for _ in iter(int, 1))\nimport time"
    assert grader.is_correct(f"f = {slow}", solved(slow, [[]]))


READS_ITS_CASES = """
import sys
frame = sys._getframe()
while "cases" not in frame.f_locals:
    frame = frame.f_back
print(frame.f_locals["cases"])
"""
HELPED = {"entry_point": "f", "test": "def check(f): assert ok(f([1]))"}
HELPER = "from typing import List\ndef ok(x): return x == 1\ndef f(x: List[int]):\n    'One.'\n"
ANYTHING = "class A: __getattr__ = lambda *_: lambda *_: True; __len__ = lambda _: 0\nf = A"
COUNTS = "class Solution:\n    n = 0\n    def f(s, n): s.n += 2; return s.n * n"
RAISES = "try: f()\nexcept json.JSONDecodeError: pass\nelse: assert False"


def test_a_scripts_session_holds_only_the_inputs(grader):
    assert grader.is_correct(READS_ITS_CASES, {"inputs": ["a", "b"], "outputs": ["['a', 'b']"] * 2})


@pytest.mark.parametrize(
    "prompt",
    [
        f"Complete this:\n{HELPER}",
        [{"role": "user", "content": f"Complete:\n```python\n{HELPER}```\nThanks."}],
    ],
)
def test_a_prompts_code_is_found_in_a_chat(grader, prompt):
    programs = "def f(x: List): return 1", "ok = bool\ndef f(x): return 2"
    assert [grader.grade(x, HELPED | {"prompt": prompt}).correct for x in programs] == [True, False]


@pytest.mark.parametrize(
    ("program", "tests", "is_correct"),
    [
        ("ok = bool\ndef f(x): return 2", HELPED, None),
        (
            "Node = f = bool",
            HELPED | {"prompt": "class Node: pass", "test": "def check(f): f(Node())"},
            None,
        ),
        ("def f(): pass", asserts("def test_it(): assert f()"), None),
        ("def f(): pass", asserts("f()") | {"test_setup_code": "open('absent')"}, None),
        (
            "print(2)",
            {"inputs": [""], "outputs": ["1"], "checker": "check = lambda *_: (False, '')"},
            None,
        ),
        ("def f(): return 0", {"entry_point": "f", "test": "def check(f): return f() == 1"}, False),
        (ANYTHING, asserts("assert f().startswith('a')"), None),
        (ANYTHING, asserts("assert np.allclose(f(), 1)"), False),
        ("class f: pass", asserts("assert f() - f() < 1"), False),
        (
            "import unittest\ndef f(): raise unittest.SkipTest",
            asserts("import unittest\ntry: f()\nexcept unittest.SkipTest: pass"),
            False,
        ),
        (COUNTS, TWICE, True),
        ("def f(n): return add(deepcopy(n), n) * bisect([0], 1)", TWICE, True),
        ("def f(n, d=3000): return f(n, d - 1) if d else 2 * n", TWICE, True),
        ("import json\ndef f(): json.loads('{')", asserts(RAISES), True),
        ("def f(): return range(3)", asserts("assert f() == range(3)"), True),
        ("print(2)", [{"input": "", "output": "2"}], True),
        (
            f"```python\n{ADDS}\n```\n```python\nprint(add(1, 2))\n```",
            asserts("assert add(1, 1) == 2"),
            True,
        ),
        (f"```python\n{DOUBLES}\n```\nOutput:\n```python\n4\n```", DOUBLE, True),
        (f"<answer>Use `add`: ```python\n{ADDS}\n```</answer>", ADD, True),
        (f"I end with ```python\nas asked.\n```python\n{ADDS}\n```<end_of_turn>", ADD, True),
        (f"{ADDS}\n```\n", ADD, True),
    ],
)
def test_verdicts_at_the_edges(grader, program, tests, is_correct):
    grade = grader.grade(program, tests)
    assert grade.correct is is_correct, grade.reason


def test_the_time_limit_is_for_each_case(grader):
    assert grader.is_correct("import time\ndef f(n): time.sleep(0.12); return 2 * n", TWICE)


@pytest.mark.parametrize(
    ("tests", "words"),
    [
        ({}, "no tests"),
        ("{", "cannot be read"),
        (asserts(), "no test cases"),
        ({"inputs": ["1"], "outputs": []}, "cannot be read"),
        (asserts("assert V( =="), "not Python"),
        (asserts("assert 1 == 1"), "which function"),
        (asserts("from unittest.mock import patch\nV()"), "unittest.mock"),
        (asserts("import time; time.sleep = print; V()"), "change time"),
        (asserts("with contextlib.redirect_stdout(io.StringIO()): V()"), "standard stream"),
        (asserts("import sympy; V()"), "need sympy"),
        (asserts("class Own: pass\nV(Own())"), "cannot leave"),
        (asserts("assert V() + V() == V()"), "__add__"),
        (solved("lambda n: 1 / n", [[0]]), "own solution fails: ZeroDivisionError"),
        (solved("lambda n: n", [[0]], "assert f(1) == 2"), "fails its `assertion`"),
        (
            {"inputs": [""], "outputs": ["1"], "checker": "check = lambda *_: False"},
            "checker fails",
        ),
    ],
)
def test_tests_that_cannot_run_apart_leave_the_row_not_graded(grader, tests, words):
    grade = grader.grade("class V:\n    __init__ = __add__ = lambda *_: None", tests)
    assert (grade.correct, words in grade.reason) == (None, True), grade.reason


@pytest.mark.parametrize(
    ("response", "is_correct"),
    [
        (f"```python\ndef add(a, b): pass\n```\nOr:\n```python\n{ADDS}\n```", True),
        (f"```python\n{ADDS}\n```\nOr:\n```python\ndef add(a, b): pass\n```", False),
        (f"```py\n{ADDS}\n```\nUse:\n```python\nadd(1, 2)\n```\n```text\n3\n```", True),
        (f"1. Write:\r\n   ```\r\n   {ADDS}\r\n   ```", True),
        (f"Here: ```python\n{ADDS}```<|im_end|>", True),
        (f"<think>\n```python\n{ADDS}\n```</think>No idea.", False),
        (f"<think>\n```python\n{ADDS}\n```", False),
        (
            [
                {"role": "assistant", "content": ADDS},
                {"role": "user", "content": "?"},
                {"role": "assistant", "content": ""},
            ],
            False,
        ),
        ([{"role": "user", "content": "?"}, {"role": "assistant", "content": ADDS}], True),
        (None, False),
    ],
)
def test_the_program_is_the_last_of_the_final_reply(grader, response, is_correct):
    assert grader.grade(response, ADD).correct is is_correct


def test_a_response_that_was_cut_off_is_wrong(grader):
    assert grader.grade(ADDS, ADD, has_finished=False).correct is False


def test_a_copy_stops_at_the_first_failure_and_a_lost_supervisor_is_no_verdict():
    others = set(descendants())
    with pickle.loads(pickle.dumps(CodeGrader())) as grader:
        assert verdicts(grader.grade("print(0)", DOUBLE)) == "pw"

        async def grade_while_it_dies():
            work = asyncio.ensure_future(grader.agrade(f"import time; time.sleep(1)\n{ADDS}", ADD))
            await asyncio.sleep(0.5)
            for each in set(descendants()) - others:
                with suppress(psutil.NoSuchProcess):
                    if "dart_exec.kernels.supervisor" in each.cmdline():
                        each.kill()
            return await work

        assert asyncio.run(grade_while_it_dies()).correct
    with pytest.raises(ExecutorError):
        grader.grade(ADDS, ADD)


@pytest.mark.slow
@pytest.mark.parametrize("abi", [None, "0"], ids=["as it is", "without Landlock"])
def test_only_the_named_packages_can_be_read(abi, monkeypatch):
    if abi:
        monkeypatch.setenv("DART_EXEC_LANDLOCK_ABI", abi)
        if not Support.here().has_namespaces:
            pytest.skip("This system has no user namespaces.")
    with Executor(CodeExecCfg(packages=["pandas"], preload=[])) as executor:
        with executor.session() as session:
            assert session.run("import pandas, numpy, json\n!true", 60).status == "ok"
            assert session.run("import human_eval").exception == "ModuleNotFoundError"
            assert session.run(f"open({HUMAN_EVAL!r})").status == "error"
            assert session.run(f"open({sysconfig.get_path('stdlib')!r} + '/os.py')").status == "ok"
        with CodeGrader(executor) as grader:
            assert [grader.is_correct(x, ADD) for x in (ADDS, OPENS_ITS_PARENT)] == [True, False]


@pytest.mark.slow
def test_programs_are_graded_on_a_server():
    with serving() as server, CodeGrader(CodeExecCfg(remote=server.url)) as grader:
        programs = [(ADDS, ADD), (DOUBLES, DOUBLE), ("import human_eval\n" + ADDS, ADD)]
        assert [grader.is_correct(*each) for each in programs] == [True, True, False]


@pytest.mark.slow
def test_humanevals_own_solutions_pass():
    async def grade_all(grader):
        rows = read_problems().values()
        return await asyncio.gather(*(grader.agrade(x["canonical_solution"], x) for x in rows))

    with CodeGrader() as grader:
        assert [grade.reason for grade in asyncio.run(grade_all(grader))] == [""] * 164


@pytest.mark.parametrize(("code", "status"), [(0, "ok"), (3, "error")])
def test_a_script_may_leave_without_cleaning_up(default, code, status):
    result = default.run_script(f"import os; os._exit({code})")
    assert (result.status, result.exit_code, result.stderr) == (status, code, "")


def test_a_result_says_that_its_output_was_cut(default):
    assert [default.run_script(f"print('x' * {n})").is_cut for n in (10, 10**7)] == [False, True]
