"""The chat template between an episode's turns: read a reply's calls, and encode the messages that follow it.

An episode is never rendered again as a whole: templates rewrite earlier turns, and text may tokenise in another way
than it was sampled. Instead, the new messages are rendered after a dummy reply, and the tokens after that reply's end
are appended to those that were sampled.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from samrpo import thinking
from samrpo.backends.calls import CallFormat, Parsed, formats_for
from samrpo.backends.chat import QUESTION, REPLY, TEMPLATE_ERRORS, ChatFormat, Turn, is_control_token
from samrpo.errors import UserError
from samrpo.records import REASONING, Call, Chat, Message, Schema

IN_REPLY = REPLY[0]["content"]
IN_NEXT_MESSAGE = "marker-next"
SCRIPTED_CALL = Call("probe", {"count": 7, "code": "007", "digit": "7", "text": IN_REPLY})
SCRIPTED_TOOL: Schema = {
    "function": {
        "name": "probe",
        "parameters": {"properties": {name: {"type": "string"} for name in ("code", "digit", "text")}},
    }
}
"""A call that a template writes, and that must be read back. It ends with the dummy reply's marker."""
BREAK = "\ufdd0"
"""A noncharacter, which marks where a text must not be one token."""
CUT_MARK = "\n[... cut ...]\n"
MOST_CHARACTERS_PER_TOKEN = 100
"""So that a huge result is not tokenised whole."""


class Reply(NamedTuple):
    """A turn, as the environment and rewards read it."""

    message: Message
    """As TRL gives it. A call that cannot be read stays in its `content`."""
    calls: list[Call]


class Between(NamedTuple):
    """What comes between two turns."""

    ids: list[int]
    think_opened: bool
    """Whether it opens the next turn's thinking."""


@dataclass(frozen=True)
class TurnFormat:
    chat: ChatFormat
    call_format: CallFormat | None = None

    @classmethod
    def of(cls, chat: ChatFormat, has_replies: bool) -> Self:
        """Play a scripted episode through the template, and raise unless its turns and calls can be read back.

        `has_replies` says that the user may speak again.
        """
        turns = cls(chat)
        if not chat.tokenizer.chat_template:
            raise UserError("The model has no chat template, which several turns need. Choose an instruct model.")
        try:
            if has_replies:
                turns._check_shown([{"role": "user", "content": IN_NEXT_MESSAGE}], "the user's second message")
            if not chat.tools:
                return turns
            call_format = turns._format_that_reads_back()
            results = [_result(IN_NEXT_MESSAGE), _result("marker-second")]
            turns._check_shown(results if call_format.takes_several else results[:1], "a tool's result")
        except UserError:
            raise
        except TEMPLATE_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"The model's chat template refused a scripted episode: {reason}.") from error
        return replace(turns, call_format=call_format)

    def parse(self, turn: Turn) -> Reply:
        """Split a turn into its thinking, its text and its calls. A truncated turn calls nothing."""
        think_opened = turn.think_opened
        parsed = Parsed(turn.written, [])
        if self.call_format and not turn.truncated:
            parsed = self.call_format.parse(turn.written, think_opened, self.chat.tools)

        text = self.chat.without_hidden_tokens(thinking.with_think_tags(parsed.rest, think_opened), turn.ids)
        content = thinking.reply(text, think_opened, keep_unclosed=not turn.truncated)
        message: Message = {"role": "assistant", "content": content.strip() if parsed.calls else content}
        parts = thinking.split(text, think_opened)
        reasoning = "\n".join(part.text.strip() for part in parts if not part.is_reply(not turn.truncated))
        if reasoning.strip():
            message[REASONING] = reasoning
        readable = [_as_tool_call(call) for call in parsed.calls if not call.fault]
        if readable:
            message["tool_calls"] = readable
        return Reply(message, parsed.calls)

    def holds_call(self, turn: Turn) -> bool:
        """Return whether a turn has a call, even one that is cut short or cannot be read."""
        if not self.call_format:
            return False
        return bool(self.call_format.parse(turn.written, turn.think_opened, self.chat.tools).calls)

    def encode_after_reply(self, messages: Chat, last_id: int, room: int) -> Between | None:
        """Return the tokens from a reply's last, `last_id`, to the next turn. None unless fewer than `room`."""
        if sum(len(message["content"]) for message in messages) > MOST_CHARACTERS_PER_TOKEN * room:
            return None
        closing_id = self._closing_after_call if messages[0]["role"] == "tool" else self._closing_after_text
        closing = str(self.chat.tokenizer.decode([closing_id]))
        escaped = [{key: self._escape(text) for key, text in message.items()} for message in messages]
        _, _, text = self._after_dummy_reply(escaped).partition(closing)

        ids = self._encode(closing + text)
        ids = ids[ids.index(closing_id) :]
        if self._stands_for(last_id, closing_id):
            ids = ids[1:]
        return Between(ids, thinking.ends_with_opening(text)) if len(ids) < room else None

    def cut(self, text: str, most: int) -> str:
        """Cut the middle out of a text of more than `most` tokens, and mark the place."""
        reach = MOST_CHARACTERS_PER_TOKEN * most
        ends = text if len(text) <= 2 * reach else text[:reach] + text[-reach:]
        ids = self._encode(self._escape(ends))
        if ends == text and len(ids) <= most:
            return text
        half = max(0, most - len(self._encode(CUT_MARK))) // 2
        start = str(self.chat.tokenizer.decode(ids[:half]))
        end = str(self.chat.tokenizer.decode(ids[len(ids) - half :]))
        return start.rstrip("\ufffd") + CUT_MARK + end.lstrip("\ufffd")  # A cut may fall within a character.

    def _format_that_reads_back(self) -> CallFormat:
        """Return the format that reads the scripted call from the text that the template writes for it."""
        prompt = self.chat.apply_template(QUESTION)
        episode = self.chat.apply_template([*QUESTION, *_with_calls([SCRIPTED_CALL], [_result(IN_NEXT_MESSAGE)])])
        if IN_REPLY not in episode:
            raise UserError(
                "The model's chat template does not write tool calls, so the model has no format for them. "
                "Choose a model that was trained with tools, or take plain text turns, with an environment's on_reply."
            )

        # Some templates start a past reply otherwise than one that is still to be written. Its header then stays in.
        follows_prompt = episode.startswith(prompt)
        start = len(prompt) if follows_prompt else episode.index(QUESTION[0]["content"])
        closing = str(self.chat.tokenizer.decode([self._closing_after_call]))
        written = episode[start : episode.index(closing, episode.index(IN_REPLY))]

        think_opened = follows_prompt and thinking.ends_with_opening(prompt)
        for call_format in formats_for(self.chat.tokenizer):
            if call_format.parse(written, think_opened, [SCRIPTED_TOOL]).calls == [SCRIPTED_CALL]:
                return call_format
        raise UserError(
            f"The model's tool calls cannot be read back. Its chat template writes one as {written.strip()[-200:]!r}. "
            "docs/agents.md lists the formats that can be read."
        )

    def _check_shown(self, messages: Chat, what: str) -> None:
        between = self.encode_after_reply(messages, last_id=min(self.chat.end_ids), room=10_000)
        shown = str(self.chat.tokenizer.decode(between.ids)) if between else ""
        if not all(message["content"] in shown for message in messages):
            raise UserError(f"The model's chat template leaves out {what}: it gives {shown[:200]!r}.")

    def _stands_for(self, last_id: int, closing_id: int) -> bool:
        """Return whether a turn's last token takes the place of the one with which the template closes it.

        Any end token does, unless the closing one says who speaks next, as GLM's `<|user|>` does.
        """
        return last_id == closing_id or (last_id in self.chat.end_ids and self._closes_last_reply)

    def _after_dummy_reply(self, messages: Chat) -> str:
        """Render the messages after a dummy reply, and return the text that follows that reply's marker."""
        if messages[0]["role"] == "tool":  # gpt-oss and Gemma 4 name a result after its call.
            *earlier, last = [message["name"] for message in messages]
            calls = [*(Call(name, {}) for name in earlier), Call(last, {"text": IN_REPLY})]
            chat = [*QUESTION, *_with_calls(calls, messages)]
        else:
            chat = [*QUESTION, *REPLY, *messages]
        _, _, after = self.chat.apply_template(chat).partition(IN_REPLY)
        return after

    def _ids_before(self, message: Message) -> list[int]:
        """Return the tokens from the dummy reply's marker to this message's."""
        between, _, _ = self._after_dummy_reply([message]).partition(message["content"])
        return self._encode(between)

    @cached_property
    def _closing_after_call(self) -> int:
        """The token with which the template ends a turn that calls a tool."""
        ends = [id_ for id_ in self._ids_before(_result(IN_NEXT_MESSAGE)) if id_ in self.chat.end_ids]
        if not ends:
            raise UserError(
                "The model's chat template puts no end token after a tool call, so the model would not stop for the "
                "result. Add the token that it does put there to eos_token_id, in generation_config.json."
            )
        return ends[0]

    @cached_property
    def _closing_after_text(self) -> int:
        """The token with which the template ends a plain turn. For gpt-oss, that is not the one that it samples."""
        ids = self._ids_before({"role": "user", "content": IN_NEXT_MESSAGE})
        added = self.chat.tokenizer.added_tokens_decoder
        ends = [id_ for id_ in ids if id_ in self.chat.end_ids]
        controls = [id_ for id_ in ids if id_ in added and is_control_token(added[id_].content)]
        if not ends and not controls:
            raise UserError(
                "The model's chat template puts no token at the end of a reply, so turns would run together."
            )
        return (ends or controls)[0]

    @cached_property
    def _closes_last_reply(self) -> bool:
        """Whether the template writes anything after a reply that ends the chat."""
        text = str(self.chat.tokenizer.apply_chat_template([*QUESTION, *REPLY], tokenize=False))
        return not text.rstrip().endswith(IN_REPLY)

    def _escape(self, text: str) -> str:
        """Put a break in each of the template's tokens, so that a text which holds one opens no turn."""
        return self._start_of_markup.sub(rf"\g<0>{BREAK}", text)

    def _encode(self, text: str) -> list[int]:
        pieces = text.split(BREAK)
        return [id_ for piece in pieces for id_ in self.chat.tokenizer.encode(piece, add_special_tokens=False)]

    @cached_property
    def _start_of_markup(self) -> re.Pattern[str]:
        """Matches the first character of a special token, or of another that the template writes, as `<tool_call>`."""
        template = str(self.chat.tokenizer.chat_template)
        markup = [
            token.content
            for id_, token in self.chat.tokenizer.added_tokens_decoder.items()
            if token.special or id_ in self.chat.end_ids or (token.content.strip() and token.content in template)
        ]
        return re.compile(f"(?={'|'.join(map(re.escape, markup))}).", re.DOTALL)


def _as_tool_call(call: Call) -> dict[str, object]:
    return {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _with_calls(calls: Sequence[Call], results: Chat) -> Chat:
    """Return a reply that makes these calls, and then their results, paired by ids."""
    ids = [f"call{number:05d}" for number in range(len(calls))]
    tool_calls = [_as_tool_call(call) | {"id": id_} for call, id_ in zip(calls, ids, strict=True)]
    paired = [result | {"tool_call_id": id_} for result, id_ in zip(results, ids, strict=True)]
    return [{"role": "assistant", "content": "", "tool_calls": tool_calls}, *paired]


def _result(content: str) -> Message:
    return {"role": "tool", "name": SCRIPTED_CALL.name, "content": content}
