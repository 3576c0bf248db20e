"""What a judge or a reward model reads: the conversation that the policy saw, and its reply."""

from dataclasses import replace

from samrpo.records import Chat, Response


def exchange(response: Response, show_thinking: bool) -> tuple[Chat, str]:
    """Return the messages before the reply, and the reply. That includes any start of it which the prompt gave."""
    chat = response.conversation
    if chat[-1]["role"] == "assistant":
        response = replace(response, text=(chat[-1].get("content") or "") + response.text)
        chat = chat[:-1]
    reply = response.text if show_thinking else response.reply
    return chat, reply
