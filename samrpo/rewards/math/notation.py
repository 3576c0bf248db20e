"""Read an answer's text without sympy: normalise its LaTeX, parse plain numbers, and split off units."""

import math
import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

# Normalising

# Each standard spelling, and the variants that become it.
_SPELLINGS = {
    "": r"$ \$ £ € \( \) \[ \] \! \boxed \displaystyle \textstyle \rm \bf \boldsymbol \mathbf"
    r" \left \right \big \Big \bigl \bigr \Bigl \Bigr \bigg \Bigg \biggl \biggr",
    " ": r"~ \, \; \: \quad \qquad",
    "-": "\N{MINUS SIGN} \N{EN DASH}",
    "%": r"\%",
    "<": r"\lt",
    ">": r"\gt",
    "|": r"\lvert \rvert \vert",
    r"\|": r"\lVert \rVert \Vert ‖",
    "/": "\N{FRACTION SLASH} \N{DIVISION SLASH}",
    "≤": r"\le \leq \leqslant ⩽ ≦",
    "≥": r"\ge \geq \geqslant ⩾ ≧",
    "≠": r"\ne \neq",
    "≈": r"\approx \simeq",
    "∈": r"\in",
    "±": r"\pm",
    "∓": r"\mp",
    "°": r"\degree",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    r"\{\}": r"\emptyset \varnothing ∅",
    r"\binom": r"\dbinom \tbinom",
    r"\cdot ": "\\times \N{MULTIPLICATION SIGN} · ⋅",
    r"\cup ": "\N{UNION}",
    r"\div ": "÷",
    r"\epsilon ": r"\varepsilon",
    r"\frac": r"\dfrac \tfrac \cfrac",
    r"\infty ": "∞",
    r"\phi ": r"\varphi",
    r"\sqrt ": "√",
    r"\sqrt[3] ": "∛",
    r"\text": r"\mathrm \mathit \mbox \operatorname \textbf \textit \textrm \textnormal",
}
_STANDARD = {variant: standard for standard, variants in _SPELLINGS.items() for variant in variants.split()}
_STANDARD["\\ "] = " "
_GREEK_LETTERS = [chr(code) for code in range(0x3B1, 0x3CA)]
_STANDARD |= {  # `π` is `\pi `. Unicode spells one name "lamda".
    letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + " "
    for letter in _GREEK_LETTERS
}
_FULL_WIDTH_OFFSET = 0xFEE0  # From an ASCII character to its form in Chinese or Japanese text.
_STANDARD |= {chr(code + _FULL_WIDTH_OFFSET): chr(code) for code in range(ord("!"), ord("~") + 1)}

_SUPERSCRIPT = "[⁰¹²³⁴-⁹⁺⁻ⁿ]+"
_SUBSCRIPT = "[₀-₉]+"
# A fraction such as `¾`, a power such as `⁻³`, or an index such as `₁`.
_SMALL_DIGITS = re.compile(
    f"(?P<fraction>[¼-¾⅐-⅞]|{_SUPERSCRIPT}\N{FRACTION SLASH}{_SUBSCRIPT})|(?P<power>{_SUPERSCRIPT})|{_SUBSCRIPT}"
)
# What may have another spelling: a command such as `\dfrac` or `\,`, a sign such as `$`, or a letter outside ASCII.
_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|[^\w\s]|[^\x00-\x7f]")

# Applied in this order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\s+", " "),
        (r"\\text ?\{ ?", r"\\text{"),  # `\text { cm}` -> `\text{cm}`
        (r"\\text\{\}|\{ ?\}(?=\^)", ""),  # `30{}^\circ` -> `30^\circ`
        (r"\\text\{([-+.]?\d[^{}]*|[-dei%]) ?\}", r" \1"),  # `\text{25}` -> `25`, and `\text{e}` -> `e`
        (r"(?i)^ ?(?:the )?(?:final )?answer(?: is:?|:)", ""),  # `The answer is 25` -> `25`
        (r"(?i)(?:, ?)?(?:\\text\{(?:and|or) ?\}|(?<= )(?:and|or)(?= ))", ","),  # `1 or 2` -> `1 , 2`
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})", "°"),  # `30^{\circ}` -> `30°`
        (r"\\mathbb ?\{R\}", r"(-\\infty,\\infty)"),
        (r"^ ?\*\*(.+)\*\*", r"\1"),  # `**25**` -> `25`
        (r"\*\*", "^"),  # `x**2` -> `x^2`
        (r"(?<!\\text)\{(\( ?[a-zA-Z] ?\)) ?\}", r"\1"),  # `f{(x)}` -> `f(x)`. sympy prints the first.
        (r"(?<=\d)(?:st|nd|rd|th|\^\{(?:\\text\{)?(?:st|nd|rd|th) ?\}?\})$", ""),  # `4^{\text{th}}` -> `4`
        ("<=", "≤"),
        (">=", "≥"),
        (r" !=|=/=|\\not ?=|<>", "≠"),  # `n != 6` -> `n≠ 6`. Without the space it may be a factorial.
        ("==", "="),
        (r"\{:\}|\\colon ?", ":"),  # `4{:}30` -> `4:30`
        (r"\+/-", "±"),
        (r"(?<=\d) (?=\d{3}(?![\d/]))", ""),  # `58 500` -> `58500`, but `1 100/101` is a mixed number.
    ]
]
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:\{,\}|,\\!) ?(?=\d{3})")  # The commas of `58{,}500` and `58,\!500`.
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")  # `58,500`, but not `58,5000`.
_IGNORED_SPACE = re.compile(r"(?<!\d) | (?!\d)")  # Any that is not between two digits.


def normalise(text: str) -> str:
    """Give each symbol one spelling, and drop math delimiters, sizes, spacing and a closing full stop."""
    text = _THOUSANDS_MARK.sub("", text)
    text = _SMALL_DIGITS.sub(_as_latex, text)
    text = _TOKEN.sub(lambda token: _STANDARD.get(token[0], token[0]), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = " ".join(text.split()).rstrip(". ")
    return _unbracket_unit(text)


def _as_latex(found: re.Match[str]) -> str:
    """Write `¾`, `⁻³` or `₁` in LaTeX."""
    plain = unicodedata.normalize("NFKC", found[0])
    if found["fraction"]:
        return r"\frac{" + plain.replace("\N{FRACTION SLASH}", "}{") + "}"
    mark = "^" if found["power"] else "_"
    return mark + plain if len(plain) == 1 else mark + "{" + plain + "}"


def same_text(first: str, second: str) -> bool:
    """Compare two texts, ignoring spaces except between digits: `2 1/2` is not `21/2`."""
    return _IGNORED_SPACE.sub("", first) == _IGNORED_SPACE.sub("", second)


def strip_thousands_commas(text: str) -> str:
    """Write `58,500` as `58500`, unless brackets or other commas show that it is a list."""
    joined = _GROUPED_DIGITS.sub(lambda number: number[0].replace(",", ""), text)
    is_list = "," in joined or joined.endswith((")", "]", r"\}"))
    return text if is_list else joined


# Plain numbers

MAX_RELATIVE_ERROR = Fraction(1, 100)
MIN_MEASURED_DIGITS = 3
"""A decimal with this many significant digits is taken to be rounded."""
FLOAT_DIGITS = (16, 17)
"""A decimal with this many significant digits is taken for a float that a program printed."""

_DECIMAL = re.compile(
    r"(?P<sign>[-+]?) ?(?=\.?\d)(?P<whole>\d*)(?:\.(?P<decimals>\d*))?"  # `-1.5`, `.5` or `5.`, and then perhaps
    r"(?:[eE](?P<e>[-+]?\d{1,3})"  # `e-3`
    r"| ?(?:\\cdot|\*) ?10\^(?P<brace>\{)?(?P<power>[-+]?\d{1,3})(?(brace)\}))?"  # or `\cdot 10^{-3}`.
)
_FRACTION = re.compile(r"(-?) ?(\d*) ?\\frac\{(\d+)\}\{([1-9]\d*)\}")  # `\frac{1}{2}` or `-2\frac{1}{2}`
_ROUND_OFF = re.compile(r"(?:0{6}|9{6})(\d{1,4})$")  # The end of `6.6000000000000005` or `6.599999999999998`


@dataclass(frozen=True, slots=True)
class Number:
    """An exact value, with the tolerance that its written digits imply when it is the reference."""

    value: Fraction
    tolerance: Fraction = Fraction(0)

    def accepts(self, answer: Fraction) -> bool:
        return answer == self.value or abs(answer - self.value) < self.tolerance


def parse_number(text: str) -> Number | None:
    """Parse an integer, decimal, fraction, mixed number or scientific notation. Return None for anything else."""
    fraction = _FRACTION.fullmatch(text)
    if fraction:
        sign, whole, numerator, denominator = fraction.groups()
        size = int(whole or 0) + Fraction(int(numerator), int(denominator))
        return Number(-size if sign else size)
    decimal = _DECIMAL.fullmatch(text)
    return _from_decimal(decimal) if decimal else None


def _from_decimal(parts: re.Match[str]) -> Number:
    """Return a decimal's value, with a tolerance if it looks like a printed float or a rounded measurement."""
    decimals = parts["decimals"] or ""
    digits = int(parts["sign"] + parts["whole"] + decimals)
    exponent = int(parts["e"] or parts["power"] or 0)
    last_place = Fraction(10) ** (exponent - len(decimals))
    value = digits * last_place

    significant_digits = len(str(abs(digits)).rstrip("0"))
    if decimals and significant_digits in FLOAT_DIGITS and 1e-300 < abs(value) < 1e14:
        return Number(value, max(last_place / 2, _float_error(value, decimals, last_place)))

    is_scientific = parts["e"] or (parts["power"] and decimals)
    # 27.0, 326.5 and 1.25 have a power of two as denominator, so they are taken as exact, not as rounded.
    is_dyadic = value.denominator.bit_count() == 1
    if is_scientific or (significant_digits >= MIN_MEASURED_DIGITS and not is_dyadic):
        return Number(value, min(last_place / 2, abs(value) * MAX_RELATIVE_ERROR))
    return Number(value)


def _float_error(value: Fraction, decimals: str, last_place: Fraction) -> Fraction:
    """Return how far a printed float may be from the intended number, as 6.6000000000000005 is from 6.6."""
    noise = _ROUND_OFF.search(decimals)
    six_digits = f"{float(value):.6g}"
    if noise:
        place: Fraction = last_place * 10 ** len(noise[1])
        intended = round(value / place) * place
    elif float(np.float32(value)) == float(value) == float(np.float32(six_digits)):
        intended = Fraction(six_digits)  # It was stored in single precision.
    else:
        intended = value
    return abs(value - intended) + Fraction(math.ulp(value))


# Units. A percent sign and a number's base count as units.

# Each known unit, and its other names.
_UNIT_NAMES = {
    "°": "deg degree",
    "%": "percent",
    "rad": "radian",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "m": "meter metre",
    "km": "kilometer kilometre",
    "in": "inch inches",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "day": "",
    "week": "",
    "month": "",
    "yr": "year",
    "g": "gram",
    "kg": "kilogram",
    "lb": "pound",
    "ml": "milliliter millilitre",
    "l": "liter litre",
    "dollar": "",
    "cent": "",
    "am": "",
    "pm": "",
    "2": "sq square squared",
    "3": "cubic cubed",
}
_UNIT_OF_NAME = {name: unit for unit, names in _UNIT_NAMES.items() for name in [unit, *names.split()]}

# Outside \text, short runs of letters are products of variables, except for the commonest units.
_LONG_NAMES = "|".join(sorted((name for name in _UNIT_OF_NAME if len(name) > 2), key=len, reverse=True))
_WORD = (
    rf"(?<![a-zA-Z\\])(?:(?:{_LONG_NAMES})s?|cm|km|kg|mph"  # `5meters` or `5cm`,
    r"|(?<= )(?:mm|ft|eV|[a-z]{3,}s))(?![a-zA-Z])"  # and only after a space, `5 mm` or a plural: `5 apples`.
)
_CLOCK = r"(?<![a-zA-Z\\])(?i:[ap]\.m\.?)|(?:(?<=^\d\d)|(?<=^\d\d ))(?i:[ap]m)"  # `4 p.m.` or `30 pm`
_TEXT = r"(?:\\mu ?)?\\text\{(?:[^{}]|\{[^{}]*\})*\}"  # `\text{figs}` or `\mu\text{m}`
_POWER = r"(?: ?\^(?:\d|\{-?\d\}))?"  # Perhaps `^2` or `^{-1}`
_FIRST_FACTOR = rf"(?:{_TEXT}|{_WORD}|{_CLOCK}|[°%]|(?<=\d )\\Omega){_POWER}"
# Within a unit, one letter is enough: the `/s` of `km/s`, or the `C` of `°C`.
_NEXT_FACTOR = rf"(?: |/|\\cdot)*+(?:{_FIRST_FACTOR}|\\Omega|(?<=[/°])[a-zA-Z]{_POWER}|(?<=° )[CF])"
_WITH_UNIT = re.compile(rf"(?P<value>.*?[\w}})!|]) ?(?P<unit>/? ?{_FIRST_FACTOR}(?:{_NEXT_FACTOR})*+)")  # `9.8 km/s^2`
_WITH_BASE = re.compile(r"(?P<value>[\d.]+)_\{?(?P<base>\d+)\}?")  # `101_2` or `101_{2}`
# What looks like a unit and is none: `3 \text{thirds}`, `3 \text{or more}`, or a second number.
_CHANGES_THE_VALUE = re.compile(
    r"(?i)\b(?:(?:hundred|thousand|[mb]illion|trillion|dozen|third)(?:th)?s?|half|halves"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|[a-z]+teen|[a-z]+tie)ths?"
    r"|not|or|more|less|least|most|plus|minus|factorial|pi|root|sqrt|power)\b|(?<![\^{\-\d])\d"
)
_MULTIPLES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# `4.5 million dollars` or `2 \text{dozen eggs}`
_MULTIPLE = re.compile(rf"(?i)(?P<number>.+?) ?(?P<text>\\text\{{)?(?P<word>{'|'.join(_MULTIPLES)})s?\b ?(?P<rest>.*)")
_BARE_POWER = re.compile(r"(?i)(?:\\text\{)?(?:squared|cubed) ?\}?")  # The end of `3 squared`, which is 9.
_BRACKETED_UNIT = re.compile(r"(?P<number>-?[\d.,/: ]*\d) \((?P<unit>[a-zA-Z][a-zA-Z./' -]*)\)")  # ASDiv's `3 (figs)`


def split_unit(text: str) -> tuple[str, str]:
    """Return the value and its unit, which is "" if it has none."""
    text = _expand_multiples(text)
    based = _WITH_BASE.fullmatch(text)
    if based:
        return based["value"], f"_{based['base']}"
    parts = _WITH_UNIT.fullmatch(text)
    if not parts or _CHANGES_THE_VALUE.search(parts["unit"]) or _BARE_POWER.fullmatch(parts["unit"]):
        return text, ""
    if "°" in parts["unit"] and re.search(r"sin|cos|tan|cot|sec|csc", parts["value"]):  # `\sin 30°`
        return text, ""
    return parts["value"], _standard_unit(parts["unit"])


def _standard_unit(written: str) -> str:
    r"""Return a unit's standard names, sorted: `2 ft` for both `square feet` and `\text{ft}^2`."""
    bare = re.sub(r"\\text|\\cdot|\bper\b|\.", "", written.lower())
    names = []
    for word in re.findall(r"[a-z]+|[°%2-9]", bare):
        singular = word.removesuffix("s")
        names.append(_UNIT_OF_NAME.get(word) or _UNIT_OF_NAME.get(singular, word))
    return " ".join(sorted(names))


def units_conflict(first: str, second: str) -> bool:
    """Return whether both units are known and they differ. A missing or unknown unit conflicts with none."""
    return first != second and _is_known_unit(first) and _is_known_unit(second)


def _unbracket_unit(text: str) -> str:
    r"""Write `3 (figs)` as `3 \text{figs}`. `3 (x)` and `3 (a/b)` stay products."""
    parts = _BRACKETED_UNIT.fullmatch(text)
    if not parts:
        return text
    unit = parts["unit"]
    words = re.findall("[a-z]+", unit.lower().replace(".", ""))
    if " - " in unit or re.search(r"\b(?:sin|cos|tan|cot|log|ln|exp|sqrt|mod)\b", unit):
        return text
    if any(len(word) > 2 for word in words) or all(word in _UNIT_OF_NAME for word in words):
        return rf"{parts['number']} \text{{{unit}}}"
    return text


def _expand_multiples(text: str) -> str:
    """Write `4.5 million dollars` as `4500000 dollars`."""
    parts = _MULTIPLE.fullmatch(text)
    if not parts:
        return text.strip()
    number = parse_number(parts["number"])
    if not number:
        return text.strip()
    value = number.value * _MULTIPLES[parts["word"].lower()]
    written = str(value) if value.denominator == 1 else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
    rest = (parts["text"] or "") + parts["rest"]
    rest = rest.removeprefix(r"\text{}").strip()
    return _expand_multiples(f"{written} {rest}")  # Another may follow, as in `2 hundred thousand`.


def _is_known_unit(unit: str) -> bool:
    return unit.startswith("_") or all(word in _UNIT_NAMES or word.isdigit() for word in unit.split(" "))
