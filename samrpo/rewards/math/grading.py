"""The correctness reward. Identical text and plain numbers are settled here, and the rest in the workers.

Answers to multiple-choice questions: a letter, perhaps with the value that it stands for.

The format reward: a think block, a newline, an answer block, and nothing else.
"""

import atexit
import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from samrpo.records import Response
from samrpo.rewards.math.answers import answer_line, final_answer, prompt_text
from samrpo.rewards.math.notation import numeral, same_text, tidy, without_grouping
from samrpo.rewards.math.pool import Pool, Reply, Request
from samrpo.rewards.thinking import without_unclosed_think

MAX_ANSWER_CHARACTERS = 2000

Key = TypeVar("Key")

logger = logging.getLogger(__name__)
_pool = Pool()
_TWO_TERMS = re.compile(r"\$?\d+ ?: ?[1-9]\d\$?")
_ASKS_FOR_RATIO = re.compile(r"(?i)\b(?:ratio|odds|scale)\b")
_NO_REFERENCE = Reply(fault=f"the reference is empty, or longer than {MAX_ANSWER_CHARACTERS:,} characters")
_CHOICE = re.compile(
    r"(?P<text>\\text\{)?(?i:option |choice )?"
    r"(?P<label>\{?\(?(?:\\text\{[A-J]\}|[A-J]|(?<=text\{\()[a-j])(?:\)\}?[.:]?|[.:]|(?= ?\}?$)))"
    r"(?(text)|(?= |\\text|$|\d))(?P<value>.*)"
)
_NOT_ONE_CHOICE = re.compile(
    r"^(?:[,;+*/^_=<>]|\\cdot)"  # The letter is part of a list or a formula.
    r"|(?<![\w\\°'])(?<!° )(?!A [a-z]{2}|I\b(?!\)))[A-J](?![\w'])|\([a-j]\)"  # Another letter.
    r"|(?i:\b(?:wrong|incorrect)\b|^is(?: not|n't))"
)


def correctness(
    responses: Sequence[Response], *, answer_after: str | None = None, require_closed_think: bool = False
) -> list[float | None]:
    """1 where the final answer equals the reference and 0 where not; None where the grader could not tell."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    pairs = [_pair(response, answer_after) for response in responses]
    replies = _resolve({pair: _compare(*pair) for pair in set(pairs)})
    scores: list[float | None] = []
    for response, pair in zip(responses, pairs, strict=True):
        reply = replies[pair]
        if reply.fault:
            where = response.problem.origin or f"row {len(scores)}"
            logger.warning("No math score for %s (reference %.80r, answer %.80r): %s", where, *pair, reply.fault)
        scores.append(None if reply.fault else float(reply.result is True))
    return scores


def formatted(responses: Sequence[Response]) -> list[float]:
    """1 where the whole response is `<think>...</think>`, a newline and one `<answer>...</answer>`."""
    return [float(_is_formatted(response)) for response in responses]


def unusable_references(references: Sequence[str]) -> dict[int, str]:
    """Why each reference that cannot be parsed is unusable, by index."""
    replies = _resolve({reference: _inspect(reference) for reference in set(references)})
    reasons = {reference: _reason(reply) for reference, reply in replies.items()}
    return {index: reason for index, reference in enumerate(references) if (reason := reasons[reference])}


def _is_formatted(response: Response) -> bool:
    text = response.text
    return (
        (response.think_opened or text.startswith("<think>"))
        and "</think>\n<answer>" in text
        and text.endswith("</answer>")
        and text.count("<answer>") == text.count("</answer>") == 1
    )


def _pair(response: Response, answer_after: str | None) -> tuple[str, str]:
    """Return the reference and the answer. Where the problem asks for a ratio, `3:10` is no time of day."""
    reference = response.problem.reference or ""
    answer = answer_line(response, answer_after) or final_answer(response.text) or ""
    if _TWO_TERMS.fullmatch(reference) and ":" not in answer and _ASKS_FOR_RATIO.search(prompt_text(response.problem)):
        reference = reference.replace(":", "/")
    return reference, answer


def _compare(reference: str, answer: str) -> Reply | Request:
    if not (reference := _tidy_reference(reference)):
        return _NO_REFERENCE
    if len(answer) > MAX_ANSWER_CHARACTERS or not (answer := tidy(answer)):
        return Reply(False)
    if "≠" in reference + answer:  # Elsewhere, `n!=6` is about a factorial.
        reference, answer = reference.replace("!=", "≠"), answer.replace("!=", "≠")
    right, chosen = choice(reference), choice(answer)
    if right and chosen and not (right.letter == chosen.letter and right.value and chosen.value):
        return Reply(right.letter == chosen.letter)
    reference, answer = _without_letter(reference), _without_letter(answer)
    if same_text(reference, answer):
        return Reply(True)
    expected, found = numeral(without_grouping(reference)), numeral(without_grouping(answer))
    if expected and found:
        return Reply(expected.admits(found.value))
    return ("equivalent", reference, answer)


class Choice(NamedTuple):
    letter: str
    value: str


def choice(text: str) -> Choice | None:
    r"""Read tidied text such as `B`, `B. 36` or `\text{(B) } 36`. None if it is not exactly one choice."""
    if not (found := _CHOICE.fullmatch(text)):
        return None
    letter = re.sub(r"\\text|\W", "", found["label"]).upper()
    within_text = found["text"] and found["label"].count("}") == found["label"].count("{")
    value = tidy((r"\text{" if within_text else "") + found["value"])
    rest = re.sub(rf"\b{letter}\b", "x", value.removeprefix(r"\text{"))
    return None if _NOT_ONE_CHOICE.search(rest) else Choice(letter, value)


def _without_letter(text: str) -> str:
    found = choice(text)
    return found.value if found and found.value else text


def _inspect(reference: str) -> Reply | Request:
    if not (reference := _without_letter(_tidy_reference(reference))):
        return _NO_REFERENCE
    return Reply() if numeral(without_grouping(reference)) else ("unreadable_part", reference)


def _tidy_reference(reference: str) -> str:
    return tidy(reference) if len(reference) <= MAX_ANSWER_CHARACTERS else ""


def _reason(reply: Reply) -> str | None:
    if reply.over_limit:
        return "evaluating it takes too much time or memory"
    return reply.fault if reply.result is None else f"cannot parse `{reply.result}`"


def _resolve(work: dict[Key, Reply | Request]) -> dict[Key, Reply]:
    settled = {key: item for key, item in work.items() if isinstance(item, Reply)}
    requests = {key: item for key, item in work.items() if not isinstance(item, Reply)}
    return settled | dict(zip(requests, _pool.map(list(requests.values())), strict=True))


def _replace_pool() -> None:
    global _pool
    _pool.disown()
    _pool = Pool()


os.register_at_fork(after_in_child=_replace_pool)
atexit.register(lambda: _pool.close())
