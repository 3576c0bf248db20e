"""Test whether an answer matches a reference: parse both into trees, and compare them node by node.

Both are normalised text. This module imports sympy, so only the worker processes load it.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

import sympy

from samrpo.rewards.math.algebra import constant_ratio, equal
from samrpo.rewards.math.expressions import is_name, parse_expression
from samrpo.rewards.math.notation import Number, parse_number, same_text, strip_thousands_commas, units_conflict
from samrpo.rewards.math.structure import Node, Ordered, Relation, Unordered, Value, parse_structure

# Units that are also numbers: 25% may be written 25 or 0.25.
_SCALES = {"%": sympy.Rational(1, 100), "°": sympy.pi / 180}
_WORDS = re.compile(
    r"\\text\{\(?([^{}]*?)\)?[. ]*\}"  # Group 1: `\text{(B)}` or `\text{no solution}`.
    r"|((?:[a-zA-Z]{3,}|[Nn]o)(?: [a-zA-Z]+)*"  # Group 2: a bare `even` or `no solution`,
    r"|[A-Z][a-z])"  # or an element's symbol, such as `Fe`.
)
_DATE = re.compile(
    r"\d{4}([-/])\d\d?\1\d\d?"  # `2024-1-31`
    r"|\d\d?([-/])\d\d?\2\d{4}"  # `1/31/2024`
    r"|(?=.*\b0\d)\d+(?: ?[-/] ?\d+)+"  # Any such fields of which one has a leading zero, as in `01-31`.
)
# A date, `1/2/3`, or `10-20`. In a reference, that is a range, never a subtraction.
_JOINED_NUMBERS = re.compile(rf"[\d.]+(?: ?- ?[\d.]+)+|\d+(?:/\d+){{2,}}|{_DATE.pattern}")
_EQUALS = {"=", "≈"}


def equivalent(reference: str, answer: str) -> bool:
    """Return whether the answer means the same as the reference."""
    joined_reference = strip_thousands_commas(reference)
    joined_answer = strip_thousands_commas(answer)
    try:
        if _same(parse_structure(joined_reference), parse_structure(joined_answer)):
            return True
        # `100,200` is a list after all if the other side is one.
        reference_is_grouped = joined_reference != reference
        answer_is_grouped = joined_answer != answer
        only_one_is_grouped = reference_is_grouped != answer_is_grouped
        return only_one_is_grouped and _same(parse_structure(reference), parse_structure(answer))
    except RecursionError:  # Hundreds of nested brackets.
        return False


def unparsable_part(reference: str) -> str | None:
    """Return the first value in the reference that is neither words nor a formula, if there is one."""
    for value in _leaves(parse_structure(strip_thousands_commas(reference))):
        if not _as_words(value.text) and _to_sympy(value) is None:
            return value.text
    return None


def _leaves(node: Node) -> Iterator[Value]:
    """Yield the values in a tree, but not the names that they are assigned to."""
    if isinstance(node, Value):
        yield node
        return
    items = node.items[1:] if _assigned_name(node) else node.items
    for item in items:
        yield from _leaves(item)


# Lists, tuples and sets


def _same(reference: Node, answer: Node) -> bool:
    """Return whether two trees match. The examples are a reference, and then an answer that matches it."""
    match reference, answer:
        case Value(), Value():
            return _same_value(reference, answer)
        case Relation(), Relation():
            return _same_relation(reference, answer)
        case Relation(items=(Value("|z|"), _)), _:  # A circle, and not its radius.
            return False

        # `(x, y) = (1, 2)` and `y = 2, x = 1`, either way round
        case Relation(), Unordered() if _names_each_item(answer) and _assigns_a_tuple(reference):
            return _same(_unpacked(reference), answer)
        case Unordered(), Relation() if _names_each_item(reference) and _assigns_a_tuple(answer):
            return _same(reference, _unpacked(answer))

        # `x = 5` and `5`, either way round
        case Relation(), _:
            return any(_same(value, answer) for value in _stated_values(reference))
        case _, Relation():
            return any(_same(reference, value) for value in _stated_values(answer))

        case Ordered(), Ordered():
            return reference.kind == answer.kind and _in_order(reference.items, answer.items)
        case Unordered(), Unordered() if _names_each_item(reference) and not any(map(_assigned_name, answer.items)):
            return _in_order(reference.items, answer.items)  # `x = 1, y = 2` and `1, 2`
        case Unordered(), Unordered():  # `1, 2` and `2, 1`
            return _names_keep_their_order(reference, answer) and _in_any_order(reference.items, answer.items)
        case Ordered(kind="()"), Unordered(is_set=False):  # `(1, 2)` and `x = 1, y = 2`
            return not _names_are_swapped(answer) and _in_order(reference.items, answer.items)
        case Unordered(), Ordered(kind="()"):  # `x = 1, y = 2` and `(1, 2)`
            return _names_each_item(reference) and _in_order(reference.items, answer.items)

        # `2:3` and `2/3`, either way round
        case Ordered(kind="ratio", items=(Value(top, ""), Value(bottom, ""))), Value():
            return _same_value(Value(rf"\frac{{{top}}}{{{bottom}}}"), answer)
        case Value(), Ordered(kind="ratio", items=(Value(top, ""), Value(bottom, ""))):
            return _same_value(reference, Value(rf"\frac{{{top}}}{{{bottom}}}"))
        case Value(), Ordered(kind="time", items=(Value(top, ""), Value(bottom, ""))):  # `4/25` and `4:25`
            is_ratio = math.gcd(int(top), int(bottom)) == 1 and not bottom.startswith("0")
            return is_ratio and _same_value(reference, Value(f"{top}/{bottom}"))
    return False


def _same_relation(reference: Relation, answer: Relation) -> bool:
    if reference.signs == answer.signs and _in_order(reference.items, answer.items):
        return True
    expected_name = _assigned_name(reference)
    found_name = _assigned_name(answer)
    if expected_name and found_name and _same(expected_name, found_name):
        return any(_same(value, answer) for value in _stated_values(reference))
    if expected_name and _EQUALS.isdisjoint(answer.signs):  # `x ∈ [0, 1]` and `0 ≤ x ≤ 1`
        return expected_name in answer.items and _same(reference.items[-1], answer)
    if found_name and _EQUALS.isdisjoint(reference.signs):
        return found_name in reference.items and _same(reference, answer.items[-1])
    return _is_rearrangement(reference, answer)


def _names_each_item(listed: Unordered) -> bool:
    """Return whether each item assigns a different name, as in `x = 1, y = 2`. Without the names, order matters."""
    names = {_assigned_name(item) for item in listed.items}
    return None not in names and len(names) == len(listed.items)


def _assigns_a_tuple(relation: Relation) -> bool:
    match relation:
        case Relation((Ordered(names), Ordered(values)), ("=",)):
            return _assigned_name(relation) is not None and len(names) == len(values)
    return False


def _unpacked(relation: Relation) -> Unordered:
    """Write `(x, y) = (1, 2)` as `x = 1, y = 2`."""
    names, values = relation.items
    assert isinstance(names, Ordered) and isinstance(values, Ordered)
    return Unordered(tuple(Relation(pair, ("=",)) for pair in zip(names.items, values.items, strict=True)))


def _names(listed: Node) -> tuple[str, ...]:
    """Return the names that a list assigns, without braces or spaces: `x_1` and `y` for `x_{1} = 1, y = 2`."""
    if not isinstance(listed, Unordered):
        return ()
    names = [_assigned_name(item) for item in listed.items]
    return tuple(re.sub("[{} ]", "", name.text) for name in names if isinstance(name, Value))


def _names_are_swapped(listed: Unordered) -> bool:
    """Return True for `y = 1, x = 2`, which is not `(1, 2)`. Unrelated names, such as `n, k`, have no order."""
    names = _names(listed)
    # Related names differ only in their last character, and those are consecutive: `x, y` or `a_1, a_2`.
    stems = {name[:-1] for name in names}
    if len(stems) != 1:
        return False
    ends = [ord(name[-1]) for name in names]
    are_consecutive = max(ends) - min(ends) == len(ends) - 1
    return are_consecutive and ends != sorted(ends)


def _names_keep_their_order(reference: Unordered, answer: Unordered) -> bool:
    """Return whether both sides name their solutions' variables, or else any names always come in one order.

    `(x = 1, y = 2), (y = 3, x = 4)` changes its order, so it cannot be matched to solutions without names.
    """
    expected = _orders_of_names(reference)
    found = _orders_of_names(answer)
    if expected and found:
        return True
    return len(expected) <= 1 and len(found) <= 1


def _orders_of_names(solutions: Unordered) -> set[tuple[str, ...]]:
    orders = [_names(solution) for solution in solutions.items]
    return {order for order in orders if order}


def _in_order(expected: Sequence[Node], found: Sequence[Node]) -> bool:
    return len(expected) == len(found) and all(map(_same, expected, found))


def _in_any_order(expected: Sequence[Node], found: Sequence[Node]) -> bool:
    if len(expected) != len(found):
        return False
    unused = list(found)
    for item in expected:
        partner = next((candidate for candidate in unused if _same(item, candidate)), None)
        if partner is None:
            return False
        unused.remove(partner)
    return True


# Equations and inequalities


def _assigned_name(node: Node) -> Node | None:
    """Return the `x` of `x = 5`, or the `(x, y)` of `(x, y) = (1, 2)`."""
    if isinstance(node, Relation) and _EQUALS.issuperset(node.signs) and _is_name_or_names(node.items[0]):
        return node.items[0]
    return None


def _stated_values(relation: Relation) -> list[Node]:
    """Return the values that a relation gives: 5 for `x = 5` or `2 + 3 = 5`, but none for `2x + y = 5`."""
    if not _EQUALS.issuperset(relation.signs):
        return _as_interval(relation)
    has_name = _assigned_name(relation) is not None
    first = 1 if has_name else 0
    sides = list(relation.items[first:])
    # Every link must be true, or `1 = 2 = 3` would count as three guesses.
    links = zip(relation.signs[first:], pairwise(sides), strict=True)
    if all(_holds(left, sign, right) for sign, (left, right) in links):
        return sides
    return [sides[-1]] if has_name and relation.is_equation else []


def _is_rearrangement(reference: Relation, answer: Relation) -> bool:
    """Return whether the two differ only by moving terms across the sign, or by scaling both sides."""
    if reference.signs != answer.signs or len(reference.signs) > 1:
        return False
    expected = _difference(reference)
    found = _difference(answer)
    if expected is None or found is None:
        return False
    ratio = constant_ratio(expected, found)
    if ratio is None:
        return False
    return reference.signs[0] in "=≠" or bool(ratio.evalf().is_positive)  # A negative one turns an inequality round.


def _is_name_or_names(node: Node) -> bool:
    if isinstance(node, Ordered):
        return all(map(_is_name_or_names, node.items))
    return isinstance(node, Value) and is_name(node.text)


def _holds(left: Node, sign: str, right: Node) -> bool:
    """Return whether `left = right` is true, or `left ≈ right` is true to within 5%."""
    if not isinstance(left, Value) or not isinstance(right, Value):
        return False
    if sign == "=":
        return _same_value(right, left)
    exact = _to_sympy(left)
    rounded = _to_sympy(right)
    if exact is None or rounded is None or exact.free_symbols or rounded.free_symbols:
        return False
    return bool(abs(exact - rounded).evalf() <= abs(exact).evalf() / 20)


def _as_interval(relation: Relation) -> list[Node]:
    """Write `0 < x ≤ 1` or `x < 1` as an interval. Return [] for any other relation."""
    if not set(relation.signs) <= {"<", "≤"}:
        return []
    match relation:
        case Relation((name, high), (sign,)) if _is_name_or_names(name):
            return [_interval(Value(r"-\infty"), "<", sign, high)]
        case Relation((low, name), (sign,)) if _is_name_or_names(name):
            return [_interval(low, sign, "<", Value(r"\infty"))]
        case Relation((low, name, high), (low_sign, high_sign)) if _is_name_or_names(name):
            return [_interval(low, low_sign, high_sign, high)]
    return []


def _interval(low: Node, low_sign: str, high_sign: str, high: Node) -> Ordered:
    opening = "[" if low_sign == "≤" else "("
    closing = "]" if high_sign == "≤" else ")"
    return Ordered((low, high), opening + closing)


def _difference(relation: Relation) -> sympy.Expr | None:
    """Return the left side less the right, if both are formulas without a unit."""
    left, right = map(_as_formula, relation.items)
    return None if left is None or right is None else left - right


def _as_formula(node: Node) -> sympy.Expr | None:
    return _to_sympy(node) if isinstance(node, Value) and not node.unit else None


# Single values


def _same_value(reference: Value, answer: Value) -> bool:
    """Return whether two words, dates, numbers or formulas match, allowing for their units."""
    units_agree = not units_conflict(reference.unit, answer.unit)
    if same_text(reference.text, answer.text) and units_agree:
        return True
    if _JOINED_NUMBERS.fullmatch(reference.text) or _DATE.fullmatch(answer.text):
        return _date_fields(reference.text) == _date_fields(answer.text) and units_agree
    if _same_words(reference.text, answer.text):
        return True
    if _as_words(reference.text) and _as_words(answer.text):
        return False  # As products of letters, anagrams would be equal.

    expected = _to_sympy(reference)
    found = _to_sympy(answer)
    if expected is None or found is None:
        return False
    written = parse_number(reference.text)
    if units_agree and _equal_within_tolerance(expected, written, found):
        return True
    units_convert = {reference.unit, answer.unit} in ({"%", ""}, {"°", ""}, {"°", "rad"})
    if units_convert:
        converted = found * _SCALES.get(answer.unit, 1) / _SCALES.get(reference.unit, 1)
        return _equal_within_tolerance(expected, written, converted)
    return False


def _to_sympy(value: Value) -> sympy.Expr | None:
    plain = parse_number(value.text)
    if plain:
        return sympy.Rational(plain.value)
    return parse_expression(value.text)


def _as_words(text: str) -> str | None:
    r"""Return the text without its `\text{}`, if it is a word, a phrase or a choice's letter. Otherwise, None."""
    found = _WORDS.fullmatch(text)
    if not found:
        return None
    in_text, bare = found.groups()
    return in_text or bare


def _date_fields(text: str) -> list[str]:
    """Split a date or range into its fields, with `01` as `1`. The fraction `1/2` stays whole."""
    text = re.sub(r"(?<![\d.])0(?=\d\b)| ", "", text)
    return re.split("[-/]" if text.count("/") > 1 else "-", text)


def _same_words(reference: str, answer: str) -> bool:
    """Return whether either is words, and both are the same text but for case and spaces."""
    expected = _as_words(reference)
    found = _as_words(answer)
    if not expected and not found:
        return False
    return same_text((expected or reference).lower(), (found or answer).lower())


def _equal_within_tolerance(expected: sympy.Expr, written: Number | None, found: sympy.Expr) -> bool:
    """Compare within the reference's tolerance, if it is a `written` number that has one, and otherwise exactly."""
    if not written or not written.tolerance:
        return equal(expected, found)
    estimate = found if found.is_Rational else found.evalf(50)
    if not (estimate.is_Rational or estimate.is_Float):
        return False
    exact = sympy.Rational(estimate)
    return written.accepts(Fraction(exact.p, exact.q))
