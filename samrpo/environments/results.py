"""Turn what a tool returned or raised into a message, as TRL writes it. Messages are stored, so secrets are masked."""

from typing import Any

from samrpo.errors import UserError
from samrpo.records import Message
from samrpo.secrets import redact, without_known_secrets

NOT_IN_MAIN_THREAD = "signal only works in main thread"
"""What `signal.signal` says."""


def clean_text(text: str) -> str:
    """Mask secrets, and replace any half of a surrogate pair, which a tokenizer refuses."""
    return without_known_secrets(text).encode(errors="replace").decode()


def result_message(tool: str, result: Any) -> Message:
    return {"role": "tool", "name": tool, "content": clean_text(_as_text(result, tool))}


def error_message(tool: str, error: BaseException) -> Message:
    """Return a failed call's result. Raise if the fault is the run's, as the model could only learn not to call."""
    if isinstance(error, UserError):
        raise error
    if NOT_IN_MAIN_THREAD in str(error):
        raise UserError(
            f"The tool {tool} sets a signal handler, but tools run in threads, where Python allows none. "
            "If that is for a time limit, remove it: task.tool_seconds limits each call."
        ) from error
    return result_message(tool, {"error": redact(str(error) or type(error).__name__)})


def _as_text(result: Any, tool: str) -> str:
    """Return `str(result)`, or the text of a list of content blocks, as in `[{"type": "text", "text": "7"}]`."""
    if not isinstance(result, list) or not result:
        return str(result)
    if any(_is_block(item, "image") for item in result):
        raise UserError(f"The tool {tool} returned an image, but only text can be trained on.")
    if all(_is_block(item, "text") for item in result):
        return "".join(str(block["text"]) for block in result)
    return str(result)


def _is_block(item: Any, kind: str) -> bool:
    return isinstance(item, dict) and item.keys() == {"type", kind} and item["type"] == kind
