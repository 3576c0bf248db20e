"""Lock TransferQueue, which unpickles whatever it is sent, with ZeroMQ's CURVE. Importing this module applies the lock.

Only the driver imports it by name. Every other process imports it by unpickling, before it can open a socket: a
server, as Ray sends it its actor class together with the functions that the class names, and a client, as it reads the
queue's `LockedAddress`.
"""

import hmac

import zmq
from transfer_queue import controller
from transfer_queue.storage import simple_storage
from transfer_queue.storage.managers import base
from transfer_queue.utils import zmq_utils
from zmq.utils import z85

from samrpo.backends.verl.ray_cluster import job_token
from samrpo.errors import UserError


class LockedAddress(zmq_utils.ZMQServerInfo):
    """The address of a locked server. Unpickling it imports this module, and so locks the client too."""


def key_pair(token: str) -> tuple[bytes, bytes]:
    """Return the public key and the secret one. Both are secrets: CURVE hears no client that lacks the public key."""
    if not zmq.has("curve"):
        raise UserError("This pyzmq was built without CURVE, which locks verl's queue. Install pyzmq from PyPI.")
    secret = z85.encode(hmac.digest(token.encode(), b"TransferQueue", "sha256"))
    return zmq.curve_public(secret), secret


def locked_socket(ctx: zmq.SyncContext, socket_type: int, ip: str, identity: bytes | None = None) -> zmq.SyncSocket:
    """Open one of the queue's sockets with the job's key, or raise."""
    public, secret = key_pair(job_token())
    socket: zmq.SyncSocket = _open_socket(ctx, socket_type, ip, identity)
    socket.curve_secretkey = secret
    socket.curve_publickey = public
    if socket_type == zmq.ROUTER:
        socket.curve_server = True
    else:
        socket.curve_serverkey = public
    return socket


_open_socket = zmq_utils.create_zmq_socket
for _module in (controller, simple_storage, base, zmq_utils):
    _module.create_zmq_socket = locked_socket
for _module in (controller, simple_storage):
    _module.ZMQServerInfo = LockedAddress
