"""The transcripts that a benchmark runs: a JSONL file's, or a small set of our own."""

import json
import random
from pathlib import Path

from dart_exec import CodeExecCfg

_SOLUTIONS = [
    ["price, count = {a}, {b}\nprice * count", "price * count * 0.85"],
    ["import math\nmath.comb({a} + {b}, {a})", "_ % 1000", "math.gcd({a}, {b})"],
    ["def steps(n):\n    return n < 2 or 1 + steps(3 * n + 1 if n % 2 else n // 2)\nsteps({a})"],
    [
        "from sympy import Symbol, solve\nt = Symbol('t')\nroots = solve(t**2 - {a}*t - {b})",
        "roots",
        "sum(r**2 for r in roots).expand()",
    ],
    [
        "import sympy as sp\nu = sp.Symbol('u')\nf = (u - {a}) * (u + {b}) * u",
        "sp.diff(f, u).expand()",
        "sp.integrate(f, (u, 0, 2))",
    ],
    [
        "from fractions import Fraction\nFraction({a}, {b}) + Fraction(1, 3)",
        "1 / (Fraction(_) * 0)",
    ],
]


def load(path: Path | None, field: str = "text", rows: int | None = None) -> list[list[str]]:
    """Each transcript's cells."""
    if path is None:
        rng = random.Random(0)
        numbers = [{"a": rng.randint(2, 40), "b": rng.randint(2, 40)} for _ in range(rows or 120)]
        return [[code.format(**n) for code in rng.choice(_SOLUTIONS)] for n in numbers]
    lines = path.read_text("utf-8-sig").split("\n")
    cells = (CodeExecCfg().extract_cells(json.loads(line)[field]) for line in lines if line.strip())
    return [each for each in cells if each][:rows]
