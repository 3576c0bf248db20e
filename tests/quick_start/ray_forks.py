"""Imports the large libraries once for each Ray node, and not once for each of its workers.

The first Python that a raylet starts as a worker imports them, and then forks itself for every worker. So a worker is
still a process of its own below its raylet, with the raylet's signal mask, and its own arguments and environment.
It imports verl, TransferQueue and samrpo by itself, because the tests must show that our patches reach each process.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

LIBRARIES = (
    "tensordict",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "transformers.models.qwen2.modeling_qwen2",
    "peft",
    "datasets",
    "aiohttp",
    "fastapi",
)
VLLM = ("vllm.entrypoints.llm", "vllm.entrypoints.openai.api_server")


def become_a_fork():
    """Leave this worker's start to a fork. Only that fork returns, and Python then runs Ray's script in it."""
    raylet = os.getppid()
    address = f"\0forks-of-raylet-{raylet}"  # It exists only in the test's network namespace.
    own_start = {"argv": sys.argv, "environ": dict(os.environ), "leads_a_group": os.getpgrp() == os.getpid()}

    listener = listen_or_send(address, own_start)
    if not listener:
        os._exit(0)

    with listener:
        set_by_imports = import_libraries()
        start = fork_for_each(own_start, listener, raylet)

    sys.argv[:] = start["argv"]
    os.environ.clear()
    os.environ.update(start["environ"] | set_by_imports)
    if start["leads_a_group"]:  # Ray kills a worker's whole group with it.
        os.setpgrp()
    import_module("numpy").random.seed()  # As in a new process. Python does this for `random` itself.
    import_module("torch").default_generator.seed()


def listen_or_send(address, start):
    """Return a socket that listens at the address. If an earlier worker has it, send that the start instead."""
    while True:
        own = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            own.bind(address)
            own.listen()
            return own
        with own, suppress(ConnectionRefusedError):  # The other has bound it, and does not listen yet.
            own.connect(address)
            own.sendall(json.dumps(start).encode())
            return None


def import_libraries():
    """Import them, and return the environment variables that they set."""
    before = dict(os.environ)
    names = LIBRARIES + VLLM if os.environ.get("VLLM_PLUGINS") else LIBRARIES
    for name in names:
        import_module(name)
    gc.freeze()  # Or each fork would copy the pages that its collector touches.
    return dict(os.environ.items() - before.items())


def fork_for_each(start, listener, raylet):
    """Fork for this start and for each later one, and return it in its fork. Exit once the raylet has gone."""
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leave no zombies.
    while os.fork():
        start = receive(listener, raylet)
    signal.signal(signal.SIGCHLD, on_child_exit)
    return start


def receive(listener, raylet):
    listener.settimeout(0.5)
    while os.getppid() == raylet:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        with connection, connection.makefile() as stream:
            return json.load(stream)
    os._exit(0)
