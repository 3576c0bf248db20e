"""The math correctness and format rewards.

Identical text, plain numbers and multiple-choice letters are compared here. The rest goes to the sympy workers.
"""

import atexit
import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from samrpo.records import Response
from samrpo.rewards.math.answers import answer_line, final_answer, prompt_text
from samrpo.rewards.math.notation import normalise, parse_number, same_text, strip_thousands_commas
from samrpo.rewards.math.pool import Pool, Reply, Request
from samrpo.rewards.thinking import without_unclosed_think

MAX_ANSWER_CHARACTERS = 2000

Key = TypeVar("Key")

logger = logging.getLogger(__name__)
_pool = Pool()

_LIKE_TIME = re.compile(r"\$?\d+ ?: ?[1-9]\d\$?")  # `3:10`, which may as well be a ratio.
_ASKS_FOR_RATIO = re.compile(r"(?i)\b(?:ratio|odds|scale)\b")
_NO_REFERENCE = Reply(fault=f"the reference is empty, or longer than {MAX_ANSWER_CHARACTERS:,} characters")
_PLACEHOLDER = re.compile(r"(?i)(?:\\text\{)?(?:proof|not[ _]?found)\}?")
"""What NuminaMath has in place of an answer, for a proof or where it found none."""
_NO_ANSWER = Reply(fault="the reference only says that the problem is a proof, or that no answer was found")
_CHOICE = re.compile(
    r"(?P<text>\\text\{)?(?i:option |choice )?"  # Perhaps `\text{` and `Option `,
    r"(?P<label>\{?\(?(?:\\text\{[A-J]\}|[A-J]|(?<=text\{\()[a-j])"  # then `B`, `(B`, or the `(b` of `\text{(b)}`,
    r"(?:\)\}?[.:]?|[.:]|(?= ?\}?$)))"  # closed by `)`, `.`, `:` or the end,
    r"(?(text)|(?= |\\text|$|\d))(?P<value>.*)"  # and then any value.
)
# What follows the letter, if the answer is not that one choice.
_NOT_ONE_CHOICE = re.compile(
    r"^(?:[,;+*/^_=<>]|\\cdot)"  # The letter is part of a list or a formula.
    r"|(?<![\w\\°'])(?<!° )(?!A [a-z]{2}|I\b(?!\)))[A-J](?![\w'])"  # Another capital. Not `°C`, `A cat` or `I think`.
    r"|\([a-j]\)"  # Another letter, as in `(c)`.
    r"|(?i:\b(?:wrong|incorrect)\b|^is(?: not|n't))"  # A denial, as in `is wrong` or `isn't`.
)


def correctness(
    responses: Sequence[Response], *, answer_after: str | None = None, require_closed_think: bool = False
) -> list[float | None]:
    """Score 1 if the final answer equals the reference, 0 if not, and None if the grader could not tell."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    pairs = [_reference_and_answer(response, answer_after) for response in responses]
    replies = _resolve({pair: _compare(*pair) for pair in set(pairs)})
    scores: list[float | None] = []
    for row, (response, pair) in enumerate(zip(responses, pairs, strict=True)):
        reply = replies[pair]
        if reply.fault:
            where = response.problem.origin or f"row {row}"
            logger.warning("No math score for %s (reference %.80r, answer %.80r): %s", where, *pair, reply.fault)
        scores.append(None if reply.fault else float(reply.result is True))
    return scores


def formatted(responses: Sequence[Response]) -> list[float]:
    """Score 1 if the whole response is `<think>...</think>`, a newline and one `<answer>...</answer>`."""
    return [float(_is_formatted(response)) for response in responses]


def unusable_references(references: Sequence[str]) -> dict[int, str]:
    """Map the index of each reference that cannot be parsed to the reason."""
    replies = _resolve({reference: _check_reference(reference) for reference in set(references)})
    reasons = [_unusable_reason(replies[reference]) for reference in references]
    return {index: reason for index, reason in enumerate(reasons) if reason}


def _is_formatted(response: Response) -> bool:
    text = response.text
    return (
        (response.think_opened or text.startswith("<think>"))
        and "</think>\n<answer>" in text
        and text.endswith("</answer>")
        and text.count("<answer>") == text.count("</answer>") == 1
    )


def _reference_and_answer(response: Response, answer_after: str | None) -> tuple[str, str]:
    """Return the two texts to compare. If the problem asks for a ratio, read `3:10` as 3/10 and not as a time."""
    reference = response.problem.reference or ""
    answer = answer_line(response, answer_after) or final_answer(response.reply) or ""
    if _LIKE_TIME.fullmatch(reference) and ":" not in answer and _ASKS_FOR_RATIO.search(prompt_text(response.problem)):
        reference = reference.replace(":", "/")
    return reference, answer


def _compare(reference: str, answer: str) -> Reply | Request:
    """Return the result if it needs no sympy, or else a request for a worker."""
    reference = _normalise_if_short(reference)
    if not reference:
        return _NO_REFERENCE
    if _PLACEHOLDER.fullmatch(reference):
        return _NO_ANSWER
    answer = _normalise_if_short(answer)
    if not answer:
        return Reply(False)
    if "≠" in reference or "≠" in answer:  # Otherwise, `n!=6` means that n factorial is 6.
        reference = reference.replace("!=", "≠")
        answer = answer.replace("!=", "≠")

    right = _parse_choice(reference)
    chosen = _parse_choice(answer)
    if right and chosen:
        if right.letter != chosen.letter:
            return Reply(False)
        if not right.value or not chosen.value:
            return Reply(True)
    return _compare_values(_without_letter(reference), _without_letter(answer))


def _compare_values(reference: str, answer: str) -> Reply | Request:
    if same_text(reference, answer):
        return Reply(True)
    expected = parse_number(strip_thousands_commas(reference))
    found = parse_number(strip_thousands_commas(answer))
    if expected and found:
        return Reply(expected.accepts(found.value))
    return ("equivalent", reference, answer)


class Choice(NamedTuple):
    """A multiple-choice answer: its letter, and any value written after it."""

    letter: str
    value: str


def _parse_choice(text: str) -> Choice | None:
    r"""Parse normalised text such as `B`, `B. 36` or `\text{(B) } 36`. Return None unless it is exactly one choice."""
    found = _CHOICE.fullmatch(text)
    if not found:
        return None
    label = found["label"]
    letter = re.sub(r"\\text|\W", "", label).upper()

    value = found["value"]
    if found["text"] and label.count("}") == label.count("{"):  # The value is inside the same `\text{`.
        value = r"\text{" + value
    value = normalise(value)

    # Hide any repeat of the chosen letter, which would otherwise look like a second choice.
    rest = re.sub(rf"\b{letter}\b", "x", value.removeprefix(r"\text{"))
    return None if _NOT_ONE_CHOICE.search(rest) else Choice(letter, value)


def _without_letter(text: str) -> str:
    """Return `36` for `B. 36`, and other text unchanged."""
    found = _parse_choice(text)
    return found.value if found and found.value else text


def _check_reference(reference: str) -> Reply | Request:
    """Return the result for a reference that gives no answer or a plain number, or else a request for a worker."""
    reference = _without_letter(_normalise_if_short(reference))
    if not reference:
        return _NO_REFERENCE
    if _PLACEHOLDER.fullmatch(reference):
        return _NO_ANSWER
    return Reply() if parse_number(strip_thousands_commas(reference)) else ("unparsable_part", reference)


def _normalise_if_short(text: str) -> str:
    return normalise(text) if len(text) <= MAX_ANSWER_CHARACTERS else ""


def _unusable_reason(reply: Reply) -> str | None:
    if reply.over_limit:
        return "evaluating it takes too much time or memory"
    return reply.fault if reply.result is None else f"cannot parse `{reply.result}`"


def _resolve(work: dict[Key, Reply | Request]) -> dict[Key, Reply]:
    """Send the requests to the workers, and return a reply for every key."""
    decided = {key: item for key, item in work.items() if isinstance(item, Reply)}
    requests = {key: item for key, item in work.items() if not isinstance(item, Reply)}
    replies = _pool.map(list(requests.values()))
    return decided | dict(zip(requests, replies, strict=True))


def _reset_pool_after_fork() -> None:
    global _pool
    _pool.disconnect()
    _pool = Pool()


os.register_at_fork(after_in_child=_reset_pool_after_fork)
atexit.register(lambda: _pool.close())
