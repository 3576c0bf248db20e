"""Close the ports through which verl would let anyone on the network use the policy, or run code."""

import os
import secrets
from typing import Any

from transfer_queue import controller
from transfer_queue.storage import simple_storage
from transfer_queue.utils import zmq_utils

SOCKETS = "SAMRPO_QUEUE_SOCKETS"
"""The environment variable that names the folder of the queue's sockets. Only the run's owner can enter it."""


def keep_queue_private() -> None:
    """Move TransferQueue, which unpickles whatever it is sent, from TCP ports to sockets in the private folder.

    Ray copies the queue's actor classes to their processes, together with the functions that they name.
    """
    for module in (controller, simple_storage, zmq_utils):
        module.format_zmq_address = _socket_address
        module.get_free_port = _socket_number


def serve_only_metrics() -> None:
    """Leave only /metrics on each vLLM replica's HTTP server. Rollouts go through Ray, which needs its token."""
    from verl.workers.rollout import utils

    serve = utils.run_uvicorn

    async def serve_metrics(app: Any, *arguments: Any) -> Any:
        app.router.routes[:] = [route for route in app.router.routes if getattr(route, "path", "") == "/metrics"]
        return await serve(app, *arguments)

    utils.run_uvicorn = serve_metrics


def _socket_address(ip: str, port: int) -> str:
    return f"ipc://{os.environ[SOCKETS]}/queue-{port}"


def _socket_number(ip: str) -> int:
    return secrets.randbits(48)
