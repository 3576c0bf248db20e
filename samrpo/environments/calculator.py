"""The built-in tool `calculator`. It works in decimals of bounded size, so every call is quick and runs no code."""

import decimal
import re
from collections import deque
from decimal import Decimal

MAX_CHARACTERS = 1000
MAX_DIGITS = 100
"""Whole numbers are exact up to this many digits, and longer ones are refused."""
SHOWN_DIGITS = 15
"""Of a result that is not whole."""
NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
"""`12`, `.5` or `1.5e-3`."""
TOKEN = re.compile(rf"{NUMBER.pattern}|\*\*|\w+|\S")
"""`2**-1.5` is `2`, `**`, `-` and `1.5`."""
END = ""
CONTEXT = decimal.Context(
    prec=MAX_DIGITS,
    Emax=MAX_DIGITS - 1,
    Emin=-MAX_DIGITS,
    traps=[decimal.DivisionByZero, decimal.InvalidOperation, decimal.Overflow, decimal.Underflow],
)


def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, parentheses and the operators + - * / **, as in (2 + 3.5) * 4.
    """
    text = str(expression)  # A model may send a bare number.
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The expression has more than {MAX_CHARACTERS} characters.")

    tokens = deque([*TOKEN.findall(text), END])
    try:
        with decimal.localcontext(CONTEXT):
            value = _sum(tokens)
            _expect(tokens, END)
            return _as_text(value)
    except (ZeroDivisionError, decimal.InvalidOperation):
        raise ValueError("The result is undefined, as for a division by zero.") from None
    except (decimal.Overflow, decimal.Underflow):
        raise ValueError(f"A number has more than {MAX_DIGITS} digits.") from None
    except RecursionError:
        raise ValueError("The expression is nested too deeply.") from None


# Each of the next four takes its part of the expression from the front of `tokens`, and returns its value.


def _sum(tokens: deque[str]) -> Decimal:
    value = _product(tokens)
    while tokens[0] in ("+", "-"):
        if tokens.popleft() == "+":
            value += _product(tokens)
        else:
            value -= _product(tokens)
    return value


def _product(tokens: deque[str]) -> Decimal:
    value = _signed_power(tokens)
    while tokens[0] in ("*", "/"):
        if tokens.popleft() == "*":
            value *= _signed_power(tokens)
        else:
            value /= _signed_power(tokens)
    return value


def _signed_power(tokens: deque[str]) -> Decimal:
    if tokens[0] in ("+", "-"):
        sign = -1 if tokens.popleft() == "-" else 1
        return sign * _signed_power(tokens)

    base = _operand(tokens)
    if tokens[0] not in ("**", "^"):
        return base
    tokens.popleft()
    power = base ** _signed_power(tokens)
    if power.is_infinite():  # `decimal` raises nothing for 0 ** -1.
        raise ZeroDivisionError
    return power


def _operand(tokens: deque[str]) -> Decimal:
    token = tokens.popleft()
    if NUMBER.fullmatch(token):
        return decimal.getcontext().create_decimal(token)
    if token != "(":
        raise _unexpected(token, "a number")
    value = _sum(tokens)
    _expect(tokens, ")")
    return value


def _expect(tokens: deque[str], closing: str) -> None:
    token = tokens.popleft()
    if token != closing:
        raise _unexpected(token, f"one of + - * / ** or {_described(closing)}")


def _unexpected(token: str, wanted: str) -> ValueError:
    return ValueError(f"Expected {wanted}, but found {_described(token)}.")


def _described(token: str) -> str:
    return "the end" if token == END else repr(token)


def _as_text(value: Decimal) -> str:
    """Write a number with no exponent. Only a fraction is rounded, and never within its whole part."""
    whole_digits = value.adjusted() + 1
    shown = decimal.Context(prec=max(SHOWN_DIGITS, whole_digits + 2))
    return f"{value.normalize(shown):zf}"
