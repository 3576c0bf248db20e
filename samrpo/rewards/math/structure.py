"""Parse an answer into a tree of lists, tuples, intervals, matrices and relations, with values as its leaves."""

import math
import re
from dataclasses import dataclass
from itertools import groupby

from samrpo.rewards.math.notation import split_unit

# Any closing bracket ends any opening one, as in the interval `(0, 1]`.
_BRACKET = r"(?P<open>\\begin\b|\\langle|\\?\{|[(\[])|(?P<close>\\end\b|\\rangle|\\?\}|[)\]])"
# Text that starts and ends with a bracket. The two may not be a pair, as in `(a)(b)`.
_BRACKETED = re.compile(r"(\(|\[|\\?\{|\\langle)(.*?)(\)|\]|\\?\}|\\rangle)")
_MATRIX = re.compile(
    r"(?P<factor>-|-?\d+|-?\\frac[\d{}]+)? ?[(\[]? ?"  # Perhaps `\frac{1}{2}` and a bracket,
    r"\\begin\{(?:[pb]?matrix|array\} ?\{[lcr ]*)\}"  # then `\begin{pmatrix}` or `\begin{array}{cc}`.
    r"(?P<rows>(?:(?!\\begin).)*)\\end\{\w+\} ?[)\]]?"
)
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)")  # `4:30` or `16:05`
_NAME_BEFORE_EQUALS = re.compile(r"[^,= ]+(?= ?=)")  # The `m` and the `n` of `m=3,n=10`
_FLIP = str.maketrans(">≥", "<≤")


@dataclass(frozen=True, slots=True)
class Value:
    """A leaf: a number, formula or word, still as text."""

    text: str
    unit: str = ""


@dataclass(frozen=True, slots=True)
class Unordered:
    """Several answers, a set or a union."""

    items: tuple["Node", ...]
    is_set: bool = False


@dataclass(frozen=True, slots=True)
class Ordered:
    """A sequence. `kind` is `ratio`, `time`, `matrix`, or the two brackets of a tuple, vector or interval."""

    items: tuple["Node", ...]
    kind: str = "()"


@dataclass(frozen=True, slots=True)
class Relation:
    """An equation or inequality, or a chain of them. `signs[i]` stands between `items[i]` and `items[i + 1]`."""

    items: tuple["Node", ...]
    signs: tuple[str, ...]

    @property
    def is_equation(self) -> bool:
        return set(self.signs) == {"="}


Node = Value | Unordered | Ordered | Relation


def parse_structure(text: str) -> Node:
    """Parse normalised text into a tree."""
    solutions = _solutions(text)
    if solutions:
        return Unordered(tuple(map(parse_structure, _expand_each(solutions))))

    parts, separators = split_top_level(text, r"[,;]|\\cup(?![a-z])")
    is_list = len(parts) > 1 and r"\cup" not in separators
    if is_list and all(part.startswith(r"\{") for part in parts):  # Several sets, and not their union.
        return Unordered(tuple(map(parse_structure, parts)), is_set=True)
    members = [member for part in _expand_each(parts) for member in _members(part)]
    if len(members) == 1:
        return members[0]
    return Unordered(tuple(members), is_set=r"\{" in text)


def _solutions(text: str) -> list[str]:
    """Split a list of solutions in several variables, such as `m=3,n=10;m=6,n=5`. Return [] for a plain list."""
    parts, separators = split_top_level(text, "[,;]")
    names = _left_sides(parts)

    if set(separators) == {",", ";"}:
        groups = _split(text, ";")
        sizes = {len(_split(group, ",")) for group in groups}
        if not names and len(sizes) == 1:  # `3,10;6,5`
            return [f"({group})" for group in groups]
        names_repeat = 1 < len(set(names)) < len(names)
        if names_repeat and all(map(_assigns_several_names, groups)):  # `m=3,n=10;m=6,n=5`
            return groups

    only_first_is_named = len(parts) > 1 and len(names) == 1 and parts[0].startswith(names[0])
    if only_first_is_named and "," in names[0]:  # `(m,n)=(3,10),(6,5)`
        return [parts[0], *(f"{names[0]}={part}" for part in parts[1:])]

    runs_of_one_name = len(list(groupby(names)))
    if len(names) == len(parts) and runs_of_one_name > len(set(names)):  # `m=3,n=10,m=6,n=5`, but not `m=3,m=6,n=5`
        return _split_where_a_name_repeats(names, parts)
    return []


def _left_sides(parts: list[str]) -> list[str]:
    """Return what stands before the first `=` of each part that has one."""
    equations = [_split(part, "=") for part in parts]
    return [sides[0] for sides in equations if len(sides) > 1]


def _assigns_several_names(text: str) -> bool:
    return len(set(_NAME_BEFORE_EQUALS.findall(text))) > 1


def _split_where_a_name_repeats(names: list[str], parts: list[str]) -> list[str]:
    solutions: list[dict[str, str]] = [{}]
    for name, part in zip(names, parts, strict=True):
        if name in solutions[-1]:
            solutions.append({})
        solutions[-1][name] = part
    return [",".join(solution.values()) for solution in solutions]


def _members(text: str) -> tuple[Node, ...]:
    r"""Parse one item of a list. A set gives all its members, and `x = \{1, 2\}` gives `x = 1` and `x = 2`."""
    member = _relation(text)
    match member:
        case Relation(items=(name, Unordered(values)), signs=("=",)):
            return tuple(Relation((name, value), ("=",)) for value in values)
        case Unordered(values):
            return values
    return (member,)


def _expand_each(texts: list[str]) -> list[str]:
    return [variant for text in texts for variant in _expand_plus_minus(text)]


def _expand_plus_minus(text: str) -> list[str]:
    """Expand `1 ± x` into two answers. `(±1, ∓2)` is also two, as its signs go together, but `(±1, ±2)` is four."""
    if not re.search("[±∓]", text) or text.endswith(r"\}"):
        return [text]
    if "∓" in text:
        return [text.translate(str.maketrans("±∓", signs)) for signs in ("+-", "-+")]
    return _expand_each([text.replace("±", "+", 1), text.replace("±", "-", 1)])


def _relation(text: str) -> Node:
    """Parse text that may hold relation signs. Write `a > b` as `b < a`, and `∈` as `=`."""
    sides, signs = split_top_level(text, "[=<>≤≥≠≈∈]")
    if len(sides) > 1 and not sides[0] and signs[0] in "=≈":  # `= 5` is 5.
        del sides[0], signs[0]
    if not signs:
        return _compound(sides[0])
    items = tuple(_compound(side) for side in sides)
    if set(signs) <= set(">≥"):
        return Relation(items[::-1], tuple(sign.translate(_FLIP) for sign in reversed(signs)))
    return Relation(items, tuple("=" if sign == "∈" else sign for sign in signs))


def _compound(text: str) -> Node:
    """Parse one side of a relation: a matrix, a bracketed group, a ratio, a time or a single value."""
    matrix = _MATRIX.fullmatch(text)
    if matrix:
        return _matrix(matrix["rows"], matrix["factor"])
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed and bracket_end(text) == len(text):
        return _bracketed(*bracketed.groups())
    values = tuple(Value(*split_unit(term)) for term in _split(text, ":"))
    if len(values) == 1:
        return values[0]
    return Ordered(values, "time" if _is_time(values) else "ratio")


def _is_time(values: tuple[Value, ...]) -> bool:
    """Return whether `a:b` is a time rather than a ratio.

    What a clock could show is a time, unless it is like `9:16`: in lowest terms, with b over 10 and no multiple of 5.
    """
    clock = _CLOCK.fullmatch(":".join(value.text for value in values))
    if not clock:
        return False
    hours, minutes = map(int, clock.groups())
    is_in_lowest_terms = math.gcd(hours, minutes) == 1
    is_like_a_ratio = is_in_lowest_terms and minutes > 10 and minutes % 5 != 0
    return not is_like_a_ratio


def _bracketed(opening: str, inside: str, closing: str) -> Node:
    if not inside.strip():
        return Unordered(()) if opening == r"\{" else Value("")
    parts = _split(inside, "[,;]")
    if opening.endswith("{") or len(parts) == 1:
        return parse_structure(inside)
    # No interval includes infinity, whichever bracket stands beside it.
    left = "[" if opening == "[" and r"\infty" not in parts[0] else "("
    right = "]" if closing == "]" and r"\infty" not in parts[-1] else ")"
    kind = left + right if len(parts) == 2 else "()"  # Only a pair can be an interval.
    return Ordered(tuple(map(parse_structure, parts)), kind)


def _matrix(body: str, factor: str | None) -> Node:
    rows = []
    for row in _split(body, r"\\\\"):
        if row:
            cells = [f"{factor}({cell})" if factor else cell for cell in _split(row, "&")]
            rows.append(tuple(map(parse_structure, cells)))
    is_vector = len(rows) == 1 or all(len(row) == 1 for row in rows)
    if is_vector:
        return Ordered(tuple(cell for row in rows for cell in row))
    return Ordered(tuple(map(Ordered, rows)), "matrix")


def _split(text: str, separator: str) -> list[str]:
    parts, _ = split_top_level(text, separator)
    return parts


def split_top_level(text: str, separator: str) -> tuple[list[str], list[str]]:
    """Split at the matches of `separator` that lie outside all brackets. Return the parts and the separators."""
    parts = []
    separators = []
    depth = 0
    start = 0
    for token in re.finditer(rf"(?P<separator>{separator})|{_BRACKET}", text):
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth -= 1
        elif depth == 0:
            parts.append(text[start : token.start()].strip())
            separators.append(token[0])
            start = token.end()
    return [*parts, text[start:].strip()], separators


def bracket_end(text: str, start: int = 0) -> int | None:
    """Return the index just past the bracket that closes the one at `start`, or None if it never closes."""
    depth = 0
    for token in re.compile(_BRACKET).finditer(text, start):
        depth += 1 if token["open"] else -1
        if depth == 0:
            return token.end()
    return None
