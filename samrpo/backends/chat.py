"""Turn problems into prompt tokens, and sampled tokens into responses, alike for training and evaluation."""

import json
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from jinja2 import TemplateError
from transformers import AutoTokenizer, GenerationConfig, PreTrainedTokenizerBase

from samrpo import prompts, thinking
from samrpo.backends.tags import closes_tag, is_usual_tag, tags_among
from samrpo.config import Config, TaskConfig
from samrpo.config.section import as_list
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Chat, Problem, Response, Schema

TEMPLATE_DATE = datetime(2026, 1, 1)
"""The date that chat templates are given as today's, so that a run has the same prompts on any day."""
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError)
"""What a chat template raises when it refuses a chat."""
SLICE = 50_000
"""How many characters of a long prompt are tokenised at a time, to find out whether it can fit."""
QUESTION: Chat = [{"role": "user", "content": "marker-user"}]
REPLY: Chat = [{"role": "assistant", "content": "marker-assistant"}]
SYSTEM: Chat = [{"role": "system", "content": "marker-system"}]
"""Messages that show what a template does with each role."""


class Prompt(NamedTuple):
    """A problem, as the policy gets it."""

    problem: Problem
    ids: list[int]
    messages: Chat
    think_opened: bool


class Turn(NamedTuple):
    """What the model wrote in one turn."""

    ids: Sequence[int]
    think_opened: bool
    written: str
    """With its special tokens, up to its end token or stop string."""
    text: str
    """As rewards see it."""
    truncated: bool


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: PreTrainedTokenizerBase
    task: TaskConfig
    end_ids: Set[int]
    context: int | None = None
    """The model's context length in tokens, or None if its architecture has no limit."""
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    stop: Sequence[str] = ()
    include_stop: bool = False
    tools: Sequence[Schema] = ()
    """Those that the task can run. They take the place of any that a row lists."""

    @classmethod
    def load(cls, model: ModelSource, config: Config, tools: Sequence[Schema] = ()) -> Self:
        """Load the tokenizer and configs. It reads no weights, so the data can be checked before a GPU is in use."""
        architecture = model.load_architecture()
        tokenizer = load_tokenizer(model)
        try:
            generation = model.load(GenerationConfig)
        except UserError:  # The file is optional.
            generation = GenerationConfig.from_model_config(architecture)
        context = getattr(architecture.get_text_config(), "max_position_embeddings", None)
        return cls(
            tokenizer,
            config.task,
            end_ids(generation, tokenizer),
            context,
            template_kwargs=config.model.chat_template_kwargs,
            stop=config.train.stop,
            include_stop=config.train.include_stop,
            tools=tools,
        )

    def messages(self, problem: Problem) -> Chat:
        return problem.conversation(self.task.system_prompt, self.task.instruction)

    def render(self, problem: Problem) -> str:
        """Return the prompt as text. If the chat ends with a prefilled assistant reply, the model continues it."""
        chat = self.messages(problem)
        if prompts.is_rendered(problem.prompt):
            return str(chat[0]["content"])

        continues = _prefill(problem) is not None
        tools: Any = self.tools or problem.tools
        if tools and not self._shows_tools(tools):
            chat = _with_tools_as_text(chat, tools)
            tools = None
        if not self.tokenizer.chat_template:
            text = "\n".join(message["content"] for message in chat)
            is_as_typed = len(problem.chat) == 1 or continues or prompts.awaits_reply(text)
            return text if is_as_typed else text + "\n"

        if chat[0]["role"] == "system" and not self._shows_system_message[continues]:
            chat = _with_system_as_user(chat)
        try:
            return self.apply_template(chat, tools, continues)
        except TEMPLATE_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"The model's chat template refused {problem.origin}: {reason}.") from error

    def encode(self, problem: Problem) -> list[int]:
        return self._encode(problem, self.render(problem))

    def prompt(self, problem: Problem, observation: str = "") -> Prompt:
        """Encode a problem, with any text that its environment has added."""
        shown = problem.observed(observation)
        text = self.render(shown)
        return Prompt(problem, self._encode(shown, text), self.messages(shown), self._opens_thinking(shown, text))

    def encode_within(self, problem: Problem, limit: float) -> list[int] | None:
        """Return the prompt's tokens, or None if it is too long. A long text is not tokenised whole to find that."""
        text = self.render(problem)
        if not self.task.truncate_prompt_tokens and self._is_surely_over(text, limit):
            return None
        ids = self._encode(problem, text)
        return ids if len(ids) <= limit else None

    def count_tokens(self, problem: Problem, limit: float = math.inf) -> int | None:
        """Return the prompt's length in tokens, or None if it is too long."""
        ids = self.encode_within(problem, limit)
        return None if ids is None else len(ids)

    def read_turn(self, ids: Sequence[int], think_opened: bool) -> Turn:
        """Decode one turn, as a sampler returned it. It is cut at the first stop string of its reply."""
        has_ended = ids[-1] in self.end_ids
        written = str(self.tokenizer.decode(list(ids[:-1] if has_ended else ids)))
        stop = thinking.find_stop(written, think_opened, self.stop, keep_unclosed=has_ended)
        if stop:
            written = self._cut_at(written, stop.start, stop.stop)
        text = self.without_hidden_tokens(thinking.with_think_tags(written, think_opened), ids)
        return Turn(ids, think_opened, written, text, truncated=not has_ended and not stop)

    def decode(self, problem: Problem, group: Sequence[Sequence[int]]) -> list[Response]:
        """Decode stored responses of one turn. Each is cut at its first end token, in case it ran past that."""
        opened = self._opens_thinking(problem, self.render(problem))
        messages = self.messages(problem)
        responses = []
        for stored in group:
            end = min((stored.index(id_) for id_ in self.end_ids & set(stored)), default=len(stored))
            ids = stored[: end + 1]
            turn = self.read_turn(ids, opened)
            responses.append(Response(problem, turn.text, ids, turn.truncated, opened, messages))
        return responses

    def apply_template(self, chat: Chat, tools: Any = None, continues: bool = False) -> str:
        """Render a chat up to where the model is to write: in a new turn or, if `continues`, in the last."""
        text = self.tokenizer.apply_chat_template(
            chat,
            tools,
            tokenize=False,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            strftime_now=TEMPLATE_DATE.strftime,
            **self.template_kwargs,
        )
        return str(text)

    def without_hidden_tokens(self, text: str, ids: Sequence[int]) -> str:
        """Remove the special tokens that rewards do not see, from text that was decoded from these ids."""
        for id_ in self._hidden_tokens.keys() & ids:
            text = text.replace(self._hidden_tokens[id_], "")
        return text

    def _opens_thinking(self, problem: Problem, text: str) -> bool:
        """Return whether the response starts inside its thinking, which the template or the prompt has opened."""
        started = _prefill(problem) or ""
        if not started and not self._wraps(problem):
            started = prompts.started_reply(text)
        return thinking.ends_with_opening(text) or thinking.is_left_open(started)

    def _cut_at(self, text: str, start: int, end: int) -> str:
        """Cut a text at the stop string in this span. The string stays if it is asked for, or if it closes a tag."""
        before = text[:start]
        string = text[start:end]
        if self.include_stop or closes_tag(string, before):
            return before + string
        return before

    def _shows_tools(self, tools: Any) -> bool:
        """Return whether the chat template reads a list of tools."""
        return bool(self.tokenizer.chat_template) and "tools" in self.tokenizer.get_chat_template(tools=tools)

    def _wraps(self, problem: Problem) -> bool:
        """Return whether the prompt goes through the chat template."""
        return bool(self.tokenizer.chat_template) and not prompts.is_rendered(problem.prompt)

    def _encode(self, problem: Problem, text: str) -> list[int]:
        # A template writes its own start token, which the tokenizer would double.
        start = self.tokenizer.bos_token
        has_start = self._wraps(problem) or (start and text.startswith(start))
        kept = self.task.truncate_prompt_tokens
        if not kept:
            return list(self.tokenizer.encode(text, add_special_tokens=not has_start))
        characters = SLICE
        while True:  # Read more of the text's end, until the tokens that are kept lie well clear of the cut.
            ids = list(self.tokenizer.encode(text[-characters:], add_special_tokens=not has_start))
            if characters >= len(text) or len(ids) > 2 * kept:
                return ids[-kept:]
            characters *= 2

    def _is_surely_over(self, text: str, limit: float) -> bool:
        """Return whether a text has far more than `limit` tokens, reading only as much of it as that takes."""
        if len(text) > prompts.MAX_BYTES or len(text.encode(errors="replace")) > prompts.MAX_BYTES:
            return True
        if len(text) <= SLICE or limit == math.inf:
            return False
        tokens = 0
        for start in range(0, len(text), SLICE):
            tokens += len(self.tokenizer.encode(text[start : start + SLICE], add_special_tokens=False))
            if tokens > 2 * limit:  # Each cut may add a few tokens.
                return True
        return False

    @cached_property
    def _shows_system_message(self) -> dict[bool, bool]:
        """Whether the template shows a system message, by whether the reply is prefilled. Mistral's depends on that."""

        def shows(chat: Chat, continues: bool) -> bool:
            try:
                return SYSTEM[0]["content"] in self.apply_template(chat, None, continues)
            except TEMPLATE_ERRORS:
                return False

        return {False: shows(SYSTEM + QUESTION, False), True: shows(SYSTEM + QUESTION + REPLY, True)}

    @cached_property
    def _hidden_tokens(self) -> dict[int, str]:
        """The special tokens that rewards do not see."""
        tokenizer = self.tokenizer
        special = {token.content: id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        control = {tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token}
        tags = tags_among(special.keys() - control, self.task)
        return {id_: token for token, id_ in special.items() if token not in tags}


def load_tokenizer(model: ModelSource) -> PreTrainedTokenizerBase:
    tokenizer: PreTrainedTokenizerBase = model.load(AutoTokenizer)
    if not tokenizer.chat_template:
        file = model.as_folder() / "chat_template.json"  # Where a processor keeps it.
        if file.exists():
            tokenizer.chat_template = json.loads(file.read_bytes())["chat_template"]
    return tokenizer


def end_ids(generation: GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> frozenset[int]:
    """Return the ids that end a response: the generation config's, the tokenizer's, and the template's end of turn."""
    ids = [*as_list(generation.eos_token_id), tokenizer.eos_token_id, *_end_of_turn(tokenizer)]
    return frozenset(id_ for id_ in ids if id_ is not None)


def _end_of_turn(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Return the first control token that the template writes after a reply, or with no template, the usual ones."""
    added = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items()}
    if not tokenizer.chat_template:
        return [id_ for id_, token in added.items() if token in prompts.END_OF_TURN]

    # A chat that ends with the reply is tried first, as gpt-oss closes earlier replies with its end of thinking.
    # GLM writes nothing after a reply until the user's next turn starts.
    for chat in (QUESTION + REPLY, QUESTION + REPLY + QUESTION):
        try:
            text = str(tokenizer.apply_chat_template(chat, tokenize=False))
        except TEMPLATE_ERRORS:
            continue
        _, _, after_reply = text.partition(REPLY[0]["content"])
        between_turns, _, _ = after_reply.partition(QUESTION[0]["content"])
        for id_ in tokenizer.encode(between_turns, add_special_tokens=False):
            if is_control_token(added.get(id_, "")):
                return [id_]
    return []


def is_control_token(token: str) -> bool:
    """Return whether an added token is one like `<|eot_id|>`, and not markup within a reply."""
    return token.startswith(("<", "[")) and token not in thinking.HEADERS and not is_usual_tag(token)


def _prefill(problem: Problem) -> str | None:
    """Return the start of the assistant's reply, if the prompt ends with one."""
    last = problem.chat[-1]
    if last["role"] != "assistant" or last.get("tool_calls"):
        return None
    return last.get("content")


def _with_system_as_user(chat: Chat) -> Chat:
    """Put the system message before the user's first, for a template that would drop or refuse it."""
    system, *rest = chat
    if rest and rest[0]["role"] == "user":
        user, *later = rest
        joined = f"{system['content']}\n\n{user['content']}"
        return [user | {"content": joined}, *later]
    return [system | {"role": "user"}, *rest]


def _with_tools_as_text(chat: Chat, tools: Sequence[Any]) -> Chat:
    """List the tools in the system message, for a template that would ignore them."""
    schemas = [json.dumps(tool, ensure_ascii=False) for tool in tools]
    listed = "\n".join(["You can call these tools:", *schemas])
    if chat[0]["role"] == "system":
        return [{"role": "system", "content": f"{chat[0]['content']}\n\n{listed}"}, *chat[1:]]
    return [{"role": "system", "content": listed}, *chat]
