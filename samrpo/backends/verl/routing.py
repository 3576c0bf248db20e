"""Share requests among vLLM's replicas from the driver, which is their only client.

verl's load balancer is an actor, whose process would import verl and vLLM before the first request could be sent.
"""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig
from ray.actor import ActorHandle
from verl.workers.rollout.llm_server import LLMServerClient, LLMServerManager


class LeastBusyClient(LLMServerClient):
    """Sends an episode to the replica with the fewest requests in flight, and its later turns to the same one.

    It remembers each request's id, so it should serve one batch.
    """

    def __init__(self, config: DictConfig, servers: Mapping[str, ActorHandle]) -> None:
        super().__init__(config)
        self._servers = servers
        self._in_flight = dict.fromkeys(servers, 0)
        self._addresses: dict[str, str] = {}

    async def _acquire_server(self, request_id: str, **_: Any) -> tuple[str, ActorHandle]:
        least_busy = min(self._in_flight, key=lambda server: self._in_flight[server])
        address = self._addresses.setdefault(request_id, least_busy)
        self._in_flight[address] += 1
        return address, self._servers[address]

    def _release_server(self, server_id: str, request_id: str | None = None) -> None:
        self._in_flight[server_id] -= 1


class ReplicasWithoutBalancer(LLMServerManager):
    """verl's manager of vLLM's replicas, with a `LeastBusyClient` in place of the load balancer."""

    async def _init_global_load_balancer(self) -> None:
        """Start none."""

    def get_client(self) -> LeastBusyClient:
        return LeastBusyClient(self.config, dict(zip(self.server_addresses, self.server_handles, strict=True)))
