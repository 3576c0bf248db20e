r"""Tell an escape from LaTeX: `\nQ:` starts with a newline, and `\neq` does not."""

import functools
import re

ESCAPE = re.compile(r"\\(\\|[nrt][A-Za-z]*)")
"""An escaped backslash, or else a backslash and the word after it."""
CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}


def is_latex(word: str) -> bool:
    return len(word) > 1 and word in _latex_commands()


def unescaped(text: str) -> str:
    r"""Replace each `\n`, `\r` and `\t` with its character, unless it starts a LaTeX command."""

    def character(escape: re.Match[str]) -> str:
        word = escape[1]
        if word == "\\" or is_latex(word):
            return escape[0]
        return CHARACTERS[word[0]] + word[1:]

    return ESCAPE.sub(character, text)


@functools.cache
def _latex_commands() -> set[str]:
    """Return the commands that pylatexenc knows, and common ones that it lacks and that start like an escape."""
    from pylatexenc import latex2text, latexwalker

    contexts = (latex2text.get_default_latex_context_db(), latexwalker.get_default_latex_context_db())
    known = {macro.macroname for context in contexts for macro in context.iter_macro_specs()}
    return known | {
        "ne",
        "neg",
        "newline",
        "newpage",
        "noindent",
        "nonumber",
        "right",
        "rm",
        "tag",
        "tbinom",
        "textnormal",
        "tfrac",
        "tiny",
        "triangle",
    }
