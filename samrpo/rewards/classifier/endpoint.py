"""Get a reward model's logits from vLLM's /classify endpoint."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import httpx

from samrpo.errors import UserError

RETRY_DELAYS_SECONDS = (1, 4, 15)
TIMEOUT = httpx.Timeout(300, connect=10)


def logits(url: str, batch: Sequence[Mapping[str, list[int]]]) -> list[list[float]]:
    address = f"{url.rstrip('/').removesuffix('/classify')}/classify"
    # Send token ids, so that the server's input equals a local model's. Without activation, `probs` holds logits.
    reply = _post(address, {"input": [encoded["input_ids"] for encoded in batch], "use_activation": False})
    try:
        by_index = {item["index"]: [float(value) for value in item["probs"]] for item in reply.json()["data"]}
        return [by_index[index] for index in range(len(batch))]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{address} did not return vLLM's scores for {len(batch)} texts: {reply.text:.200}") from error


def _post(address: str, body: dict[str, Any]) -> httpx.Response:
    """Send the request, retrying after a connection error, a server error or a rate limit."""
    key = os.environ.get("VLLM_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    for delay in (0, *RETRY_DELAYS_SECONDS):
        time.sleep(delay)
        try:
            reply = httpx.post(address, json=body, headers=headers, timeout=TIMEOUT)
        except httpx.TransportError as error:
            fault = f"{type(error).__name__}: {error}"
            continue
        if reply.is_success:
            return reply
        fault = f"status {reply.status_code}: {reply.text:.200}"
        if not reply.is_server_error and reply.status_code != httpx.codes.TOO_MANY_REQUESTS:
            break
    raise UserError(
        f"The reward model at {address} gave no scores ({fault}). Check the server, then repeat the command."
    )
