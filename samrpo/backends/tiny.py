"""Make the embedded model: a two-layer Qwen2, warm-started on worked sums.

`python -m samrpo.backends.tiny samrpo/backends/embedded` wrote the weights that ship, on an AMD EPYC with AVX2.
Another processor rounds differently, and so makes other weights.
"""

import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from samrpo.records import Chat, Schema
from samrpo.tasks import sums

STEPS = 1500
BATCH = 32
PEAK_LR = 5e-3
FRACTION_WITH_STEPS = 0.2
"""The fraction of examples that show their steps, in the last fifth. Before that all do, to teach the arithmetic."""
IGNORED = -100
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['content'] }}"
    "{{ '<|im_end|>' if message['role'] == 'assistant' else '=' }}{% endfor %}"
)


def warm_start(
    folder: Path,
    tokenizer: Qwen2Tokenizer,
    draw_chat: Callable[[random.Random, int], Chat],
    steps: int = STEPS,
    tools: Sequence[Schema] = (),
) -> None:
    """Train a new model on the assistant's turns of chats, and save it. `draw_chat` is told the step."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = random.Random(0)
    model = Qwen2ForCausalLM(_architecture(tokenizer))
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LR, steps, pct_start=0.1, cycle_momentum=False)

    for step in range(steps):
        examples = [_encode(tokenizer, draw_chat(rng, step), tools) for _ in range(BATCH)]
        ids_NT = pad_sequence([ids_T for ids_T, _ in examples], batch_first=True)
        labels_NT = pad_sequence([labels_T for _, labels_T in examples], batch_first=True, padding_value=IGNORED)
        model(input_ids=ids_NT, labels=labels_NT, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def make_tokenizer() -> Qwen2Tokenizer:
    """Build a tokenizer with one token for each byte, so that it reads any text, and one for each tag."""
    symbols = ["<|endoftext|>", "<|im_end|>", *sorted(ByteLevel.alphabet())]
    vocabulary = {symbol: id_ for id_, symbol in enumerate(symbols)}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE)
    tokenizer.add_tokens(["<think>", "</think>", "<answer>", "</answer>"])
    return tokenizer


def _architecture(tokenizer: Qwen2Tokenizer) -> Qwen2Config:
    return Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )


def _encode(tokenizer: Qwen2Tokenizer, chat: Chat, tools: Sequence[Schema]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a chat's token ids, and labels that count only the assistant's turns."""
    prefixes = [chat[:count] for count in range(1, len(chat) + 1)]
    encoded: Any = tokenizer.apply_chat_template(prefixes, [dict(tool) for tool in tools], return_dict=False)

    ids: list[int] = []
    labels: list[int] = []
    for message, ids_so_far in zip(chat, encoded, strict=True):
        added = ids_so_far[len(ids) :]
        ids += added
        labels += added if message["role"] == "assistant" else [IGNORED] * len(added)
    return torch.tensor(ids), torch.tensor(labels)


def _worked_sum(rng: random.Random, step: int) -> Chat:
    return sums.worked_example(rng, 1.0 if step < 0.8 * STEPS else FRACTION_WITH_STEPS)


if __name__ == "__main__":
    warm_start(Path(sys.argv[1]), make_tokenizer(), _worked_sum)
