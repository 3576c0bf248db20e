"""Whether an answer matches a reference, part by part. Both are tidied text.

Equations and inequalities: when two say the same, and when one stands for a value or an interval.

Whether two single values match: words, numbers or formulas, with or without a unit.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

import sympy

from samrpo.rewards.math.algebra import constant_ratio, equal
from samrpo.rewards.math.expressions import expression, is_label
from samrpo.rewards.math.notation import Numeral, conflict, numeral, same_text, without_grouping
from samrpo.rewards.math.structure import Ordered, Relation, Shape, Unordered, Value, shape

# Units that are also numbers: 25% may be written 25 or 0.25.
_SCALES = {"%": sympy.Rational(1, 100), "°": sympy.pi / 180}
_WORDS = re.compile(r"\\text\{\(?([^{}]*?)\)?[. ]*\}|([a-zA-Z]{3,}(?: [a-zA-Z]+)*|[A-Z][a-z]|no)")
# No reference is a subtraction left undone, so `10-20` is a range there. An answer has to look like a date.
_DATE = re.compile(r"\d{4}([-/])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d{4}|(?=.*\b0\d)\d+(?: ?[-/] ?\d+)+")
_JOINED_NUMBERS = re.compile(rf"[\d.]+(?: ?- ?[\d.]+)+|\d+(?:/\d+){{2,}}|{_DATE.pattern}")


def equivalent(reference: str, answer: str) -> bool:
    joined_reference, joined_answer = without_grouping(reference), without_grouping(answer)
    try:
        if _same(shape(joined_reference), shape(joined_answer)):
            return True
        # `100,200` is a list after all if the other side is one.
        one_is_grouped = (joined_reference == reference) != (joined_answer == answer)
        return one_is_grouped and _same(shape(reference), shape(answer))
    except RecursionError:  # Hundreds of nested brackets.
        return False


def unreadable_part(reference: str) -> str | None:
    """The first value in a reference that is neither words nor a formula."""
    values = _values(shape(without_grouping(reference)))
    return next((value.text for value in values if not words(value.text) and formula(value) is None), None)


def _values(whole: Shape) -> Iterator[Value]:
    if isinstance(whole, Value):
        yield whole
    else:
        for item in whole.items[1:] if label(whole) else whole.items:
            yield from _values(item)


def _same(reference: Shape, answer: Shape) -> bool:
    match reference, answer:
        case Value(), Value():
            return same_value(reference, answer)
        case Relation(), Relation():
            return _same_relation(reference, answer)
        case Relation(items=(Value("|z|"), _)), _:  # A circle, and not its radius.
            return False
        case Relation(), Unordered() if _names_each_item(answer) and (named := _unpacked(reference)):
            return _same(named, answer)
        case Unordered(), Relation() if _names_each_item(reference) and (named := _unpacked(answer)):
            return _same(reference, named)
        case Relation(), _:
            return any(_same(value, answer) for value in stated_values(reference))
        case _, Relation():
            return any(_same(reference, value) for value in stated_values(answer))
        case Ordered(), Ordered():
            return reference.kind == answer.kind and _in_order(reference.items, answer.items)
        case Unordered(), Unordered() if _names_each_item(reference) and not any(map(label, answer.items)):
            return _in_order(reference.items, answer.items)
        case Unordered(), Unordered():
            return _names_keep_their_order(reference, answer) and _in_any_order(reference.items, answer.items)
        case Ordered(kind="()"), Unordered(is_set=False):
            return not _names_are_swapped(answer) and _in_order(reference.items, answer.items)
        case Unordered(), Ordered(kind="()"):
            return _names_each_item(reference) and _in_order(reference.items, answer.items)
        case Ordered(kind="ratio", items=(Value(top, ""), Value(bottom, ""))), Value():
            return same_value(Value(rf"\frac{{{top}}}{{{bottom}}}"), answer)
        case Value(), Ordered(kind="ratio", items=(Value(top, ""), Value(bottom, ""))):
            return same_value(reference, Value(rf"\frac{{{top}}}{{{bottom}}}"))
        case Value(), Ordered(kind="time", items=(Value(top, ""), Value(bottom, ""))):  # `4:25` for 4/25
            is_ratio = math.gcd(int(top), int(bottom)) == 1 and not bottom.startswith("0")
            return is_ratio and same_value(reference, Value(f"{top}/{bottom}"))
    return False


def _same_relation(reference: Relation, answer: Relation) -> bool:
    if reference.signs == answer.signs and _in_order(reference.items, answer.items):
        return True
    expected_name, found_name = label(reference), label(answer)
    if expected_name and found_name and _same(expected_name, found_name):
        return any(_same(value, answer) for value in stated_values(reference))
    if expected_name and not set(answer.signs) & {"=", "≈"}:  # `x ∈ [0, 1]` and `0 ≤ x ≤ 1`
        return expected_name in answer.items and _same(reference.items[-1], answer)
    if found_name and not set(reference.signs) & {"=", "≈"}:
        return found_name in reference.items and _same(reference, answer.items[-1])
    return rearranged(reference, answer)


def _names_each_item(listed: Unordered) -> bool:
    """True of `x = 1, y = 2`, where order matters once the names are left out."""
    names = {label(item) for item in listed.items}
    return None not in names and len(names) == len(listed.items)


def _unpacked(relation: Relation) -> Unordered | None:
    """Write `(x, y) = (1, 2)` as `x = 1, y = 2`."""
    match relation:
        case Relation((Ordered(names), Ordered(values)), ("=",)) if label(relation) and len(names) == len(values):
            return Unordered(tuple(Relation(pair, ("=",)) for pair in zip(names, values, strict=True)))
    return None


def _names(listed: Shape) -> tuple[str, ...]:
    items = listed.items if isinstance(listed, Unordered) else ()
    return tuple(re.sub("[{} ]", "", name.text) for item in items if isinstance(name := label(item), Value))


def _names_are_swapped(listed: Unordered) -> bool:
    """True of `y = 1, x = 2`, which is not the tuple `(1, 2)`. Names such as `n, k` may come in any order."""
    names = _names(listed)
    if len({name[:-1] for name in names}) != 1:
        return False
    ends = [ord(name[-1]) for name in names]
    return max(ends) - min(ends) == len(ends) - 1 and ends != sorted(ends)


def _names_keep_their_order(reference: Unordered, answer: Unordered) -> bool:
    """Whether solutions that stand for tuples all list their names in one order."""
    orders = [{names for item in side.items if (names := _names(item))} for side in (reference, answer)]
    return all(orders) or max(map(len, orders)) <= 1


def _in_order(expected: Sequence[Shape], found: Sequence[Shape]) -> bool:
    return len(expected) == len(found) and all(map(_same, expected, found))


def _in_any_order(expected: Sequence[Shape], found: Sequence[Shape]) -> bool:
    if len(expected) != len(found):
        return False
    unused = list(found)
    for item in expected:
        partner = next((candidate for candidate in unused if _same(item, candidate)), None)
        if partner is None:
            return False
        unused.remove(partner)
    return True


def label(shape: Shape) -> Shape | None:
    """The `x` of `x = 5`, or the `(x, y)` of `(x, y) = (1, 2)`."""
    if isinstance(shape, Relation) and set(shape.signs) <= {"=", "≈"} and _is_name(shape.items[0]):
        return shape.items[0]
    return None


def stated_values(relation: Relation) -> list[Shape]:
    """What a relation gives as the answer: 5 for `x = 5` or `2 + 3 = 5`, but nothing for `2x + y = 5`."""
    if not set(relation.signs) <= {"=", "≈"}:
        return _interval(relation)
    sides = list(relation.items[1:] if label(relation) else relation.items)
    signs = relation.signs[len(relation.items) - len(sides) :]
    # A chain must hold, or `1 = 2 = 3` would be three guesses.
    links = zip(signs, pairwise(sides), strict=True)
    if all(_holds(left, sign, right) for sign, (left, right) in links):
        return sides
    return [sides[-1]] if label(relation) and relation.is_equation else []


def rearranged(reference: Relation, answer: Relation) -> bool:
    """Whether terms have only been moved across the sign, or both sides scaled."""
    if reference.signs != answer.signs or len(reference.signs) > 1:
        return False
    expected, found = _difference(reference), _difference(answer)
    ratio = None if expected is None or found is None else constant_ratio(expected, found)
    return ratio is not None and (reference.signs[0] in "=≠" or bool(ratio.evalf().is_positive))


def _is_name(shape: Shape) -> bool:
    if isinstance(shape, Ordered):
        return all(map(_is_name, shape.items))
    return isinstance(shape, Value) and is_label(shape.text)


def _holds(left: Shape, sign: str, right: Shape) -> bool:
    if not isinstance(left, Value) or not isinstance(right, Value):
        return False
    if sign == "=":
        return same_value(right, left)
    exact, rounded = formula(left), formula(right)
    if exact is None or rounded is None or exact.free_symbols or rounded.free_symbols:
        return False
    return bool(abs(exact - rounded).evalf() <= abs(exact).evalf() / 20)


def _interval(relation: Relation) -> list[Shape]:
    if not set(relation.signs) <= {"<", "≤"}:
        return []
    items, signs = relation.items, relation.signs
    if len(items) == 2 and _is_name(items[0]):
        items, signs = (Value(r"-\infty"), *items), ("<", *signs)
    elif len(items) == 2:
        items, signs = (*items, Value(r"\infty")), (*signs, "<")
    if len(items) != 3 or not _is_name(items[1]):
        return []
    kind = ("[" if signs[0] == "≤" else "(") + ("]" if signs[1] == "≤" else ")")
    return [Ordered((items[0], items[2]), kind)]


def _difference(relation: Relation) -> sympy.Expr | None:
    left, right = (formula(side) if isinstance(side, Value) and not side.unit else None for side in relation.items)
    return None if left is None or right is None else left - right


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
