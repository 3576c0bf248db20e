"""Test whether two sympy expressions are equal, by evaluating both at fixed points.

math-verify is only the fallback, for expressions with no finite value at any point: it rounds to six decimal places,
which makes all small numbers equal.
"""

import random
from collections.abc import Iterator

import math_verify
import sympy

_DISCRETE = (sympy.floor, sympy.ceiling, sympy.Mod, sympy.factorial, sympy.binomial, sympy.Sum, sympy.Product)
_PIECEWISE = (sympy.Abs, sympy.Max, sympy.Min)
_SCALES = (1, 2, 5, 50)
_WORKING_DIGITS = 300
_ROUND_OFF = sympy.Float("1e-100")
# What sympy raises on a well-formed formula that has no value it can compute.
_EVALUATION_ERRORS = (ArithmeticError, NotImplementedError, RecursionError, TypeError, ValueError)

Point = dict[sympy.Symbol, sympy.Rational]


def equal(reference: sympy.Expr, answer: sympy.Expr) -> bool:
    if reference == answer:
        return True
    compared = False
    for expected, found in _values_at_points(reference, answer):
        if not _is_zero(expected - found):
            return False
        compared = True
    if compared:
        return True
    return bool(math_verify.verify(reference, answer, timeout_seconds=None))


def constant_ratio(reference: sympy.Expr, answer: sympy.Expr) -> sympy.Expr | None:
    """Return answer / reference, if that is a non-zero constant."""
    if not reference.free_symbols:
        return None
    for expected, found in _values_at_points(reference, answer):
        if not _is_zero(expected) and not _is_zero(found):
            return found / expected if equal(reference * found, answer * expected) else None
    return None


def _values_at_points(*formulas: sympy.Expr) -> Iterator[list[sympy.Expr]]:
    """Yield the formulas' exact values at each test point where all are defined."""
    both = sympy.Tuple(*formulas)
    may_be_complex = both.has(sympy.I) or not both.free_symbols
    for point in _points(both):
        try:
            values = [formula.xreplace(point).doit() for formula in formulas]
            estimates = [value.evalf() for value in values]
        except _EVALUATION_ERRORS:
            continue
        if all(_is_finite_number(each) and (may_be_complex or each.is_real) for each in estimates):
            yield values


def _points(formulas: sympy.Tuple) -> list[Point]:
    """Return the test points, which are the same on every call. Each gives a value to every variable."""
    symbols = sorted(formulas.free_symbols, key=str)
    if not symbols:
        return [{}]
    if formulas.has(*_DISCRETE) or any(_alternates(power) for power in formulas.atoms(sympy.Pow)):
        return _integer_points(symbols)
    # Variables are positive, as in `sqrt(ab) = sqrt(a) sqrt(b)`, unless a formula has an abs, max or min.
    if formulas.has(*_PIECEWISE):
        return _rational_points(symbols, signs=[1, -1], repeats=8)
    return _rational_points(symbols, signs=[1], repeats=1)


def _integer_points(symbols: list[sympy.Symbol]) -> list[Point]:
    """Give each variable every integer to 60, since two formulas may differ only at, say, every fifth one."""
    rng = random.Random(0)
    shuffled = {symbol: rng.sample(range(1, 61), 60) for symbol in symbols}
    return [{symbol: sympy.Integer(shuffled[symbol][index]) for symbol in symbols} for index in range(60)]


def _rational_points(symbols: list[sympy.Symbol], signs: list[int], repeats: int) -> list[Point]:
    rng = random.Random(0)
    return [
        {symbol: sympy.Rational(rng.choice(signs) * scale * rng.randrange(101, 997), 997) for symbol in symbols}
        for scale in _SCALES * repeats
    ]


def _alternates(power: sympy.Pow) -> bool:
    """Return whether it is a power such as `(-1)^n`."""
    return bool(power.base.is_negative and power.exp.free_symbols)


def _is_finite_number(estimate: sympy.Expr) -> bool:
    return all(part.is_Number and part.is_finite for part in estimate.as_real_imag())


def _is_zero(difference: sympy.Expr) -> bool:
    """Return whether it is zero, or so tiny that evalf finds no significant digit. A merely small number has some."""
    parts = difference.evalf(30, maxn=_WORKING_DIGITS).as_real_imag()
    return all(part.is_zero or (not part.is_comparable and abs(part).n(2) < _ROUND_OFF) for part in parts)
