"""Get a reward model's logits from vLLM's /classify endpoint."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from samrpo.errors import UserError
from samrpo.secrets import read_secret, redact
from samrpo.servers import server_name

RETRY_DELAYS_SECONDS = (1, 4, 15)
TIMEOUT = httpx.Timeout(300, connect=10)


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key_env: str | None

    def logits(self, batch: Sequence[Mapping[str, list[int]]]) -> list[list[float]]:
        # Send token ids, so that the server's input equals a local model's. Without activation, `probs` holds logits.
        reply = self._post({"input": [encoded["input_ids"] for encoded in batch], "use_activation": False})
        try:
            by_index = {item["index"]: [float(value) for value in item["probs"]] for item in reply.json()["data"]}
            return [by_index[index] for index in range(len(batch))]
        except (KeyError, TypeError, ValueError) as error:
            fault = f"did not return vLLM's scores for {len(batch)} texts: {redact(reply.text):.200}"
            raise UserError(f"{server_name(self.url)} {fault}") from error

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        """Send the request, retrying after a connection error, a server error or a rate limit."""
        base = httpx.URL(self.url)
        root = base.path.rstrip("/").removesuffix("/classify")
        address = base.copy_with(path=f"{root}/classify")
        headers = {"Authorization": f"Bearer {read_secret(self.api_key_env)}"} if self.api_key_env else {}
        advice = "Check the server"
        for delay in (0, *RETRY_DELAYS_SECONDS):
            time.sleep(delay)
            try:
                reply = httpx.post(address, json=body, headers=headers, timeout=TIMEOUT)
            except httpx.TransportError as error:
                fault = f"{type(error).__name__}: {error}"
                continue
            if reply.is_success:
                return reply
            fault = f"status {reply.status_code}: {redact(reply.text):.200}"
            if reply.status_code == httpx.codes.UNAUTHORIZED:
                advice = "Set its option api_key_env to the variable that holds its key, such as VLLM_API_KEY"
            if not reply.is_server_error and reply.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
        raise UserError(
            f"The reward model at {server_name(self.url)} gave no scores ({fault}). {advice}, then repeat the command."
        )
