"""Tell a response's thinking from its reply, whatever marks the model's family uses.

Graders, judges, reward models and stop strings all rely on this module. It takes time linear in the text's length.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE Deep
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",  # Seed
    "<mm:think>": "</mm:think>",  # MiniMax
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
}
"""Each mark that opens thinking, and the mark that closes it. Rewards see these as they were written."""
CONTROL_TOKENS = {
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
}
"""Marks that rewards see as `<think>` and `</think>`."""
CHANNELS = {
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
    " to=self<|message|>": "<|eom|>",  # Muse
    "<|content_thinking|>": "<|end_message|>",  # Inkling
}
"""The same, where thinking is a message of its own. These closing marks also end messages of other kinds."""
HEADERS = (
    "<|start|>assistant",
    "<|channel|>final<|message|>",
    "<|channel|>commentary<|message|>",
    " to=user<|message|>",
    "<|message_model|>",
    "<|content_text|>",
    "<|end_message|>",
    "<|START_RESPONSE|>",
    "<|END_RESPONSE|>",
)
"""What those families write around the reply."""


def _any_of(marks: Iterable[str]) -> str:
    return "|".join(map(re.escape, marks))


_MARKS = TAGS | CONTROL_TOKENS | CHANNELS
_CODE = r"```(?s:.*?)(?:```|\Z)|`[^`\n]*+`"
"""Markdown code, fenced or inline. The next two patterns match it first, so that a mark inside it is passed over."""
_OPENING = re.compile(f"{_CODE}|(?P<mark>{_any_of(_MARKS)})")
_OPENING_OR_CLOSING = re.compile(f"{_CODE}|(?P<mark>{_any_of([*_MARKS, *TAGS.values(), *CONTROL_TOKENS.values()])})")
_CLOSING = re.compile(_any_of(_MARKS.values()))
_QUOTED_PAIR = re.compile(rf"(?:{_any_of(TAGS)}) ?(?:\.\.\.|…|and|[a-z ]{{1,30}} here)? ?\Z")
"""What comes before a closing mark that is only quoted, as in `<think>...</think>`."""
_QUOTED_PAIR_REACH = 60
"""How many characters before a closing mark are searched for that."""
_WORD = re.compile(r"\w")
_HEADER = re.compile(_any_of(HEADERS))
_ANY_MARK = re.compile(_any_of([*_MARKS, *_MARKS.values(), *HEADERS]))


class Part(NamedTuple):
    """A stretch of thinking or of the reply."""

    text: str
    is_thinking: bool = False
    opening: str = ""
    closing: str = ""

    @property
    def written(self) -> str:
        return self.opening + self.text + self.closing

    @property
    def is_unclosed(self) -> bool:
        return self.is_thinking and not self.closing

    def is_reply(self, keep_unclosed: bool) -> bool:
        """Return whether it counts as the reply. Thinking that never closes does, if `keep_unclosed`."""
        return not self.is_thinking or (keep_unclosed and self.is_unclosed)


def split(text: str, opened: bool) -> Iterator[Part]:
    """Yield the thinking and the reply in order. `opened` says that the prompt has already opened the thinking.

    Thinking ends at the first closing mark that it does not quote. A mark in a reply's Markdown code opens nothing.
    """
    position = 0
    if opened:
        closing = _next_closing(_CLOSING, text, 0)
        if not closing:
            yield Part(text, is_thinking=True)
            return
        yield Part(text[: closing.start()], is_thinking=True, closing=closing[0])
        position = closing.end()

    while opening := _next_mark(_OPENING, text, position):
        yield Part(text[position : opening.start()])
        closing_mark = _MARKS[opening[0]]
        closing = _next_closing(re.compile(re.escape(closing_mark)), text, opening.end())
        if not closing:
            yield Part(text[opening.end() :], is_thinking=True, opening=opening[0])
            return
        yield Part(text[opening.end() : closing.start()], is_thinking=True, opening=opening[0], closing=closing_mark)
        position = closing.end()
    yield Part(text[position:])


def reply(text: str, opened: bool, keep_unclosed: bool) -> str:
    """Return the text without its thinking. Thinking that never closes stays, if `keep_unclosed`."""
    first = _next_mark(_OPENING_OR_CLOSING, text, 0)
    # If the first mark is a closing one, the prompt must have opened the thinking.
    closes_first = first is not None and first[0] not in _MARKS
    pieces = [""]  # The stretches between closed blocks of thinking.
    for part in split(text, opened or closes_first):
        if part.is_reply(keep_unclosed):
            pieces[-1] += _HEADER.sub("", part.written)
        elif not part.is_unclosed:
            pieces.append("")
    if len(pieces) == 1:
        return pieces[0]
    return "\n".join(piece.strip() for piece in pieces if piece.strip())


def with_think_tags(text: str, opened: bool) -> str:
    """Write a family's control tokens and channels as `<think>` and `</think>`, and drop the reply's headers."""
    pieces = []
    for part in split(text, opened):
        if not part.is_thinking:
            pieces.append(_HEADER.sub("", part.text))
        elif part.opening in TAGS or part.closing in TAGS.values():
            pieces.append(part.written)
        else:
            opening = "<think>" if part.opening else ""
            closing = "</think>" if part.closing else ""
            pieces.append(opening + part.text + closing)
    return "".join(pieces)


def find_stop(text: str, opened: bool, stops: Collection[str], keep_unclosed: bool = False) -> range | None:
    """Return the place of the reply's first stop string.

    A stop string that holds a mark, as `</think>` does, is looked for in the thinking too.
    """
    if not stops:
        return None
    only_reply = blank_thinking(text, opened, keep_unclosed)
    places = []
    for stop in stops:
        searched = text if _ANY_MARK.search(stop) else only_reply
        if stop.isspace():  # Models leave a blank line between their thinking and their reply.
            searched = re.sub(r"(?<=\0)\s+", _blanked, searched)
        start = searched.find(stop)
        if start >= 0:
            places.append(range(start, start + len(stop)))
    return min(places, key=lambda place: (place.start, place.stop), default=None)


def ends_with_opening(text: str) -> bool:
    return text.rstrip().endswith(tuple(_MARKS))


def is_left_open(text: str) -> bool:
    """Return whether the start of a response ends inside its thinking."""
    return any(part.is_unclosed for part in split(text, opened=False))


def blank_thinking(text: str, opened: bool, keep_unclosed: bool) -> str:
    """Overwrite the thinking and the reply's headers with NULs, so that the rest keeps its positions."""
    pieces = []
    for part in split(text, opened):
        if part.is_reply(keep_unclosed):
            pieces.append(_HEADER.sub(_blanked, part.written))
        else:
            pieces.append("\0" * len(part.written))
    return "".join(pieces)


def _blanked(found: re.Match[str]) -> str:
    return "\0" * len(found[0])


def _next_mark(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    """Return the next mark that is outside Markdown code."""
    for found in pattern.finditer(text, position):
        if found["mark"]:
            return found
    return None


def _next_closing(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """Return the mark that ends the thinking which begins at `start`, passing over those that are only quoted.

    A pair with no word before it is no quotation: the model has repeated the opening mark, and then closed it.
    """
    for found in pattern.finditer(text, start):
        quoted = _QUOTED_PAIR.search(text, max(start, found.start() - _QUOTED_PAIR_REACH), found.start())
        is_only_quoted = quoted and _WORD.search(text, start, quoted.start())
        if not is_only_quoted:
            return found
    return None
