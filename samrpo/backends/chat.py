"""From problems to token ids, and from token ids to responses: the same in training and evaluation."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Self

from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedTokenizerBase

from samrpo.config import TaskConfig
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Chat, Problem, Response


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: PreTrainedTokenizerBase
    task: TaskConfig
    end_ids: Set[int]
    context: int | None = None
    """The most tokens that the model can read, where its architecture has such a limit."""

    @classmethod
    def load(cls, model: ModelSource, task: TaskConfig) -> Self:
        """Reads no weights, so the data can be checked before a GPU is in use."""
        architecture, tokenizer = model.load(AutoConfig), model.load(AutoTokenizer)
        try:
            generation = model.load(GenerationConfig)
        except UserError:  # The file is optional.
            generation = GenerationConfig.from_model_config(architecture)
        context = getattr(architecture.get_text_config(), "max_position_embeddings", None)
        return cls(tokenizer, task, end_ids(generation, tokenizer), context)

    def messages(self, problem: Problem) -> Chat:
        """A plain prompt gets the task's instruction. Any prompt without a system message gets the task's."""
        chat = problem.prompt
        if isinstance(chat, str):
            chat = [{"role": "user", "content": " ".join(filter(None, (chat, self.task.instruction)))}]
        if self.task.system_prompt and chat[0]["role"] != "system":
            chat = [{"role": "system", "content": self.task.system_prompt}, *chat]
        return chat

    def render(self, problem: Problem) -> str:
        chat = self.messages(problem)
        if not self.tokenizer.chat_template:
            return "".join(f"{message['content']}\n" for message in chat)
        try:
            tools: Any = problem.tools
            return str(self.tokenizer.apply_chat_template(chat, tools, tokenize=False, add_generation_prompt=True))
        except TemplateError as error:
            raise UserError(
                f"The model's chat template refused {problem.origin}: {error}. "
                "If it takes no system message, set task.system_prompt=null."
            ) from error

    def encode(self, problem: Problem) -> list[int]:
        # A template writes its own start token, which the tokenizer would double.
        ids = list(self.tokenizer.encode(self.render(problem), add_special_tokens=not self.tokenizer.chat_template))
        return ids[-kept:] if (kept := self.task.truncate_prompt_tokens) else ids

    def count_tokens(self, problem: Problem) -> int:
        return len(self.encode(problem))

    def decode(self, problem: Problem, group: Sequence[Sequence[int]]) -> list[Response]:
        """One problem's responses. Each is cut after its first end-of-sequence token."""
        think_opened = bool(self.tokenizer.chat_template) and self.render(problem).rstrip().endswith("<think>")
        responses = []
        for ids in group:
            end = min(map(ids.index, self.end_ids & set(ids)), default=len(ids))
            text = str(self.tokenizer.decode(list(ids[:end]), skip_special_tokens=True))
            responses.append(Response(problem, text, ids[: end + 1], end == len(ids), think_opened))
        return responses


def end_ids(generation: GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> frozenset[int]:
    declared = generation.eos_token_id
    ids = [*declared] if isinstance(declared, list) else [declared]
    return frozenset(id_ for id_ in (*ids, tokenizer.eos_token_id) if id_ is not None)
