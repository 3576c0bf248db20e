"""A client of TransferQueue that has no key: keyless_client.py FOLDER ADDRESS...

It sends each address a request that makes a folder if it is unpickled. As a control, it then does the same to a queue
that it starts itself, without the lock. It writes what came of each request to FOLDER/outcomes.json.
"""

import json
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import zmq
from transfer_queue import controller
from transfer_queue.storage import simple_storage
from transfer_queue.utils.serial_utils import _PICKLE_FALLBACK_SENTINEL
from transfer_queue.utils.zmq_utils import STORAGE_MANAGER_IDENTITY_PREFIX, ZMQMessage, ZMQRequestType


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def send_request(folder, address, guesses_a_key=False):
    """Return whether the request was answered, and whether it was unpickled, once the server answers or hangs up."""
    marker = folder / uuid4().hex
    request = ZMQMessage.create(ZMQRequestType.HANDSHAKE, "keyless", {"marker": Marker(marker)})
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.identity = f"{STORAGE_MANAGER_IDENTITY_PREFIX}{marker.name}".encode()  # A storage unit drops others.
        if guesses_a_key:
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_serverkey, _ = zmq.curve_keypair()
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as hung_up:
            body = pickle.dumps(vars(request) | {"request_type": request.request_type.value})
            socket.connect(address)
            with suppress(zmq.Again):  # If the server has hung up already, a blocking send would wait for ever.
                socket.send_multipart([_PICKLE_FALLBACK_SENTINEL, body], zmq.NOBLOCK)
            ready, _, _ = zmq.select([socket, hung_up], [], [], timeout=120)
            socket.disable_monitor()
        assert ready, f"nothing listens at {address}"
        return {"answered": socket in ready, "unpickled": marker.exists()}


def start_open_queue():
    """Start TransferQueue's own controller and storage unit on loopback, without Ray, and return their addresses."""
    controller.get_node_ip_address = simple_storage.get_node_ip_address = lambda: "127.0.0.1"
    servers = (
        controller.TransferQueueController.__ray_actor_class__(),
        simple_storage.SimpleStorageUnit.__ray_actor_class__(config={}),
    )
    return [server.zmq_server_info.to_addr(name) for server in servers for name in server.zmq_server_info.ports]


if __name__ == "__main__":
    folder, addresses = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir()
    outcomes = {
        "no key": [send_request(folder, address) for address in addresses],
        "wrong key": [send_request(folder, address, guesses_a_key=True) for address in addresses],
        "control": [send_request(folder, address) for address in start_open_queue()],
    }
    (folder / "outcomes.json").write_text(json.dumps(outcomes))
