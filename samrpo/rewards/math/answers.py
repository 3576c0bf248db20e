"""Finding the final answer in a response, in time linear in its length."""

import re

from samrpo.records import Problem, Response

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*+\{|\s++(?=[^\s$\\]++\$))")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")
_PLACEHOLDER = re.compile(r"(?i)[\s.…]*+(?:and|(?:your |final )?answer(?: here)?)?\s*+")
_ANSWER_LABEL = re.compile(r"(?im)^[ \t#*]*+(?:final )?answer[ *]*+:")
_HASHES = re.compile(r"(?m)^####")
_ASKS_FOR_LABEL = re.compile(r"(?:Answer|ANSWER|[Ff]inal answer): *\S")


def answer_of(response: Response) -> str | None:
    """The final answer. A closing `Answer: 58` comes first if the prompt asks for one, and otherwise last."""
    label = requested_label(response.problem)
    line = answer_line(response, label or _ANSWER_LABEL)
    if label and line:
        return line
    return final_answer(response.text, otherwise=line)


def final_answer(text: str, otherwise: str | None = None) -> str | None:
    """The block or box after the thinking, or else `otherwise`, or else the block or box within the thinking."""
    reply = block_or_box(_after_placeholder(text.rpartition("</think>")[2]))
    if reply is not None:
        return reply
    return otherwise or (block_or_box(_after_placeholder(text)) if "</think>" in text else None)


def requested_label(problem: Problem) -> re.Pattern[str] | None:
    """The pattern of `Answer:` or `####`, if the prompt asks for the answer to follow one."""
    prompt = "\n".join(str(message.get("content")) for message in problem.chat)
    if _ASKS_FOR_LABEL.search(prompt):
        return _ANSWER_LABEL
    return _HASHES if re.search(r"""["'`]####|after ####|#### [<\d]""", prompt) else None


def answer_line(response: Response, label: re.Pattern[str]) -> str | None:
    """What follows the last label, if that is one line and ends the response. A cut `58` would read as `5`."""
    _, *labelled = label.split(response.text.rpartition("</think>")[2])
    if response.truncated or not labelled:
        return None
    lines = [line for line in labelled[-1].splitlines() if line.strip("$\\[]* \t")]
    if len(lines) != 1:
        return None
    line = lines[0].lstrip("* \t").rstrip("*. \t")
    return block_or_box(line) or (line[1:-1] if line[:1] == line[-1:] == "$" else line)


def block_or_box(text: str) -> str | None:
    """The last answer block, or the last box inside it; without a block, the last box."""
    block = _last_block(text)
    if block is None:
        return last_box(text)
    box = last_box(block)
    return block.strip() if box is None else box


def last_box(text: str) -> str | None:
    """The content of the last box that closes: one that is cut off holds no answer."""
    limit = len(text)
    for start in reversed([box.end() for box in _BOX.finditer(text)]):
        if text[start - 1] != "{":  # `$\boxed 9$`
            return text[start : text.index("$", start)]
        end = _closing_brace(text, start, limit)
        if end is not None:
            return text[start:end].strip()
        # No earlier box can close beyond one that stays open, so nothing is scanned twice.
        limit = start
    return None


def _after_placeholder(text: str) -> str:
    """Skip to the box that follows a mere mention of `<answer></answer>`."""
    block, rest = _last_block(text), text.rpartition("</answer>")[2]
    return rest if block is not None and _PLACEHOLDER.fullmatch(block) and last_box(rest) else text


def _closing_brace(text: str, start: int, limit: int) -> int | None:
    depth = 1
    for token in _BRACE_OR_ESCAPE.finditer(text, start, limit):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.start()
    return None


def _last_block(text: str) -> str | None:
    start = text.rfind("<answer>", 0, max(text.rfind("</answer>"), 0))
    if start < 0:
        return None
    return text[start + len("<answer>") : text.index("</answer>", start)]
