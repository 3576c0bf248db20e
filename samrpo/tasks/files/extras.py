"""Apply the columns that add to a prompt: a system message, tools and multiple choices."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from string import ascii_uppercase as LETTERS
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import SEARCHED_CHARACTERS, as_text, is_blank
from samrpo.tasks.files.json_rows import parse_embedded

log = logging.getLogger(__name__)

_STRUCTURE_AS_TEXT = re.compile(
    r"\s*("
    r"""\[\s*([]{"']|[\d.-]+,)"""  # `[]`, `[{`, `["a"` or `[1,`, but not `[A] red`.
    r"""|\{\s*[}"']"""  # `{}` or `{"a"`.
    r"|null$"
    r")"
)
"""How a list, an object or null starts."""
_NUMPY_GAP = re.compile(r"""(?<=[^\s,[]['"])\s+(?=['"])""")
"""The gap in `['a' 'b']`, which is how numpy prints an array. Python would read one string."""
_INDEX = re.compile(r"1?\d(\.0)?")
"""A number from 0 to 19, as in `2` or `2.0`."""
_FIRST_LETTER = re.compile(r"\W*A\W")
"""How lettered choices start, as in `A. red` or `(A) red`."""


def add_column(problems: list[Problem], name: str) -> None:
    """Apply a column of `names.EXTRAS` to each problem that fills it, in place."""
    kind = names.normalise(name)
    cells = {}
    for row, problem in enumerate(problems):
        cell = _parsed_cell(problem, name, kind)
        if cell:
            cells[row] = cell

    if kind in names.CHOICES:
        _add_choices(problems, cells)
        return
    for row, cell in cells.items():
        problem = problems[row]
        if kind in names.MEDIA:
            raise UserError(f"{problem.origin}: {names.TEXT_ONLY.format(name)}")
        if kind in names.TOOLS:
            problems[row] = _with_tools(problem, name, cell)
        elif problem.chat[0]["role"] != "system":  # The cell is a system message. A prompt keeps any of its own.
            problems[row] = replace(problem, prompt=[{"role": "system", "content": cell}, *problem.chat])


def _parsed_cell(problem: Problem, name: str, kind: str) -> Any:
    """Return a cell of an extra column, parsed. None if it is blank, or if `options` holds settings and not choices."""
    cell = problem.columns[name]
    if is_blank(cell):
        return None
    if kind in names.SYSTEM:
        return as_text(cell)

    if isinstance(cell, str) and _STRUCTURE_AS_TEXT.match(cell):
        if cell.startswith("['"):
            cell = _NUMPY_GAP.sub(", ", cell)
        cell = parse_embedded(cell, problem.origin)
    if kind in names.CHOICES and isinstance(cell, dict) and isinstance(cell.get("text"), list):  # As in ARC.
        labels = cell.get("label") or LETTERS
        cell = dict(zip(labels, cell["text"], strict=False))

    is_setting = kind == "options" and not isinstance(cell, list) and not _FIRST_LETTER.match(as_text(cell))
    return None if is_setting else cell


def _with_tools(problem: Problem, name: str, cell: Any) -> Problem:
    tools = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(tool, dict) for tool in tools):
        raise UserError(f"{problem.origin}: {name} must hold JSON schemas. Otherwise rename the column.")
    return replace(problem, tools=tools)


def _add_choices(problems: list[Problem], cells: Mapping[int, Any]) -> None:
    """List the choices under each question. They get letters, unless the references are the choices' own text."""
    choices = {}
    answers = {}
    for row, cell in cells.items():
        reference = problems[row].reference
        if isinstance(cell, list) and reference:
            choices[row] = [as_text(choice).strip() for choice in cell]
            answers[row] = reference.strip()

    answers_are_text = bool(answers) and all(answer in choices[row] for row, answer in answers.items())
    if answers and not answers_are_text:
        _indices_to_letters(problems, answers, choices)
    for row, cell in cells.items():
        lines = _choice_lines(cell, lettered=not answers_are_text)
        problems[row] = _with_choice_lines(problems[row], lines)


def _indices_to_letters(problems: list[Problem], answers: Mapping[int, str], choices: Mapping[int, list[str]]) -> None:
    """If every answer is the index of a choice, as in MMLU, make each reference that choice's letter."""
    if not all(_INDEX.fullmatch(answer) for answer in answers.values()):
        return
    indices = {row: int(float(answer)) for row, answer in answers.items()}

    # Indices count from 0, unless none is 0 and one equals the number of choices.
    reaches_count = any(index == len(choices[row]) for row, index in indices.items())
    first = 1 if reaches_count and 0 not in indices.values() else 0
    if any(index - first >= len(choices[row]) for row, index in indices.items()):
        return

    log.warning(f"{problems[min(indices)].origin}: references are taken to number the choices, with {first} for A.")
    for row, index in indices.items():
        problems[row] = replace(problems[row], reference=LETTERS[index - first])


def _choice_lines(cell: Any, lettered: bool) -> list[str]:
    """Return a line for each choice. Choices that come with their own labels keep them."""
    if isinstance(cell, dict):
        return [f"{label}. {as_text(text)}" for label, text in cell.items() if text is not None]
    if not isinstance(cell, list):
        return [as_text(cell)]

    texts = [as_text(choice) for choice in cell]
    if _start_with_letters(texts):
        return texts
    lines = []
    for index, text in enumerate(texts):
        bullet = f"{LETTERS[index]}." if lettered and index < len(LETTERS) else "-"
        lines.append(f"{bullet} {text}")
    return lines


def _start_with_letters(texts: list[str]) -> bool:
    """Return whether the choices are lettered in order, as `A.`, `A)`, `A:` or `(A)`."""
    return all(re.match(rf"\(?{letter}[).:]", text) for letter, text in zip(LETTERS, texts, strict=False))


def _with_choice_lines(problem: Problem, lines: list[str]) -> Problem:
    """Add the lines to the prompt's last message, unless that already shows them."""
    *earlier, last = problem.chat
    question = _without_punctuation(last["content"][-SEARCHED_CHARACTERS:])
    if all(_without_punctuation(line) in question for line in lines):
        return problem

    text = "\n".join([last["content"], "", *lines])
    if isinstance(problem.prompt, str):
        return replace(problem, prompt=text)
    return replace(problem, prompt=[*earlier, last | {"content": text}])


def _without_punctuation(text: str) -> str:
    return re.sub(r"[\s.:()]", "", text)
