"""Find the final answer in a response, in time linear in its length."""

import re

from samrpo.records import Problem, Response

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*+\{|\s++(?=[^\s$\\]++\$))")  # The start of `\boxed{9}` or of `\boxed 9$`
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")
# What a model copies from a prompt's example: nothing, `...`, `and`, or `your answer here`.
_PLACEHOLDER = re.compile(r"(?i)[\s.…]*+(?:and|(?:your |final )?answer(?: here)?)?\s*+")
_ASKS_FOR_LABEL = {
    # `Answer: $ANSWER` or `"Answer:"`, but not a prompt that only ends in `Answer:`.
    "Answer:": re.compile(r"""(?:Answer|ANSWER|[Ff]inal answer):(?: *\S|["'`])"""),
    # `"####"`, `after ####`, `#### <number>` or `#### 72`, but not a Markdown heading.
    "####": re.compile(r"""["'`]####|(?:after|with|by) ####|#### ?[<{\[]|#### -?[\d,.]*\d[ \t]*$""", re.MULTILINE),
}
# Before a label: the start of a line or a sentence, and perhaps `**`, `## ` or `Final `.
_BEFORE_LABEL = r"(?im)(?:^|(?<=[.!] ))[ \t*]*+(?:#{1,6} \**+)?(?:final )?"


def final_answer(reply: str) -> str | None:
    """Return the reply's answer block or box. A box wins over an earlier block that is only a placeholder."""
    return block_or_box(_after_placeholder(reply))


def requested_label(prompt: str) -> str | None:
    """Return `Answer:` or `####`, if the prompt asks for the answer to follow one."""
    for label, request in _ASKS_FOR_LABEL.items():
        if request.search(prompt):
            return label
    return None


def prompt_text(problem: Problem) -> str:
    return "\n".join(str(message.get("content")) for message in problem.chat)


def answer_line(response: Response, label: str | None) -> str | None:
    """Return the answer after a label such as `Answer:`, if it is the reply's last line.

    If `label` is None, use the one that the problem's prompt asks for.
    """
    if response.truncated:
        return None  # A truncated `58` would read as `5`.
    label = label or requested_label(prompt_text(response.problem))
    if not label:
        return None

    lines = _lines_after(label, response.reply)
    if len(lines) != 1:
        return None
    line = lines[0].lstrip("* \t").rstrip("*. \t")
    is_in_dollars = line.startswith("$") and line.endswith("$")
    return last_box(line) or (line[1:-1] if is_in_dollars else line)


def _lines_after(label: str, reply: str) -> list[str]:
    """Return the lines that follow the label's last use, less those that hold only delimiters such as `$$`."""
    reply = re.sub("</?answer>", "\n", reply)
    written = re.escape(label).replace(":", r"\**+:")  # Also `**Answer**:`.
    _, *labelled = re.split(_BEFORE_LABEL + written, reply)
    if not labelled:
        return []
    return [line for line in labelled[-1].splitlines() if line.strip("$\\[]* \t")]


def block_or_box(text: str) -> str | None:
    """Return the last box in the last answer block, or else that whole block. With no block, return the last box."""
    block = _last_block(text)
    if block is None:
        return last_box(text)
    box = last_box(block)
    return block.strip() if box is None else box


def last_box(text: str) -> str | None:
    r"""Return the content of the last `\boxed{}` whose brace closes. A truncated box holds no answer."""
    limit = len(text)
    starts = [box.end() for box in _BOX.finditer(text)]
    for start in reversed(starts):
        if text[start - 1] != "{":  # `$\boxed 9$`
            return text[start : text.index("$", start)]
        end = _closing_brace(text, start, limit)
        if end is not None:
            return text[start:end].strip()
        # No earlier box can close beyond one that stays open, so nothing is scanned twice.
        limit = start
    return None


def _after_placeholder(text: str) -> str:
    """If the last answer block is only a placeholder and a box follows it, return the text after the block."""
    block = _last_block(text)
    if block is None or not _PLACEHOLDER.fullmatch(block):
        return text
    _, _, rest = text.rpartition("</answer>")
    return rest if last_box(rest) else text


def _closing_brace(text: str, start: int, limit: int) -> int | None:
    depth = 1
    for token in _BRACE_OR_ESCAPE.finditer(text, start, limit):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
        if depth == 0:
            return token.start()
    return None


def _last_block(text: str) -> str | None:
    """Return the content of the last `<answer>` that is closed."""
    before_last_close, _, _ = text.rpartition("</answer>")
    start = before_last_close.rfind("<answer>")
    if start < 0:
        return None
    return text[start + len("<answer>") : text.index("</answer>", start)]
