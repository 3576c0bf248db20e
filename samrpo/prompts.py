"""Add a task's system prompt and instruction to a prompt, unless a chat template has already rendered it."""

import re
from typing import Any

from samrpo import thinking

Message = dict[str, Any]
Chat = list[Message]

MAX_BYTES = 2_000_000
"""A longer prompt is left out, whatever the model's context. Tokenizers need up to 500 times a text's size."""
# Some templates write their tokens with look-alikes of `<` and `|`.
_ANGLE = "[<\N{LEFT ANGLE BRACKET}]"
_BAR = "[|\N{FULLWIDTH VERTICAL LINE}]"
_FIRST_TOKEN = re.compile(
    r"\s*+(?:"
    rf"{_ANGLE}{_BAR}"  # <|im_start|>
    r"|<(?:s|bos|BOS_TOKEN|start_of_turn|seed:bos)>"  # <s>
    r"|\[(?:INST|SYSTEM_PROMPT|gMASK|\|system\||\|user\|)\]"  # [INST] or [|user|]
    r")"
)
"""How rendered text starts."""
_ASSISTANT_HEADER = re.compile(
    # ChatML, Llama 3, Gemma and gpt-oss write a token and then the role, as in <|im_start|>assistant.
    r"(?:<\|\w+\|?>|<start_of_turn>|<seed:bos>)(?:assistant|model)(?=\s*\Z|\n|<)"
    rf"|[<\[]{_BAR}(?i:assistant|chatbot_token|message_model){_BAR}[>\]]"  # <|Assistant|> or [|assistant|]
    r"|\[/INST\]"  # Mistral
    r"|<assistant>"  # Laguna
    r"|<end_of_utterance>\nAssistant:"  # SmolVLM
)
"""What opens the assistant's turn."""
END_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>")
"""How ChatML, Llama 3 and Gemma end a turn."""
_PLAIN_HEADER = "Assistant:"
_ASKS_FOR_PROGRAM = "```python"


def conversation(prompt: str | Chat, system_prompt: str | None, instruction: str | None) -> Chat:
    """Return the prompt as a chat, with the system prompt and the instruction where it does not have them yet."""
    chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if is_rendered(prompt):
        return chat
    if instruction and not has_instruction(prompt, instruction):
        chat = _with_instruction(chat, instruction)
    if system_prompt:
        chat = _with_system_prompt(chat, system_prompt)
    return chat


def is_rendered(prompt: str | Chat) -> bool:
    """Return whether the prompt is text that a chat template has written: it starts and ends as such text does."""
    if not isinstance(prompt, str) or not _FIRST_TOKEN.match(prompt):
        return False
    reply = _after_header(prompt)
    awaits_assistant = reply is not None and not any(end in reply for end in END_OF_TURN)
    return awaits_assistant or prompt.rstrip().endswith(END_OF_TURN)


def started_reply(prompt: str) -> str:
    """Return the start of the assistant's turn, if the prompt's own text holds it: `So` for `Assistant:So`."""
    if is_rendered(prompt):
        return _after_header(prompt) or ""
    _, header, started = prompt.rpartition(_PLAIN_HEADER)
    return started if header and "User:" not in started else ""


def awaits_reply(text: str) -> bool:
    """Return whether the text ends where the model is to write: after `Assistant:`, or an opening such as `<think>`."""
    return text.rstrip().endswith(_PLAIN_HEADER) or thinking.ends_with_opening(text)


def has_instruction(prompt: str | Chat, instruction: str) -> bool:
    """Return whether a chat's last question gives the instruction, or asks for a program as the instruction does."""
    if isinstance(prompt, str):
        return False
    questions = [message["content"] for message in prompt if message["role"] == "user"]
    last = questions[-1] if questions else ""
    both_ask_for_program = _ASKS_FOR_PROGRAM in instruction and _ASKS_FOR_PROGRAM in last
    return both_ask_for_program or last.rstrip().endswith(instruction.strip())


def _with_system_prompt(chat: Chat, system_prompt: str) -> Chat:
    first, *rest = chat
    if first["role"] != "system":
        return [{"role": "system", "content": system_prompt}, *chat]
    if system_prompt in first["content"]:
        return chat
    return [first | {"content": f"{system_prompt}\n\n{first['content']}"}, *rest]


def _with_instruction(chat: Chat, instruction: str) -> Chat:
    """Add the instruction to the last user's message: after its text, unless that ends where the model is to write."""
    places = [place for place, message in enumerate(chat) if message["role"] == "user"]
    if not places:
        return chat
    last = places[-1]
    question = chat[last]["content"]
    texts = (instruction, question) if awaits_reply(question) else (question, instruction)
    instructed = chat[last] | {"content": " ".join(text for text in texts if text)}
    return [*chat[:last], instructed, *chat[last + 1 :]]


def _after_header(text: str) -> str | None:
    """Return the text after the last header of an assistant's turn, or None if there is none."""
    ends = [header.end() for header in _ASSISTANT_HEADER.finditer(text)]
    return text[ends[-1] :] if ends else None
