"""The option `require_closed_think` of the correctness rewards: ignore answers in thinking that never ends."""

from collections.abc import Sequence
from dataclasses import replace

from samrpo.records import Response


def without_unclosed_think(responses: Sequence[Response]) -> list[Response]:
    """Cut each response at a `<think>` that never closes, whether the model or the chat template wrote the tag."""
    return [replace(response, text=_closed_part(response)) for response in responses]


def _closed_part(response: Response) -> str:
    thought, closing, rest = response.text.rpartition("</think>")
    return "" if response.think_opened and not closing else thought + closing + rest.partition("<think>")[0]
