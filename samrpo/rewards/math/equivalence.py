"""Whether an answer matches a reference, part by part. Both are tidied text."""

import math
import re
from collections.abc import Iterator, Sequence

from samrpo.rewards.math.notation import without_grouping
from samrpo.rewards.math.relations import label, rearranged, stated_values
from samrpo.rewards.math.shapes import Ordered, Relation, Shape, Unordered, Value, shape
from samrpo.rewards.math.values import formula, same_value, words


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


def _values(whole: Shape) -> Iterator[Value]:
    if isinstance(whole, Value):
        yield whole
    else:
        for item in whole.items[1:] if label(whole) else whole.items:
            yield from _values(item)
