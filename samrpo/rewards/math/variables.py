"""Naming the variables in a formula before the parser can misread them.

Left alone, it folds `R` into `r`, reads `n(n+1)` as a call and `I` as the imaginary unit, and rejects primes.
"""

import re

_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon|phi|chi"
    "|psi|omega|Delta|Theta|Lambda|Xi|Pi|Sigma|Phi|Psi|Omega|hbar|ell"
)
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LETTER = rf"(?:\\(?:d?dot|hat|bar|vec|tilde|overline|text) ?{_BRACED}|\\(?:{_GREEK})(?![a-zA-Z])|[^\W\d_])"
_SUBSCRIPT = rf"(?: ?_ ?(?:{_BRACED}|\\[a-zA-Z]+|\w))?"
_PRIMES = r"(?:'+|\^\{(?:\\prime ?)+\}|\^\\prime)?"
_ARGUMENT = r"(?: ?\( ?(?:[a-zA-Z]|\d+) ?\))?"
_NAME = _LETTER + _SUBSCRIPT + _PRIMES + _ARGUMENT
_ORDER = r"(?:\^\{?\d\}?)?"
_DERIVATIVE = rf"\\frac\{{ ?d{_ORDER} ?{_NAME} ?\}}\{{ ?d ?{_NAME}{_ORDER} ?\}}"
_NAME_OR_COMMAND = re.compile(rf"(?P<name>{_DERIVATIVE}|{_NAME})|\\[a-zA-Z]+")
_FIGURE = r"(?:m? ?\\(?:angle|measuredangle)|\\triangle|[∠△]) ?"
_OBJECT = rf"(?:[A-Z]{_SUBSCRIPT}{_PRIMES} ?)++|\\(?:vec|overline|overrightarrow|widehat) ?(?:{_BRACED}|[a-zA-Z])"
# A length, size or norm. `|x| = 5` is not one: it leaves the sign of x open.
_VECTORS_OR_SETS = r"(?=[^|]*\\(?:vec|overrightarrow|cap|cup))[^|]*?|\{[a-z]\}"
_SIZE = rf"\| ?(?:{_OBJECT}|{_VECTORS_OR_SETS}|z) ?\||\\\|[^|]+\\\||\\det ?(?:[A-Z]|\([^()]*\))"
_LABEL = re.compile(rf"{_DERIVATIVE}|{_SIZE}|{_OBJECT}|(?:{_FIGURE})?(?:{_NAME} ?)++(?:\([^()]*\)|\[[A-Z]\])?")


def mark_variables(text: str) -> str:
    r"""Write each variable as `\variable{...}`, which the parser takes as it stands."""
    return _NAME_OR_COMMAND.sub(_mark, text)


def symbol_name(variable: str) -> str:
    """The same for `x_1` and `x_{1}`, and in hexadecimal, since the parser allows only letters and digits."""
    spelling = re.sub(r"\^?\{?\\prime", "'", variable)
    return "v" + re.sub(r"\\text|[{} ]", "", spelling).encode().hex()


def is_label(text: str) -> bool:
    r"""Whether the left of an equation only names the answer: `x`, `f(n)`, `AB`, `|AB|`, `\text{area}`."""
    return bool(_LABEL.fullmatch(text))


def _mark(token: re.Match[str]) -> str:
    return rf"\variable{{{symbol_name(token[0])}}}" if token["name"] else token[0]
