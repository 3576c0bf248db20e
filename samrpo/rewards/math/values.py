"""Whether two single values match: words, numbers or formulas, with or without a unit."""

import re
from fractions import Fraction

import sympy

from samrpo.rewards.math.algebra import equal
from samrpo.rewards.math.expressions import expression
from samrpo.rewards.math.notation import same_text
from samrpo.rewards.math.numerals import Numeral, numeral
from samrpo.rewards.math.shapes import Value
from samrpo.rewards.math.units import conflict

# Units that are also numbers: 25% may be written 25 or 0.25.
_SCALES = {"%": sympy.Rational(1, 100), "°": sympy.pi / 180}
_WORDS = re.compile(r"\\text\{\(?([^{}]*?)\)?[. ]*\}|([a-zA-Z]{3,}(?: [a-zA-Z]+)*|[A-Z][a-z]|no)")
# No reference is a subtraction left undone, so `10-20` is a range there. An answer has to look like a date.
_DATE = re.compile(r"\d{4}([-/])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d{4}|(?=.*\b0\d)\d+(?: ?[-/] ?\d+)+")
_JOINED_NUMBERS = re.compile(rf"[\d.]+(?: ?- ?[\d.]+)+|\d+(?:/\d+){{2,}}|{_DATE.pattern}")


def same_value(reference: Value, answer: Value) -> bool:
    if same_text(reference.text, answer.text) and not conflict(reference.unit, answer.unit):
        return True
    if _JOINED_NUMBERS.fullmatch(reference.text) or _DATE.fullmatch(answer.text):
        return _fields(reference.text) == _fields(answer.text) and not conflict(reference.unit, answer.unit)
    if _same_words(reference.text, answer.text):
        return True
    if words(reference.text) and words(answer.text):
        return False  # As products of letters, anagrams would be equal.
    expected, found = formula(reference), formula(answer)
    if expected is None or found is None:
        return False
    written = numeral(reference.text)
    if not conflict(reference.unit, answer.unit) and _matches(expected, written, found):
        return True
    if {reference.unit, answer.unit} in ({"%", ""}, {"°", ""}, {"°", "rad"}):
        return _matches(expected, written, found * _SCALES.get(answer.unit, 1) / _SCALES.get(reference.unit, 1))
    return False


def formula(value: Value) -> sympy.Expr | None:
    if plain := numeral(value.text):
        return sympy.Rational(plain.value)
    return expression(value.text)


def words(text: str) -> str | None:
    """What an answer says, if it is a word, a phrase or the letter of a choice."""
    found = _WORDS.fullmatch(text)
    return found[1] or found[2] if found else None


def _fields(text: str) -> list[str]:
    """The parts of a date or range, with `01` as `1`. A plain `1/2` is neither, and stays whole."""
    text = re.sub(r"(?<![\d.])0(?=\d\b)| ", "", text)
    return re.split("[-/]" if text.count("/") > 1 else "-", text)


def _same_words(reference: str, answer: str) -> bool:
    expected, found = words(reference), words(answer)
    return bool(expected or found) and same_text((expected or reference).lower(), (found or answer).lower())


def _matches(expected: sympy.Expr, written: Numeral | None, found: sympy.Expr) -> bool:
    if not written or not written.tolerance:
        return equal(expected, found)
    estimate = found if found.is_Rational else found.evalf(50)
    if not (estimate.is_Rational or estimate.is_Float):
        return False
    exact = sympy.Rational(estimate)
    return written.admits(Fraction(exact.p, exact.q))
