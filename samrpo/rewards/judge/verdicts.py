"""Read a verdict from a judge's reply, and keep verdicts on disk."""

import json
import re
import threading
import uuid
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samrpo import thinking

DETAIL_CHARACTERS = 200
"""How much of an error, a refusal or an unreadable reply is kept for the log."""
PLAIN_VERDICTS = {"yes": True, "true": True, "no": False, "false": False}
# No JSON parser, as judges leave LaTeX's backslashes and their quotes unescaped in an explanation.
STATED = re.compile(r'"criteria_met"\s*:\s*(true|false)\b', re.IGNORECASE)
END_OF_OBJECT = re.compile(r'\s*(,\s*(?!.*"\s*\}.*\})(".*)?)?\}', re.DOTALL)
"""What may follow the verdict: `}`, or more keys, as in `, "explanation": "Kind."}`, but nothing after that."""


@dataclass
class Verdict:
    met: bool | None
    fault: str = ""
    """Why `met` is None: refused, empty, cut, unreadable or failed."""
    detail: str = ""
    usage: Counter[str] = field(default_factory=Counter)
    """The call's cost, until it has been logged."""


class Verdicts:
    """The verdicts in one folder. Each process appends to a file of its own, so that no lock is needed across nodes."""

    def __init__(self, folder: str | None) -> None:
        self.known: dict[str, Future[Verdict]] = {}
        self.lock = threading.RLock()
        self._file: Path | None = None
        if folder:
            self._file = Path(folder, f"{uuid.uuid4().hex}.jsonl")
            for file in sorted(Path(folder).glob("*.jsonl")):
                self._read(file)

    def _read(self, file: Path) -> None:
        for line in file.read_bytes().splitlines():
            with suppress(TypeError, ValueError):  # A killed process may leave half a line.
                key, met = json.loads(line)
                self.known[key] = Future()
                self.known[key].set_result(Verdict(met))

    def store(self, key: str, met: bool) -> None:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self.lock, self._file.open("a") as file:
                file.write(json.dumps([key, met]) + "\n")


def read_verdict(choice: Mapping[str, Any]) -> Verdict:
    """Return the verdict in a reply, which is a JSON object at its end or a bare yes or no, or why there is none."""
    refusal = choice["message"].get("refusal")
    ending = choice.get("finish_reason")
    if ending in ("error", "abort") or choice.get("error"):
        cause = str(choice.get("error") or ending)
        return Verdict(None, "failed", f"it ended with {cause[:DETAIL_CHARACTERS]}")
    if refusal or ending == "content_filter":
        cause = str(refusal or "its content filter")
        return Verdict(None, "refused", cause[:DETAIL_CHARACTERS])
    if ending == "length":
        return Verdict(None, "cut", "it reached its token limit")
    text = _reply_of(choice["message"].get("content"))
    if not text:
        return Verdict(None, "empty")
    met = _stated_verdict(text)
    if met is None:
        met = PLAIN_VERDICTS.get(text.strip("*.").lower())
    if met is None:
        return Verdict(None, "unreadable", repr(text[:DETAIL_CHARACTERS]))
    return Verdict(met)


def _stated_verdict(text: str) -> bool | None:
    """Return the `criteria_met` of the JSON object that ends the text, or None.

    Two verdicts that differ, or text after the last, may be something that the judge quotes from the response.
    """
    stated = list(STATED.finditer(text))
    values = {found[1].lower() for found in stated}
    if len(values) != 1 or not END_OF_OBJECT.fullmatch(text.rstrip("` \n"), stated[-1].end()):
        return None
    return "true" in values


def _reply_of(content: Any) -> str:
    """Return a message's text without its thinking. A mark of thinking inside the JSON is only mentioned there."""
    if isinstance(content, list):  # Mistral's reasoning models answer in parts.
        content = "".join(part.get("text", "") for part in content if isinstance(part, dict))
    text = str(content or "").strip()
    if text.startswith(("{", "```")):
        return text
    return thinking.reply(text, opened=False, keep_unclosed=True).strip()
