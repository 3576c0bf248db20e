"""Make the embedded agent: the embedded model's architecture, warm-started on episodes with a calculator.

`python -m samrpo.backends.tiny_agent samrpo/backends/embedded_agent` wrote the weights that ship, on an AMD EPYC with
AVX2. Another processor rounds differently, and so makes other weights.
"""

import random
import sys
from pathlib import Path

from transformers import Qwen2Tokenizer

from samrpo.backends import tiny
from samrpo.records import Chat, Schema
from samrpo.tasks import arithmetic

STEPS = 2500
DRILL_STEPS = 300
"""The first steps teach only copying. Without them, the model learns to guess the sum and ignore the result."""
TOOLS: list[Schema] = [{"type": "function", "function": {"name": "calculator"}}]
CHAT_TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool.function.name }}:{% endfor %}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- message.content or '' }}
        {%- for call in message.tool_calls or [] %}
            {{- '<tool_call>' }}
            {{- {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
            {{- '</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>' }}
    {%- elif message.role == 'tool' %}
        {{- '<tool_response>' ~ message.content ~ '</tool_response>' }}
    {%- else %}
        {{- message.content ~ '=' }}
    {%- endif %}
{%- endfor %}"""
"""It writes calls as Qwen2.5's does, but lists only the tools' names, to keep prompts short."""
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
PHRASES = ["calculator:", '{"name": "calculator", "arguments": {"expression": "', '"}}']
"""The fixed parts of a prompt and a call. With a token for each, an episode is a third as long."""


def make_tokenizer() -> Qwen2Tokenizer:
    tokenizer = tiny.make_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.add_tokens([*TAGS, *PHRASES])
    return tokenizer


def _draw_episode(rng: random.Random, step: int) -> Chat:
    return arithmetic.copying_drill(rng) if step < DRILL_STEPS else arithmetic.worked_episode(rng)


if __name__ == "__main__":
    tiny.warm_start(Path(sys.argv[1]), make_tokenizer(), _draw_episode, STEPS, TOOLS)
