"""Patches multiprocessing for vLLM's engines, in this process and in every one that is spawned from it.

They are deaf to SIGTERM, so that a run can save when Slurm sends it. So a parent has to end its child with SIGKILL, or
an engine that failed would wait for ever for its workers. And as they are killed in the end, their shared memory is
named so that the run can delete it.
"""

import os
import secrets
import signal
from multiprocessing import current_process, popen_fork, resource_tracker, shared_memory, spawn
from typing import Any


def preparation_data(name: str) -> dict[str, Any]:
    """What a spawned process reads first. To unpickle this function, it imports this module."""
    return _preparation_data(name) | {__name__: preparation_data}


_preparation_data, spawn.get_preparation_data = spawn.get_preparation_data, preparation_data
popen_fork.Popen.terminate = popen_fork.Popen.kill  # type: ignore[method-assign]
# Starting this tracker, as vLLM does, would unblock SIGTERM.
resource_tracker._IGNORED_SIGNALS = (signal.SIGINT,)  # type: ignore[attr-defined]
_tag = os.environ["SAMRPO_SHARED_MEMORY_TAG"]
shared_memory._make_filename = lambda: f"/psm_{_tag}-{secrets.token_hex(4)}"  # type: ignore[attr-defined]
current_process()._config["semprefix"] = f"/{_tag}"  # type: ignore[attr-defined]
