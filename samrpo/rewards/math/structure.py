"""Parse an answer into a tree of lists, tuples, intervals, matrices and relations, with values as its leaves."""

import math
import re
from dataclasses import dataclass
from itertools import groupby

from samrpo.rewards.math.notation import split_unit

# Any closing bracket ends any opening one, as in the interval `(0, 1]`.
_BRACKET = r"(?P<open>\\begin\b|\\langle|\\?\{|[(\[])|(?P<close>\\end\b|\\rangle|\\?\}|[)\]])"
_BRACKETED = re.compile(r"(\(|\[|\\?\{|\\langle)(.*?)(\)|\]|\\?\}|\\rangle)")
_MATRIX = re.compile(
    r"(?P<factor>-|-?\d+|-?\\frac[\d{}]+)? ?[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr ]*)\}"
    r"(?P<rows>(?:(?!\\begin).)*)\\end\{\w+\} ?[)\]]?"
)
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)")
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
    if solutions := _solutions(text):
        return Unordered(tuple(parse_structure(variant) for each in solutions for variant in _expand_plus_minus(each)))
    parts, separators = split_top_level(text, r"[,;]|\\cup(?![a-z])")
    if set(separators) & {",", ";"} and all(part.startswith(r"\{") for part in parts) and r"\cup" not in separators:
        return Unordered(tuple(map(parse_structure, parts)), is_set=True)  # Several sets, and not their union.
    members = [member for part in parts for variant in _expand_plus_minus(part) for member in _members(variant)]
    return members[0] if len(members) == 1 else Unordered(tuple(members), is_set=r"\{" in text)


def _solutions(text: str) -> list[str]:
    """Split a list of solutions in several variables, such as `m=3,n=10;m=6,n=5`. Return [] for a plain list."""
    parts, separators = split_top_level(text, "[,;]")
    names = [sides[0] for part in parts if len(sides := split_top_level(part, "=")[0]) > 1]
    if len(set(separators)) == 2:
        groups = split_top_level(text, ";")[0]
        if not names and len({len(split_top_level(group, ",")[0]) for group in groups}) == 1:
            return [f"({group})" for group in groups]
        if 1 < len(set(names)) < len(names) and all(len(set(re.findall(r"[^,= ]+(?= ?=)", g))) > 1 for g in groups):
            return groups
    if len(names) == 1 < len(parts) and parts[0].startswith(names[0]) and "," in names[0]:  # `(m,n)=(3,10),(6,5)`
        return [parts[0], *(f"{names[0]}={part}" for part in parts[1:])]
    if len(names) < len(parts) or len(list(groupby(names))) == len(set(names)):
        return []
    solutions: list[dict[str, str]] = [{}]
    for name, part in zip(names, parts, strict=True):
        if name in solutions[-1]:
            solutions.append({})
        solutions[-1][name] = part
    return [",".join(solution.values()) for solution in solutions]


def _members(text: str) -> tuple[Node, ...]:
    r"""Parse one item of a list. A set gives all its members, and `x = \{1, 2\}` gives `x = 1` and `x = 2`."""
    member = _relation(text)
    if isinstance(member, Relation) and member.signs == ("=",) and isinstance(member.items[1], Unordered):
        return tuple(Relation((member.items[0], item), member.signs) for item in member.items[1].items)
    return member.items if isinstance(member, Unordered) else (member,)


def _expand_plus_minus(text: str) -> list[str]:
    """Expand `1 ± x` into two answers. `(±1, ∓2)` is also two, as its signs go together, but `(±1, ±2)` is four."""
    if not re.search("[±∓]", text) or text.endswith(r"\}"):
        return [text]
    if "∓" in text:
        return [text.translate(str.maketrans("±∓", signs)) for signs in ("+-", "-+")]
    return [variant for sign in "+-" for variant in _expand_plus_minus(text.replace("±", sign, 1))]


def _relation(text: str) -> Node:
    """Parse text that may hold relation signs. Write `a > b` as `b < a`, and `∈` as `=`."""
    sides, signs = split_top_level(text, "[=<>≤≥≠≈∈]")
    if len(sides) > 1 and not sides[0] and signs[0] in "=≈":
        sides, signs = sides[1:], signs[1:]
    if not signs:
        return _compound(sides[0])
    items = tuple(_compound(side) for side in sides)
    if set(signs) <= set(">≥"):
        return Relation(items[::-1], tuple(sign.translate(_FLIP) for sign in reversed(signs)))
    return Relation(items, tuple("=" if sign == "∈" else sign for sign in signs))


def _compound(text: str) -> Node:
    """Parse one side of a relation: a matrix, a bracketed group, a ratio, a time or a single value."""
    if matrix := _MATRIX.fullmatch(text):
        return _matrix(matrix["rows"], matrix["factor"])
    if (bracketed := _BRACKETED.fullmatch(text)) and bracket_end(text) == len(text):
        return _bracketed(*bracketed.groups())
    terms, _ = split_top_level(text, ":")
    values = tuple(Value(*split_unit(term)) for term in terms)
    return Ordered(values, "time" if _is_time(values) else "ratio") if len(values) > 1 else values[0]


def _is_time(values: tuple[Value, ...]) -> bool:
    """Return whether `a:b` is a time. `9:16` is a ratio: lowest terms, with minutes over 10 and no multiple of 5."""
    if not (clock := _CLOCK.fullmatch(":".join(value.text for value in values))):
        return False
    hours, minutes = map(int, clock.groups())
    return minutes < 10 or minutes % 5 == 0 or math.gcd(hours, minutes) > 1


def _bracketed(opening: str, inside: str, closing: str) -> Node:
    if not inside.strip():
        return Unordered(()) if opening == r"\{" else Value("")
    parts, _ = split_top_level(inside, "[,;]")
    if opening.endswith("{") or len(parts) == 1:
        return parse_structure(inside)
    # No interval includes infinity, whichever bracket stands beside it.
    left = "[" if opening == "[" and r"\infty" not in parts[0] else "("
    right = "]" if closing == "]" and r"\infty" not in parts[-1] else ")"
    return Ordered(tuple(map(parse_structure, parts)), left + right if len(parts) == 2 else "()")


def _matrix(body: str, factor: str | None) -> Node:
    cells = [split_top_level(row, "&")[0] for row in split_top_level(body, r"\\\\")[0] if row]
    rows = [tuple(parse_structure(f"{factor}({cell})" if factor else cell) for cell in row) for row in cells]
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        return Ordered(tuple(cell for row in rows for cell in row))
    return Ordered(tuple(map(Ordered, rows)), "matrix")


def split_top_level(text: str, separator: str) -> tuple[list[str], list[str]]:
    """Split at the matches of `separator` that lie outside all brackets. Return the parts and the separators."""
    parts, separators, depth, start = [], [], 0, 0
    for token in re.finditer(rf"(?P<separator>{separator})|{_BRACKET}", text):
        depth += bool(token["open"]) - bool(token["close"])
        if token["separator"] and depth == 0:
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
