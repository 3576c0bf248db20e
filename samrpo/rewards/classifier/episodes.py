"""Write an episode as plain turns of a user and an assistant, which every reward model's chat template takes.

Many templates drop or refuse calls and results, and some only if there are several in a turn. So all get them as text,
in the tags that Qwen and Granite use.
"""

import json
import re
from collections.abc import Iterable
from itertools import groupby

from samrpo.records import REASONING, Chat, Message

TAG_NAMES = ("tool_call", "tool_response", "think", "thinking")


def markup_pattern(added_tokens: Iterable[str]) -> re.Pattern[str]:
    """Return what matches the first character of one of our tags, or of a token such as `<|im_end|>`."""
    markup = [f"{start}{name}>" for name in TAG_NAMES for start in ("<", "</")]
    markup += [token for token in added_tokens if token.startswith(("<", "["))]
    return re.compile(f"(?={'|'.join(map(re.escape, markup))}).")


def as_plain_turns(episode: Chat, markup: re.Pattern[str]) -> Chat:
    """Return the episode with the results of each turn's calls joined in one turn of the user's."""
    return [
        {"role": role, "content": "\n".join(_as_text(message, markup) for message in messages)}
        for role, messages in groupby(episode, _plain_role)
    ]


def _plain_role(message: Message) -> str:
    return "assistant" if message["role"] == "assistant" else "user"


def _as_text(message: Message, markup: re.Pattern[str]) -> str:
    def inert(text: str) -> str:
        """Put a space in any markup, so that the text can neither end its own part nor open a turn."""
        return markup.sub(r"\g<0> ", text)

    def tagged(name: str, text: str) -> str:
        return f"<{name}>\n{inert(text)}\n</{name}>"

    if message["role"] == "tool":
        return tagged("tool_response", message["content"])
    parts = []
    if message.get(REASONING):
        parts.append(tagged("thinking", message[REASONING]))  # Templates drop an earlier turn's `<think>`.
    if message["content"]:
        parts.append(inert(message["content"]))
    for call in message.get("tool_calls") or ():
        parts.append(tagged("tool_call", json.dumps(call["function"], ensure_ascii=False)))
    return "\n".join(parts)
