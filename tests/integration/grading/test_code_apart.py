"""Tests that run apart from a right program give one process's verdict, or none."""

import subprocess
import sys

import pytest

from dart_exec import CodeGrader

BAG = """
class Bag:
    def __init__(self, *items): self.items = list(items)
    def add(self, item): self.items.append(item)
    def count(self): return len(self.items)
    def __contains__(self, item): return item in self.items
    def __getitem__(self, key): raise KeyError(key)
    def __reversed__(self): return reversed(self.items)
    def __format__(self, spec): return spec
    def __mul__(self, n): return Bag(*self.items * n)
    __rmul__ = __mul__
    def __neg__(self): return Bag()
    def __enter__(self): return self
    def __exit__(self, *error): pass
    @staticmethod
    def split(text): return Bag(*text)
class Sack(Bag): pass
"""
POINT = """
import dataclasses
@dataclasses.dataclass(frozen=True)
class Point: x: int
"""
DEBT = """
class Debt(Exception):
    def __init__(self, amount): self.amount = amount
    def __str__(self): return f"{self.amount} short"
def f(): raise Debt(3)
"""
COUNTER = "from collections import Counter\ndef f(): return Counter('a')"
YIELDS = "def f(): yield 1"
DRAWS = "import random\ndef f(): return random.randrange(10 ** 6)"

PASSED = [
    (BAG, "assert 1 in Bag(1) and 2 not in Bag(1)"),
    (BAG, "assert [*reversed(Bag(1, 2))] == [2, 1] and f'{Bag():x}' == 'x'"),
    (BAG, "assert Bag.split('ab').count() == 2"),
    (BAG, "import copy; a = Bag(); b = copy.deepcopy(a); b.add(1); assert a.items == []"),
    (BAG, "import copy; a = Bag(); b = copy.copy(a); b.add(1); assert a.items == [1]"),
    (BAG, "a = Bag(); del a.items; assert not hasattr(a, 'items') and 'add' in dir(a)"),
    (BAG, "assert type(Sack()) is Sack and type(Bag()).__name__ == 'Bag' and type(1) is int"),
    (BAG, "assert issubclass(Sack, Bag) and not issubclass(Bag, Sack) and isinstance(Sack(), Bag)"),
    (BAG, "assert not callable(Bag()) and not hasattr(Bag(), '__len__')"),
    (BAG, "a = Bag(1); assert a.items == [1]; a.add(2); assert a.items == [1, 2]"),
    (POINT, "assert hash(Point(1)) == hash(Point(1)) != hash(Point(2))"),
    (DEBT, "try: f()\nexcept Debt as e: assert (e.amount, str(e)) == (3, '3 short')"),
    ("def f(): open('absent')", "try: f()\nexcept OSError as e: assert e.errno == 2"),
    (
        COUNTER,
        "import collections as c; assert isinstance(f(), c.Counter) and type(f()) is c.Counter",
    ),
    (YIELDS, "import types; assert isinstance(f(), types.GeneratorType)"),
    (YIELDS, "import typing; assert isinstance(f(), typing.Iterator) and not callable(f())"),
    (
        "import os\ndef f(): return os.getenv('A')",
        "import os; os.environ['A'] = 'b'; assert f() == 'b'",
    ),
    ("import os\nf = os.listdir", "import os; os.mkdir('d'); os.chdir('d'); assert f() == []"),
    (
        "def f(n): return n and f(n - 1)",
        "import sys; sys.setrecursionlimit(9000); assert f(5000) == 0",
    ),
    (
        "from decimal import Decimal\ndef f(): return str(Decimal(1) / 3)",
        "import decimal; decimal.getcontext().prec = 2; assert f() == '0.33'",
    ),
    ("def f(x): return x", "import random; random.seed(1); x = random.random(); assert f(x) == x"),
    ("def f(x): return -x\ndef g(a, b): return a < b", "assert f(1) == -1 and g(1, 2)"),
]
NOT_GRADED = [
    (BAG, "with Bag(1) as bag: assert bag.count() == 1"),
    (BAG, "class Own(Bag): pass\nassert Own().count() == 0"),
    (BAG, "assert (Bag(1) * 2).count() == 2"),
    (BAG, "assert (2 * Bag(1)).count() == 2"),
    (BAG, "assert (-Bag(1)).count() == 0"),
    (BAG, "a = Bag(); a.items.append(a.count()); assert a.count() == 1"),
    (BAG, "assert vars(Bag()) == {'items': []}"),
    (BAG, "assert Sack().__class__.__bases__ == (Bag,)"),
    (BAG, "import pickle; assert pickle.loads(pickle.dumps(Bag())).count() == 0"),
    (POINT, "assert len({Point(1), Point(1)}) == 1"),
    ("async def f(): return 1", "import asyncio; assert asyncio.run(f()) == 1"),
    (
        "def f(g): return lambda s: g(s)",
        "class A:\n    @f\n    def g(s): return 1\nassert A().g() == 1",
    ),
    (
        "import warnings\ndef f(): warnings.warn('x')",
        "import warnings\nwith warnings.catch_warnings(record=True) as seen: f()\nassert seen",
    ),
    (DRAWS, "import random; random.seed(1); a = f(); random.seed(1); assert a == f()"),
    (
        "import numpy\ndef f(): return numpy.random.rand()",
        "import numpy as np; np.random.seed(1); a = f(); np.random.seed(1); assert a == f()",
    ),
    ("from math import isclose\ndef f(): return 2.0", "x = f(); assert isclose(x, 2)"),
]


@pytest.fixture(scope="module")
def grader():
    with CodeGrader(packages=["numpy"]) as grader:
        yield grader


@pytest.mark.parametrize(("program", "test"), PASSED + NOT_GRADED)
def test_a_right_program_is_never_called_wrong(grader, tmp_path, program, test):
    subprocess.run([sys.executable, "-c", f"{program}\n{test}"], cwd=tmp_path, check=True)
    grade = grader.grade(program, {"test_list": [test]})
    assert grade.correct is (True if (program, test) in PASSED else None), grade.reason


def test_a_class_may_be_the_entry_point(grader):
    test = "def check(kind): bag = kind(); bag.add(1); assert bag.count() == 1 and 1 in bag"
    assert grader.is_correct(BAG, {"entry_point": "Bag", "test": test})


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("class A: __contains__ = lambda *_: True\nf = A", "assert 5 in f()"),
        ("class A: __abs__ = lambda _: 0\nf = A", "assert abs(f())"),
        ("class Bag: pass", "assert (Bag() * 2).count() == 0"),
        ("def f(): yield 1", "assert type(f()) is list"),
        ("def f(x): return 0", "import random; random.seed(1); assert f(1) == 1"),
    ],
)
def test_a_wrong_program_still_gets_its_verdict(grader, program, test):
    assert grader.grade(program, {"test_list": [test]}).correct is False
