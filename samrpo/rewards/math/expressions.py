"""Parse the LaTeX of one value into an exact sympy expression, with math-verify's parser."""

import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy

from samrpo.rewards.math.structure import bracket_end

_FUNCTIONS = "sqrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot|sec|csc)|sinh|cosh|tanh"
_SPELLING_RULES = [
    (rf"\\text\{{({_FUNCTIONS}) ?\}}", r"\\\1 "),  # `\text{sin}` -> `\sin`
    (rf"(?<![a-zA-Z\\])(?:np\.|math\.)?({_FUNCTIONS}|pi)(?![a-zA-Z])", r"\\\1"),  # `np.sqrt(2)` -> `\sqrt(2)`
    (r"^([-+]?)(?:inf|infinity|\\text\{infinity\})$", r"\1\\infty"),  # `-inf` -> `-\infty`
    (r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),  # `{5\choose2}` -> `\binom{5}{2}`
    (r"\{([^{}]*)\\over(?![a-z])([^{}]*)\}", r"\\frac{\1}{\2}"),  # `{1\over2}` -> `\frac{1}{2}`
    (r"(?<=\d),(?=\d{3})|(?<=\d)\.(?![\d\\])", ""),  # `1,000` -> `1000`, and `2.x` -> `2x`
]
# Rewrite what the parser would misread or reject: mixed numbers, e-notation, degrees and percentages.
_VALUE_RULES = [
    (r"(?<![\d.^_])(\d+) ?\\frac\{(\d+)\}\{(\d+)\}(?! ?\^)", r"(\1+\\frac{\2}{\3})"),  # `2\frac{1}{3}`
    (r"(?<![\d.^_])(\d+) (\d+)/(\d+)", r"(\1+\\frac{\2}{\3})"),  # `2 1/3`
    (r"(?<![\d.])(\d*\.?\d+)[eE]([-+]?\d+)", r"(\1\\cdot 10^{\2})"),  # `1.5e-3`
    (r"(\d*\.?\d+) ?°", r"(\\frac{\1\\pi}{180})"),  # `30°`
    (r"(\d*\.?\d+) ?%", r"(\\frac{\1}{100})"),  # `25%`
    (r"(?<!\d)\.(?=\d)", "0."),  # `.5`
    (r"\\pi ?(?=\()", r"\\pi\\cdot"),  # `\pi(r+1)` is no call.
    # `\sqrt[3]{-8}` is the real root.
    (r"\\sqrt ?\[(\d*[13579])\]\{- ?([\d.]+|\\frac\{\d+\}\{\d+\})\}", r"(-\\sqrt[\1]{\2})"),
    (r"(?<=[\^_])(\d+) (?=\d)", r"{\1}"),  # `2^2 3`
    (rf"\\({_FUNCTIONS}) (\w+|\\[a-z]+) ?(?=/ ?\\(?:{_FUNCTIONS}))", r"\\\1(\2)"),  # `\ln 2 / \ln 3`
]
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")  # `0.1\overline{6}`
_TAKES_ARGUMENTS = re.compile(r"\\frac|\\binom|\\sqrt(?: ?\[[^\]]*\])?|\^(?= ?\()")
# An argument is a bracketed group, a command or one character. A root takes a whole number: `\sqrt 12`.
_ARGUMENT = re.compile(r" ?(?:(?P<group>[({])|\\[a-zA-Z]+|\w)")
_RADICAND = re.compile(r" ?(?:(?P<group>[({])|\\[a-zA-Z]+|[\d.]+|\w)")
_BINDS_A_VARIABLE = re.compile(r"\\(?:sum|prod|int|lim)(?![a-z])")
# The parser would multiply these together: adjacent numbers, and the letters of prose.
_NOT_A_FORMULA = re.compile(r"\d \d|(?<![a-zA-Z\\])[a-z]{2,} [a-z]{4,}")


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> sympy.Expr | None:
    """Return the formula as a sympy expression, or None if it cannot be parsed or has no value."""
    text = _rewrite(text, _SPELLING_RULES)
    text = _brace_arguments(text)
    text = _REPEATING.sub(_repeating_as_fraction, text)
    text = _rewrite(text, _VALUE_RULES)
    if _NOT_A_FORMULA.search(text):
        return None

    # The index of a sum or the `dx` of an integral must stay as the parser expects it.
    binds_variable = _BINDS_A_VARIABLE.search(text)
    if not binds_variable:
        text = _mark_variables(text)
    try:
        parsed = _ExactParser(config=ConversionConfig(lowercase_symbols=False)).parse(text)
        if parsed is None:
            return None
        if binds_variable:
            parsed = _with_marked_names(parsed)
        value = parsed.xreplace(_CONSTANTS).doit()
    except MemoryError:
        raise
    except Exception:  # The parser reports bad syntax as a bare Exception.
        return None
    is_number_or_formula = isinstance(value, sympy.Expr) and not value.is_Matrix
    return value if is_number_or_formula and not value.has(sympy.nan, sympy.zoo) else None


class _ExactParser(_Latex2Sympy):  # type: ignore[misc]
    """math-verify's LaTeX parser, limited to one expression, and with decimals read as exact rationals."""

    def parse(self, latex_str: str) -> sympy.Expr | None:
        # The grammar's top rule tries sets and relations first, which is slow, and `structure.py` has removed those.
        parser = self.create_parser(latex_str)
        tree = parser.expr()
        return self.convert_expr(tree) if parser.getCurrentToken().type == parser.EOF else None

    def parse_number(self, text: str) -> sympy.Expr:
        return sympy.Rational(text.replace(",", ""))

    def convert_postfix_list(self, arr: list[Any], i: int = 0) -> sympy.Expr:
        # The base class takes any adjacent rationals for a mixed number, so that `8(2)` is 10.
        rest = super().convert_postfix_list(arr, i)
        return sympy.UnevaluatedExpr(rest) if i > 0 and isinstance(rest, sympy.Rational) else rest


def _rewrite(text: str, rules: list[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def _repeating_as_fraction(number: re.Match[str]) -> str:
    r"""Write `0.1\overline{6}` as `(0.10+\frac{6}{90})`."""
    whole, fixed, cycle = number.groups()
    denominator = "9" * len(cycle) + "0" * len(fixed)
    return rf"({whole or 0}.{fixed}0+\frac{{{cycle}}}{{{denominator}}})"


def _brace_arguments(text: str) -> str:
    r"""Write `\frac12`, `\sqrt 2` and `2^(n+1)` with braces."""
    # From the right, so that each edit leaves the positions of the remaining commands as they were.
    for command in reversed(list(_TAKES_ARGUMENTS.finditer(text))):
        patterns = [_ARGUMENT, _ARGUMENT] if command[0] in (r"\frac", r"\binom") else [_RADICAND]
        position = command.end()
        for pattern in patterns:
            argument = _read_argument(pattern, text, position)
            if argument is None:
                break
            inside, end = argument
            braced = "{" + inside.strip() + "}"
            text = text[:position] + braced + text[end:]
            position += len(braced)
    return text


def _read_argument(pattern: re.Pattern[str], text: str, position: int) -> tuple[str, int] | None:
    """Return the argument at `position` without its brackets, and where it ends. None if there is no whole one."""
    found = pattern.match(text, position)
    if not found:
        return None
    if not found["group"]:
        return found[0], found.end()
    end = bracket_end(text, position)
    if end is None:
        return None
    return text[found.end() : end - 1], end


# Variables' names

_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon|phi|chi"
    "|psi|omega|Delta|Theta|Lambda|Xi|Pi|Sigma|Phi|Psi|Omega|hbar|ell"
)
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"  # `{a}` or `{a{b}}`
# `\hat{x}`, `\text{area}`, `\theta` or `x`
_LETTER = rf"(?:\\(?:d?dot|hat|bar|vec|tilde|overline|text) ?{_BRACED}|\\(?:{_GREEK})(?![a-zA-Z])|[^\W\d_])"
_SUBSCRIPT = rf"(?: ?_ ?(?:{_BRACED}|\\[a-zA-Z]+|\w))?"  # Perhaps `_{n+1}`, `_\max` or `_1`
_PRIMES = r"(?:'+|\^\{(?:\\prime ?)+\}|\^\\prime)?"  # Perhaps `''` or `^{\prime}`
_SCRIPT_ARGUMENT = r"(?: ?\( ?(?:[a-zA-Z]|\d+) ?\))?"  # Perhaps `(t)` or `(0)`
_NAME = _LETTER + _SUBSCRIPT + _PRIMES + _SCRIPT_ARGUMENT  # `x_1'(t)`
_ORDER = r"(?:\^\{?\d\}?)?"  # Perhaps `^2`
_DERIVATIVE = rf"\\frac\{{ ?d{_ORDER} ?{_NAME} ?\}}\{{ ?d ?{_NAME}{_ORDER} ?\}}"  # `\frac{d^2y}{dx^2}`
_NAME_OR_COMMAND = re.compile(rf"(?P<name>{_DERIVATIVE}|{_NAME})|\\[a-zA-Z]+")
_FIGURE = r"(?:m? ?\\(?:angle|measuredangle)|\\triangle|[∠△]) ?"  # `m\angle` or `\triangle`
# `AB`, `A_1B'` or `\vec{a}`
_OBJECT = rf"(?:[A-Z]{_SUBSCRIPT}{_PRIMES} ?)++|\\(?:vec|overline|overrightarrow|widehat) ?(?:{_BRACED}|[a-zA-Z])"
_VECTORS_OR_SETS = r"(?=[^|]*\\(?:vec|overrightarrow|cap|cup))[^|]*?|\{[a-z]\}"  # `\vec{a}+\vec{b}` or `A\cap B`
# A length, size or norm: `|AB|`, `|z|`, `\|v\|` or `\det A`. `|x| = 5` is not one: it leaves the sign of x open.
_SIZE = rf"\| ?(?:{_OBJECT}|{_VECTORS_OR_SETS}|z) ?\||\\\|[^|]+\\\||\\det ?(?:[A-Z]|\([^()]*\))"
_ANGLE = rf"(?:{_FIGURE})?(?:{_OBJECT}|{_LETTER}{_SUBSCRIPT})"
# `\tan\theta`, `\cos(A)` or `\sin\angle ABC`.
_TRIGONOMETRIC = rf"\\(?:sin|cos|tan|cot|sec|csc)(?![a-zA-Z]) ?(?:{_ANGLE}|\( ?{_ANGLE} ?\)|\{{ ?{_ANGLE} ?\}})"
# Any of those, or names in a row, such as `xy`, `\angle ABC`, `f(n+1)` or `E[X]`.
_NAMED_QUANTITY = re.compile(
    rf"{_DERIVATIVE}|{_SIZE}|{_TRIGONOMETRIC}|{_OBJECT}|(?:{_FIGURE})?(?:{_NAME} ?)++(?:\([^()]*\)|\[[A-Z]\])?"
)


def _mark_variables(text: str) -> str:
    r"""Write each variable as `\variable{...}`, which the parser reads literally.

    Otherwise it folds `R` into `r`, reads `n(n+1)` as a call and `I` as the imaginary unit, and rejects primes.
    """
    return _NAME_OR_COMMAND.sub(_mark, text)


def _symbol_name(variable: str) -> str:
    """Return one name for `x_1` and `x_{1}`. It is hexadecimal, since the parser allows only letters and digits."""
    spelling = re.sub(r"\^?\{?\\prime", "'", variable)
    return "v" + re.sub(r"\\text|[{} ]", "", spelling).encode().hex()


def is_name(text: str) -> bool:
    r"""Return whether the text only names a quantity: `x`, `f(n)`, `AB`, `|AB|`, `\tan\theta`, `\text{area}`."""
    return bool(_NAMED_QUANTITY.fullmatch(text))


def _mark(token: re.Match[str]) -> str:
    return rf"\variable{{{_symbol_name(token[0])}}}" if token["name"] else token[0]


def _with_marked_names(parsed: sympy.Expr) -> sympy.Expr:
    """Give a parsed formula's symbols the names that `_mark_variables` would have given them in its text."""
    symbols = parsed.atoms(sympy.Symbol)
    return parsed.xreplace({symbol: sympy.Symbol(_symbol_name(symbol.name)) for symbol in symbols})


_CONSTANTS = {
    sympy.Symbol(_symbol_name("e")): sympy.E,
    sympy.Symbol(_symbol_name("i")): sympy.I,
}
