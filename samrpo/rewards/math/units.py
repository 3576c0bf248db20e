"""Separating a value from its unit. A percent sign and a number's base count as units."""

import re

from samrpo.rewards.math.numerals import numeral

_NAMES = {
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
_KNOWN = {name: unit for unit, names in _NAMES.items() for name in [unit, *names.split()]}

# Outside \text, short runs of letters are products of variables, but for the commonest units.
_BARE = "|".join(sorted((name for name in _KNOWN if len(name) > 2), key=len, reverse=True))
_WORD = rf"(?<![a-zA-Z\\])(?:(?:{_BARE})s?|cm|km|kg|mph|(?<= )(?:mm|ft|eV|[a-z]{{3,}}s))(?![a-zA-Z])"
_CLOCK = r"(?<![a-zA-Z\\])(?i:[ap]\.m\.?)|(?:(?<=^\d\d)|(?<=^\d\d ))(?i:[ap]m)"
_TEXT = r"(?:\\mu ?)?\\text\{(?:[^{}]|\{[^{}]*\})*\}"
_POWER = r"(?: ?\^(?:\d|\{-?\d\}))?"
_FIRST = rf"(?:{_TEXT}|{_WORD}|{_CLOCK}|[°%]|(?<=\d )\\Omega){_POWER}"
_NEXT = rf"(?: |/|\\cdot)*+(?:{_FIRST}|\\Omega|(?<=[/°])[a-zA-Z]{_POWER}|(?<=° )[CF])"
_UNIT = re.compile(rf"(?P<value>.*?[\w}})!|]) ?(?P<unit>/? ?{_FIRST}(?:{_NEXT})*+)")
_BASE = re.compile(r"(?P<value>[\d.]+)_\{?(?P<base>\d+)\}?")
_CHANGES_THE_VALUE = re.compile(
    r"(?i)\b(?:(?:hundred|thousand|[mb]illion|trillion|dozen|third)(?:th)?s?|half|halves"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|[a-z]+teen|[a-z]+tie)ths?"
    r"|not|or|more|less|least|most|plus|minus|factorial|pi|root|sqrt|power)\b|(?<![\^{\-\d])\d"
)
_MULTIPLES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_MULTIPLE = re.compile(rf"(?i)(?P<number>.+?) ?(?P<text>\\text\{{)?(?P<word>{'|'.join(_MULTIPLES)})s?\b ?(?P<rest>.*)")
_BARE_POWER = re.compile(r"(?i)(?:\\text\{)?(?:squared|cubed) ?\}?")


def split_unit(text: str) -> tuple[str, str]:
    """The value, and its unit or else an empty string."""
    text = _multiplied_out(text)
    if based := _BASE.fullmatch(text):
        return based["value"], f"_{based['base']}"
    parts = _UNIT.fullmatch(text)
    if not parts or _CHANGES_THE_VALUE.search(parts["unit"]) or _BARE_POWER.fullmatch(parts["unit"]):
        return text, ""
    if "°" in parts["unit"] and re.search(r"sin|cos|tan|cot|sec|csc", parts["value"]):
        return text, ""
    words = re.findall(r"[a-z]+|[°%2-9]", re.sub(r"\\text|\\cdot|\bper\b|\.", "", parts["unit"].lower()))
    names = sorted(_KNOWN.get(word) or _KNOWN.get(word.removesuffix("s"), word) for word in words)
    return parts["value"], " ".join(names)


def _multiplied_out(text: str) -> str:
    """Write `4.5 million dollars` as `4500000 dollars`."""
    while (parts := _MULTIPLE.fullmatch(text)) and (number := numeral(parts["number"])):
        value = number.value * _MULTIPLES[parts["word"].lower()]
        written = str(value) if value.denominator == 1 else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
        text = f"{written} " + f"{parts['text'] or ''}{parts['rest']}".removeprefix(r"\text{}").strip()
    return text.strip()


def conflict(first: str, second: str) -> bool:
    """Whether two units certainly differ. One that is missing or unfamiliar conflicts with none."""
    return first != second and _is_familiar(first) and _is_familiar(second)


def _is_familiar(unit: str) -> bool:
    return unit.startswith("_") or all(word in _NAMES or word.isdigit() for word in unit.split(" "))
