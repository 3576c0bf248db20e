"""Plain numbers, read exactly, and the tolerance that a reference's digits imply."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

MAX_RELATIVE_ERROR = Fraction(1, 100)
MIN_MEASURED_DIGITS = 3
FLOAT_DIGITS = (16, 17)

_DECIMAL = re.compile(
    r"(?P<sign>[-+]?) ?(?=\.?\d)(?P<whole>\d*)(?:\.(?P<decimals>\d*))?"
    r"(?:[eE](?P<e>[-+]?\d{1,3})| ?(?:\\cdot|\*) ?10\^(?P<brace>\{)?(?P<power>[-+]?\d{1,3})(?(brace)\}))?"
)
_FRACTION = re.compile(r"(-?) ?(\d*) ?\\frac\{(\d+)\}\{([1-9]\d*)\}")
_ROUND_OFF = re.compile(r"(?:0{6}|9{6})(\d{1,4})$")


@dataclass(frozen=True, slots=True)
class Numeral:
    value: Fraction
    tolerance: Fraction = Fraction(0)

    def admits(self, answer: Fraction) -> bool:
        return answer == self.value or abs(answer - self.value) < self.tolerance


def numeral(text: str) -> Numeral | None:
    """An integer, decimal, fraction, mixed number or number in scientific notation; otherwise None."""
    if fraction := _FRACTION.fullmatch(text):
        sign, whole, numerator, denominator = fraction.groups()
        size = int(whole or 0) + Fraction(int(numerator), int(denominator))
        return Numeral(-size if sign else size)
    if not (parts := _DECIMAL.fullmatch(text)):
        return None
    decimals = parts["decimals"] or ""
    digits = int(parts["sign"] + parts["whole"] + decimals)
    last_place = Fraction(10) ** (int(parts["e"] or parts["power"] or 0) - len(decimals))
    value = digits * last_place
    if decimals and len(str(abs(digits)).rstrip("0")) in FLOAT_DIGITS and 1e-300 < abs(value) < 1e14:
        return Numeral(value, max(last_place / 2, _float_error(value, decimals, last_place)))
    scientific = parts["e"] or (parts["power"] and decimals)
    # 27.0, 326.5 and 1.25 come from halving, not from rounding.
    halved = value.denominator.bit_count() == 1
    if scientific or (len(str(abs(digits)).rstrip("0")) >= MIN_MEASURED_DIGITS and not halved):
        return Numeral(value, min(last_place / 2, abs(value) * MAX_RELATIVE_ERROR))
    return Numeral(value)


def _float_error(value: Fraction, decimals: str, last_place: Fraction) -> Fraction:
    """How far a printed float may lie from the number meant, as 6.6000000000000005 does from 6.6."""
    meant = value
    if noise := _ROUND_OFF.search(decimals):
        place = last_place * 10 ** len(noise[1])
        meant = round(value / place) * place
    elif float(np.float32(value)) == float(value) == float(np.float32(short := f"{float(value):.6g}")):
        meant = Fraction(short)  # It was stored in single precision.
    return abs(value - meant) + Fraction(math.ulp(value))
