"""What a judge or a reward model reads: the conversation that the policy saw, and its reply or its whole episode."""

from dataclasses import replace

from samrpo import thinking
from samrpo.records import REASONING, Chat, Message, Response


def exchange(response: Response, show_thinking: bool) -> tuple[Chat, str]:
    """Return the messages before the reply, and the reply. That includes any start of it which the prompt gave."""
    chat = response.conversation
    if chat[-1]["role"] == "assistant":
        response = replace(response, text=(chat[-1].get("content") or "") + response.text)
        chat = chat[:-1]
    reply = response.text if show_thinking else response.reply
    return chat, reply


def episode_exchange(response: Response, show_thinking: bool) -> tuple[Chat, Chat]:
    """Return the prompt's messages, and all that followed: the model's turns, results and the user's later turns."""
    assert response.transcript
    chat = response.conversation
    episode = response.transcript.messages
    if chat[-1]["role"] == "assistant" and not chat[-1].get("tool_calls"):
        episode = [_started_with(chat[-1].get("content") or "", episode[0]), *episode[1:]]
        chat = chat[:-1]
    if show_thinking:
        return chat, episode
    return chat, [{key: value for key, value in message.items() if key != REASONING} for message in episode]


def _started_with(prefill: str, turn: Message) -> Message:
    """Return the first turn with the start that the prompt gave it, which may be thinking, a reply or both."""
    thought = "".join(part.text for part in thinking.split(prefill, opened=False) if part.is_thinking)
    said = thinking.reply(prefill, opened=False, keep_unclosed=False)
    whole = turn | {"content": said + turn["content"]}
    if thought.strip():
        whole[REASONING] = f"{thought.strip()} {turn.get(REASONING, '')}".rstrip()
    return whole
