"""Turn what a tool returned or raised into a message, as TRL writes it. Messages are stored, so secrets are masked."""

import re
from contextlib import suppress
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Message
from samrpo.secrets import redact, without_known_secrets
from samrpo.text import without_middle

TIED_TO_THREAD = re.compile(r"signal only works in main thread|signal\.alarm|only be used in that same thread")
"""What `signal`, math-verify and SQLite say in another thread than the one they need."""
MAX_ERROR_CHARACTERS = 5000


def result_message(tool: str, result: Any) -> Message:
    return {"role": "tool", "name": tool, "content": as_text(result, f"The tool {tool}")}


def error_message(tool: str, error: BaseException) -> Message:
    text = type(error).__name__
    with suppress(Exception):  # It may hold what cannot be printed, such as a number of 5,000 digits.
        text = str(error) or text
    shortened = without_middle(without_known_secrets(text), MAX_ERROR_CHARACTERS)  # `redact` is slow on long texts.
    return result_message(tool, {"error": redact(shortened)})


def needs_main_thread(code: Any) -> bool:
    """Return whether a tool or an environment's class has set `main_thread = True`."""
    return getattr(code, "main_thread", False) is True


def raise_if_tied_to_thread(what: str, error: BaseException) -> None:
    """Raise if the user's code can never work in a thread. As a result, that would only teach the model not to call."""
    reasons = [reason for reason in error.args if isinstance(reason, str)]
    if any(TIED_TO_THREAD.search(reason) for reason in reasons):
        raise UserError(
            f"{what} works only in the main thread ({reasons[0][:200]!r}). Set `main_thread = True` on the "
            "function, or in the environment's class. Its calls then run one at a time, with no time limit."
        ) from error


def is_echo(arguments: object) -> bool:
    """Return whether a call's arguments hold the words of such an error, which its tool may only be repeating."""
    return TIED_TO_THREAD.search(str(arguments)) is not None


def as_text(result: Any, source: str) -> str:
    """Return `str(result)`, or the text of content blocks such as `[{"type": "text", "text": "7"}]`, fit to store."""
    items = result if isinstance(result, list) else []
    if any(_is_block(item, "image") for item in items):
        raise UserError(f"{source} returned an image, but only text can be trained on.")
    is_blocks = bool(items) and all(_is_block(item, "text") for item in items)
    text = "".join(str(block["text"]) for block in items) if is_blocks else str(result)
    masked = without_known_secrets(text, but_words=True)
    return masked.encode(errors="replace").decode()  # A tokenizer refuses half of a surrogate pair.


def _is_block(item: Any, kind: str) -> bool:
    return isinstance(item, dict) and item.keys() == {"type", kind} and item["type"] == kind
