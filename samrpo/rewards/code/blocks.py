"""Find the program among a response's Markdown code blocks, in time linear in its length."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FENCE = re.compile(
    r"""
    (?P<indent>^[ \t]*+)?
    (?<!`)(?P<ticks>`{3,}+) [ ]?+ (?P<language>[\w+#-]*+)
    (?(indent) [^`\n]*+ | [ \t]*+ (?:</\w++>)?+ )$  # After other text, a fence must end its line.
    """,
    re.MULTILINE | re.VERBOSE,
)
_PYTHON = re.compile(r"(?:python|py|pypy)3?", re.IGNORECASE)
_DEFINES_OR_PRINTS = re.compile(r"\b(?:def|lambda|print|stdout|write)\b")
_DEFINITION = re.compile(r"^[ \t]*+(?:def|class) ++(\w++)", re.MULTILINE)  # The name in `def solve` or `class Tree`
_CALL = re.compile(r"(?<![\w.])(\w++)\(")  # The name in `solve(`, but not in `tree.solve(`
_READS_INPUT = re.compile(r"\b(?:input|stdin|fileinput)\b|\b(?:open|read)\(0")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def is_python(self) -> bool:
        """Whether it is marked as Python, or looks like it. An unmarked block is often sample input or output."""
        if self.language:
            return bool(_PYTHON.fullmatch(self.language))
        return bool(_DEFINES_OR_PRINTS.search(self.text))


def find_program(text: str, function_name: str | None = None) -> str:
    """Return the last Python block that is not a usage example, or the whole text if it has no code fence."""
    text = text.replace("\r\n", "\n")
    if not _FENCE.search(text):
        return text
    blocks = [block for block in _blocks(text) if block.text.strip()]
    if not blocks:
        return ""
    python = [block for block in blocks if block.is_python]
    candidates = [block.text for block in python or blocks]
    programs = _defining(function_name, candidates) if function_name else list(_without_examples(candidates))
    return programs[-1] if programs else candidates[-1]


def _defining(name: str, programs: list[str]) -> list[str]:
    """Return the programs that define `name`. A line such as `f = Solution().f` does not count."""
    definition = re.compile(rf"^[ \t]*+def ++{name}\b|^{name} *+=(?!=|.*\.{name}\b)", re.MULTILINE)
    return [program for program in programs if definition.search(program)]


def _without_examples(programs: list[str]) -> Iterator[str]:
    """Leave out each block that reads no input, and calls something that only an earlier block defines."""
    defined_earlier: set[str] = set()
    for program in programs:
        defined_here = set(_DEFINITION.findall(program))
        calls = _CALL.findall(program)
        needs_earlier_block = any(name in defined_earlier and name not in defined_here for name in calls)
        is_example = needs_earlier_block and not _READS_INPUT.search(program)
        if not is_example:
            yield program
        defined_earlier |= defined_here


def _blocks(text: str) -> Iterator[Block]:
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif len(fence["ticks"]) >= len(opening["ticks"]):
            yield _block(opening, text[opening.end() + 1 : fence.start()])
            # A fence that names a language opens a block, even if the last one was left open.
            opening = fence if fence["language"] else None
    if opening:
        yield _block(opening, text[opening.end() + 1 :])


def _block(opening: re.Match[str], body: str) -> Block:
    indent = opening["indent"] or ""
    if not body.lstrip("\n").startswith(indent):
        indent = ""  # Only the fence is indented.
    return Block(opening["language"], "\n".join(line.removeprefix(indent) for line in body.split("\n")))
