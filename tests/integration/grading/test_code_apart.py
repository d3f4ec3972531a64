"""Tests that run apart from a right program give one process's verdict, or none."""

import subprocess
import sys

import pytest

from dart_exec import CodeGrader

pytestmark = pytest.mark.programs

BAG = """
class Bag:
    def __init__(self, *items): self.items = list(items)
    def add(self, item): self.items.append(item)
    def size(self): return len(self.items)
    def find(self, item): return self.items.index(item)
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
class Debt(ValueError, KeyError):
    def twice(self): return 2 * self.amount
    def __init__(self, amount): self.amount = amount
    def __str__(self): return f"{self.amount} short"
def f(): raise Debt(3)
"""
YES = """
class Yes:
    __init__ = lambda *_: None
    f = g = lambda self: self
    __contains__ = __eq__ = __sub__ = startswith = equals = lambda *_: True
"""
GROUPS = "from collections import defaultdict\ndef f(): return defaultdict(list, {1: [3, 1]})"
BOOK = "class Book: title = 'x'\ndef f(): return Book()"
STACK = "class Stack(list):\n    def push(self, item): self.append(item)"
LEVEL = "import enum\nclass Level(str, enum.Enum): A = 'a'"
PAIR = "import collections\ndef f(): return collections.namedtuple('Pair', 'x')(1)"
COUNTER = "from collections import Counter\ndef f(): return Counter('a')"
YIELDS = "def f(): yield 1"
DRAWS = "import random\ndef f(): return random.randrange(10 ** 6)"

PASSED = [
    (BAG, "a = Bag(); a.add(1); assert 1 in a and 2 not in a"),
    (BAG, "assert [*reversed(Bag(1, 2))] == [2, 1] and f'{Bag():x}' == 'x'"),
    (BAG, "assert Bag.split('ab').items == ['a', 'b']"),
    (BAG, "import copy; a = Bag(); b = copy.deepcopy(a); b.add(1); assert a.items == []"),
    (BAG, "import copy; a = Bag(); b = copy.copy(a); b.add(1); assert a.items == [1]"),
    (BAG, "a = Bag(); del a.items; assert not hasattr(a, 'items') and 'add' in dir(a)"),
    (BAG, "assert type(Bag()) is Bag and type(Bag()).__name__ == 'Bag' and type(1) is int"),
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
    (BAG, "a = Bag(2); a.add(1); assert a.find(1) == 1"),
    (BOOK, "assert f().title == 'x'"),
    (STACK, "s = Stack(); s.push(1); assert len(s) == 1 and s == [1] and isinstance(s, list)"),
    (COUNTER, "assert f() + f() == {'a': 2} and str(f()).startswith('Counter')"),
    (LEVEL, "assert Level('a') is Level.A and Level.A == 'a' and str(Level.A) == 'Level.A'"),
    (LEVEL, "assert Level.A.value == 'a'"),
    (PAIR, "assert repr(f()) == 'Pair(x=1)'"),
    ("def f(): return {1: 2}.keys()", "assert 1 in f() and f() != [1]"),
    ("def f(x): return next(x)", "try: f(iter([]))\nexcept StopIteration: pass"),
    ("def f(): 'Text.'", "f(); assert f.__doc__ == 'Text.'"),
    (PAIR.replace("'x'", "'count'"), "assert f().count == 1 and f().index(1) == 0"),
    ("def f(d): d['a'] += 1", "import collections as c; f(d := c.defaultdict(int)); assert d['a']"),
    (GROUPS, "r = f(); r[1].sort(); assert r == {1: [1, 3]} and r[2] == []"),
    (GROUPS, "import json; assert json.dumps(f()) and f().keys() == {1}"),
    ("from collections import deque\ndef f(): return deque([1], 2)", "assert f().maxlen == 2"),
    ("def f(x): x[1].append(1)", "x = 'a', []; f(x); assert x == ('a', [1])"),
    ("def f(): return [2, 1]", "x = [1]; x.append(2); r = f(); r.sort(); assert r == x"),
    ("def f(x): x.pop(); return x[:]", "x = [1]; x.append(2); assert f(f(x)) == []"),
    ("class Solution:\n    def partition(s, x): return x", "assert Solution().partition(1) == 1"),
    ("def f(): return {'a': 1}", "from collections import *; assert f() == Counter('a')"),
    ("f = type", "assert f(1) is int"),
    ("def f(g): g(1)", "seen = []; f(seen.append); assert seen == [1]"),
    ("def f(g, h): return g is h, g.__name__", "def g(): pass\nassert f(g, g) == (True, 'g')"),
    (
        "def f(d): d['b'] = d.a * 2",
        "import pandas as pd; d = pd.DataFrame({'a': [1]}); f(d); assert list(d.b) == [2]",
    ),
    ("def f(): open('x')", "try: f()\nexcept OSError as e: assert e.filename == 'x' in str(e)"),
    (DEBT, "try: f()\nexcept KeyError as e: assert e.twice() == 6"),
]
NOT_GRADED = [
    (BAG, "with Bag(1) as bag: assert bag.size() == 1"),
    (BAG, "class Own(Bag): pass\nassert Own().size() == 0"),
    (BAG, "assert (Bag(1) * 2).size() == 2"),
    (BAG, "assert (2 * Bag(1)).size() == 2"),
    (BAG, "assert (-Bag(1)).size() == 0"),
    (BAG, "a = Bag(); a.items.append(a.size()); assert a.size() == 1"),
    (BAG, "assert vars(Bag()) == {'items': []}"),
    (BAG, "assert Sack().__class__.__bases__ == (Bag,)"),
    (BAG, "import pickle; assert pickle.loads(pickle.dumps(Bag())).size() == 0"),
    (BAG, "assert 1 in Bag(1)"),
    (BAG + "def f(): return Bag(1)", "assert f().find(1) == 0"),
    (BAG, "assert not issubclass(Bag, int)"),
    (DEBT, "assert Debt(1).amount == 1"),
    (POINT + "def f(): return Point(1)", "assert f() == f()"),
    (POINT + "def f(): return Point(1)", "assert f() == Point(1)"),
    (
        "import pathlib\ndef f(): return pathlib.Path()",
        "import pathlib; assert f() == pathlib.Path()",
    ),
    ("def f(file): return file.read()", "import io; assert f(io.StringIO('a')) == 'a'"),
    ("n = 0\ndef f():\n    global n; n += 1", "f(); assert n == 1"),
    ("def f(): return [[0]] * 2", "m = f(); m[0][0] = 1; assert m[1] == [1]"),
    ("def f(m): return list(m)", "m = [[]]; assert f(m)[0] is m[0]"),
    (
        "import numpy\ndef f(): return numpy.matrix(1)",
        "import numpy; assert numpy.allclose(f(), 1)",
    ),
    ("def f(): pass", "f()\nif __name__ == '__main__': assert f() is None"),
    ("import collections as c\ndef f(): return c.UserList([1])", "assert f() == [1]"),
    (STACK + "\ndef f(): return Stack([[]])", "s = f(); s[0].append(1); assert s == [[1]]"),
    ("def f(): exit()", "try: f()\nexcept SystemExit: pass"),
    ("def f(): return 1\ndef norm(x): return x", "assert norm(f()) == norm(1)"),
    ("from fractions import Fraction\ndef f(): return 1", "assert Fraction(f()) == Fraction(1)"),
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
    with CodeGrader(packages=["numpy", "pandas"]) as grader:
        yield grader


@pytest.mark.parametrize(("program", "test"), PASSED + NOT_GRADED)
def test_a_right_program_is_never_called_wrong(grader, tmp_path, program, test):
    subprocess.run([sys.executable, "-c", f"{program}\n{test}"], cwd=tmp_path, check=True)
    grade = grader.grade(program, {"test_list": [test]})
    assert grade.correct is (True if (program, test) in PASSED else None), grade.reason


def test_a_class_may_be_the_entry_point(grader):
    test = "def check(kind): bag = kind(); bag.add(1); assert bag.size() == 1 and 1 in bag"
    assert grader.is_correct(BAG, {"entry_point": "Bag", "test": test})


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("class A: __abs__ = lambda _: 0\nf = lambda: A()", "assert abs(f())"),
        (YES, "assert abs(Yes().f() - 2) < 1e-6"),
        (YES, "assert Yes().f() == 2"),
        ("def f(): return {1: 2}.items()", "assert f() == {1: 2}"),
        (
            "import collections as c\ndef f(): return c.OrderedDict(a=1, b=2)",
            "assert f() == collections.OrderedDict(b=2, a=1)",
        ),
        ("def f(d): d['b'] = 1", "d = pd.DataFrame({'a': [1]}); f(d); assert list(d) == ['a']"),
        ("class Bag: pass", "assert (Bag() * 2).size() == 0"),
        ("def f(): yield 1", "assert type(f()) is list"),
        ("def f(x): return 0", "import random; random.seed(1); assert f(1) == 1"),
    ],
)
def test_a_wrong_program_still_gets_its_verdict(grader, program, test):
    assert grader.grade(program, {"test_list": [test]}).correct is False


@pytest.mark.parametrize(
    "test",
    [
        "assert 3 in Yes([1])",
        "assert 3 in Yes().f()",
        "assert Yes().f().startswith('a')",
        "yes = Yes(); result = yes.f(); yes.g; assert 3 in result",
        "result = Yes(); result.f; assert result.equals(1)",
    ],
)
def test_an_object_that_says_yes_to_everything_does_not_pass(grader, test):
    assert not grader.is_correct(YES, {"test_list": [test]})


def test_the_reason_quotes_the_line_of_check_that_failed(grader):
    test = "def check(f):\n    assert f(0) == 0\n    assert f(1) == 2"
    assert "assert f(1) == 2" in grader.grade("f = abs", {"entry_point": "f", "test": test}).reason
