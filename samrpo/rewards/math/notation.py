"""One spelling for each piece of notation, so that later steps meet fewer forms."""

import re
import unicodedata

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
_STANDARD |= {  # Small Greek letters by their commands. Unicode spells one of them "lamda".
    letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + " "
    for letter in map(chr, range(0x3B1, 0x3CA))
}
_STANDARD |= {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # Full-width forms.
_RAISED, _LOWERED = "[⁰¹²³⁴-⁹⁺⁻ⁿ]+", "[₀-₉]+"
_SMALL_DIGITS = re.compile(
    f"(?P<fraction>[¼-¾⅐-⅞]|{_RAISED}\N{FRACTION SLASH}{_LOWERED})|(?P<power>{_RAISED})|{_LOWERED}"
)
_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|[^\w\s]|[^\x00-\x7f]")

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\s+", " "),
        (r"\\text ?\{ ?", r"\\text{"),
        (r"\\text\{\}|\{ ?\}(?=\^)", ""),
        (r"\\text\{([-+.]?\d[^{}]*|[-dei%]) ?\}", r" \1"),
        (r"(?i)^ ?(?:the )?(?:final )?answer(?: is:?|:)", ""),
        (r"(?i)(?:, ?)?(?:\\text\{(?:and|or) ?\}|(?<= )(?:and|or)(?= ))", ","),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})", "°"),
        (r"\\mathbb ?\{R\}", r"(-\\infty,\\infty)"),
        (r"^ ?\*\*(.+)\*\*", r"\1"),
        (r"\*\*", "^"),
        (r"(?<!\\text)\{(\( ?[a-zA-Z] ?\)) ?\}", r"\1"),  # `f{(x)}`, as sympy prints it
        (r"(?<=\d)(?:st|nd|rd|th|\^\{(?:\\text\{)?(?:st|nd|rd|th) ?\}?\})$", ""),
        ("<=", "≤"),
        (">=", "≥"),
        (r" !=|=/=|\\not ?=|<>", "≠"),
        ("==", "="),
        (r"\{:\}|\\colon ?", ":"),
        (r"\+/-", "±"),
        (r"(?<=\d) (?=\d{3}(?![\d/]))", ""),
    ]
]
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:\{,\}|,\\!) ?(?=\d{3})")
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def tidy(text: str) -> str:
    """Drop what only affects the look of an answer: delimiters, sizes, spacing and a closing full stop."""
    text = _SMALL_DIGITS.sub(_as_latex, _THOUSANDS_MARK.sub("", text))
    text = _TOKEN.sub(lambda token: _STANDARD.get(token[0], token[0]), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split()).rstrip(". ")


def _as_latex(found: re.Match[str]) -> str:
    """Write `¾`, `⁻³` or `₁` in LaTeX."""
    plain = unicodedata.normalize("NFKC", found[0])
    if found["fraction"]:
        return r"\frac{" + plain.replace("\N{FRACTION SLASH}", "}{") + "}"
    return ("^" if found["power"] else "_") + (plain if len(plain) == 1 else f"{{{plain}}}")


def same_text(first: str, second: str) -> bool:
    """Equal but for spaces. One between digits counts: `2 1/2` is not `21/2`."""
    return _IDLE_SPACE.sub("", first) == _IDLE_SPACE.sub("", second)


def without_grouping(text: str) -> str:
    """Read `58,500` as one number, unless brackets or other commas show that it is a list."""
    joined = _GROUPED_DIGITS.sub(lambda number: number[0].replace(",", ""), text)
    return text if "," in joined or joined.endswith((")", "]", r"\}")) else joined
