"""A tour of school and contest mathematics.

sympy imports much of itself, and builds many of its tables, on first use. Whatever is done here
is not done again in each session.
"""

from collections.abc import Iterator

import sympy as s

p, q, r = s.symbols("p q r")
k = s.Symbol("k", integer=True, positive=True)
w = s.Symbol("w", real=True)
half = s.Rational(1, 2)


def algebra() -> Iterator[object]:
    yield s.solve([s.Eq(3 * p + q, 17), s.Eq(p - 2 * q, 1)], [p, q])
    yield s.solve([p * q - 21, p + q - 10], dict=True)
    yield s.solve(2 * p**2 - 7 * p - 1, p), s.solve(p**2 + p + 3), s.roots(p**3 - 27)
    yield s.solve(0.25 * p + 1.5 - 9), s.solve(1 / p + 1 / (p + 6) - half / 2)
    yield s.solve(s.sqrt(p + 7) - p + 5), s.solve(3**p - 243), s.solve(s.log(p, 7) - 2)
    yield s.solve(s.Abs(w - 4) - 9), s.solve(w**2 - 5 * w < 14), s.solve([w > 3, 2 * w <= 19])
    yield s.solveset(p**2 - 13, p, s.S.Reals), s.linsolve([p + q - 9, p - q - 5], p, q)
    yield s.expand((p + 2 * q - r) ** 3), s.factor(p**4 - 81 * q**4), s.collect(p * q + p * r, p)
    yield s.simplify((p**2 - 49) / (p + 7)), s.apart(1 / (p**2 - 9)), s.together(1 / p + 1 / q)
    yield s.simplify(s.sqrt(75) / (2 + s.sqrt(3))), s.nsimplify(0.375), s.div(p**3 + 5, p - 1)
    yield s.Poly(p**3 - 6 * p + 2, p).all_coeffs(), s.nsolve(p**3 - 11, p, 2)
    yield s.Piecewise((p, p > 2), (-p, True)).subs(p, 7), s.Max(half, s.sqrt(2)), s.floor(s.pi * 9)


def analysis() -> Iterator[object]:
    yield s.diff(s.exp(p) * s.sin(p) / p, p), s.integrate(p**2 + s.cos(p), (p, 0, 3))
    yield s.limit(s.sin(3 * p) / p, p, 0), s.series(s.log(1 + p), p, 0, 3)
    yield s.summation(k**2 + half**k, (k, 1, 12)), s.Sum(3**-k, (k, 1, s.oo)).doit()
    yield s.simplify(s.sin(p) ** 2 + s.cos(p) ** 2), s.expand_trig(s.cos(2 * p))
    yield s.solve(2 * s.cos(p) - 1), s.tan(s.pi / 12), s.acos(half), s.atan2(1, -1), s.deg(s.pi / 5)
    yield s.expand((2 + 5 * s.I) ** 3), s.Abs(5 - 12 * s.I), s.arg(1 + s.I), s.conjugate(p + s.I)
    yield s.N(s.sqrt(11) + s.log(13) * s.E, 20), float(s.sin(1)), round(s.Float(2.718), 1)


def structures() -> Iterator[object]:
    matrix, vector = s.Matrix([[4, 1, 0], [2, 3, 0], [0, 0, 7]]), s.Matrix([1, p, 5])
    yield matrix.inv(), matrix.det(), matrix**2 * vector, matrix.eigenvals(), matrix.rref()
    yield vector.cross(matrix[:, 0]).norm(), vector.dot(vector), s.solve(matrix * vector - vector)
    yield s.factorint(9240), s.divisors(84), s.isprime(8191), s.mod_inverse(7, 31), s.lcm(18, 30)
    yield s.binomial(11, 4), s.factorial(9), s.Mod(k, 5), s.gcd(p**2 - 1, p + 1)
    yield s.Interval(1, 8) & s.Interval.open(3, s.oo) | s.FiniteSet(0)
    yield s.Point(1, 7).distance(s.Point(4, 3)), s.Triangle((0, 0), (6, 0), (1, 5)).area
    yield s.sympify("p**2/3"), s.latex(s.sqrt(p) / 3), s.pretty(p**2 / q)


def tour() -> list[object]:
    return [*algebra(), *analysis(), *structures()]
