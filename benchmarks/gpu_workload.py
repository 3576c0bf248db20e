"""What benchmarks/gpu.py trains: Qwen2.5's architecture with random weights, on random prompts."""

import json
import os
import random
import string
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GROUP = 8
STEPS = 3
LR = 1e-6
PROMPT_TOKENS = 100
GRADER_SECONDS = "GRADER_SECONDS"
"""The variable that says how long the slow graders take for each response."""


@dataclass(frozen=True)
class Size:
    architecture: dict[str, int]
    prompts: int
    """In a step."""
    mean_tokens: int
    """Of a response, before the cap."""
    cap: int

    @property
    def context(self) -> int:
        """Room for a prompt, its chat template and a response."""
        return 2 * PROMPT_TOKENS + self.cap


def _qwen(vocabulary: int, width: int, mlp_width: int, layers: int, heads: int) -> dict[str, int]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 2,
    }


SIZES = {
    "3b": Size(_qwen(151_936, 2048, 11_008, 36, 16), prompts=32, mean_tokens=450, cap=1024),
    "small": Size(_qwen(2048, 64, 128, 2, 4), prompts=32, mean_tokens=56, cap=128),
    "toy": Size(_qwen(512, 128, 64, 1, 2), prompts=1, mean_tokens=8, cap=16),
}


def build(folder: Path, size: Size) -> dict[str, float]:
    """Write the model and the prompts. One token in `mean_tokens` ends a response, so lengths are geometric."""
    import torch
    from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

    from samrpo.backends.tiny import CHAT_TEMPLATE, make_tokenizer

    count = size.architecture["vocab_size"]
    words = make_tokenizer().get_vocab()
    words |= {f"Ġword{number}": number for number in range(len(words), count)}
    tokenizer = Qwen2Tokenizer(vocab=words, merges=[], eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE)
    ends = list(range(tokenizer.eos_token_id, count, size.mean_tokens))

    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = Qwen2ForCausalLM(Qwen2Config(**size.architecture, tie_word_embeddings=True, eos_token_id=ends))
    model.bfloat16().save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")

    rng = random.Random(0)
    texts = ("".join(rng.choices(string.ascii_lowercase, k=PROMPT_TOKENS)) for _ in range(size.prompts * STEPS))
    rows = [{"prompt": [{"role": "user", "content": text}]} for text in texts]
    (folder / "train.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return {"parameters": model.num_parameters()}


def luck(completions: list[Any], **_: Any) -> list[float]:
    """Return arbitrary rewards that vary in every group, so that no rollout can be skipped."""
    return [len(str(completion)) % 101 / 100 for completion in completions]


def slow(completions: list[Any], **_: Any) -> list[float]:
    """Wait before scoring, as a grader does for its sandboxes or its server."""
    time.sleep(len(completions) * float(os.environ[GRADER_SECONDS]))
    return luck(completions)


def slow_per_response(completions: list[Any], **_: Any) -> list[float]:
    return slow(completions)


slow_per_response.per_response = True
