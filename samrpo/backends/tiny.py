"""Make the embedded model: a two-layer Qwen2, warm-started on worked sums.

`python -m samrpo.backends.tiny samrpo/backends/embedded` wrote the weights that ship, on an AMD EPYC with AVX2.
Another processor rounds differently, and so makes other weights.
"""

import random
import sys
from pathlib import Path

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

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


def warm_start(folder: Path) -> None:
    """Train the model and save it."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tokenizer = make_tokenizer()
    model = Qwen2ForCausalLM(_architecture(tokenizer))
    _fit(model, tokenizer)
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


def _fit(model: Qwen2ForCausalLM, tokenizer: Qwen2Tokenizer) -> None:
    rng = random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LR, STEPS, pct_start=0.1, cycle_momentum=False)
    for step in range(STEPS):
        fraction_with_steps = 1.0 if step < 0.8 * STEPS else FRACTION_WITH_STEPS
        ids_NT, labels_NT = _examples(tokenizer, rng, fraction_with_steps)
        model(input_ids=ids_NT, labels=labels_NT, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _examples(
    tokenizer: Qwen2Tokenizer, rng: random.Random, fraction_with_steps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw a batch of worked sums. Return its padded token ids, and labels that count only the responses."""
    examples = [sums.worked_example(rng, fraction_with_steps) for _ in range(BATCH)]
    prompts = tokenizer([f"{prompt}=" for prompt, _ in examples]).input_ids
    responses = tokenizer([f"{response}{tokenizer.eos_token}" for _, response in examples]).input_ids
    pairs = list(zip(prompts, responses, strict=True))
    width = max(len(prompt) + len(response) for prompt, response in pairs)

    ids = []
    labels = []
    for prompt, response in pairs:
        padding = width - len(prompt) - len(response)
        ids.append(prompt + response + [0] * padding)
        labels.append([IGNORED] * len(prompt) + response + [IGNORED] * padding)
    return torch.tensor(ids), torch.tensor(labels)


if __name__ == "__main__":
    warm_start(Path(sys.argv[1]))
