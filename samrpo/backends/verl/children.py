"""Patches multiprocessing for vLLM's engines, in this process and in every one that is spawned from it.

The engines block SIGTERM, so that a run can save when Slurm sends it. So `terminate` has to send SIGKILL, or an engine
that failed would wait for ever for its workers. A killed process leaves its shared memory behind, so that is given a
name by which the run can delete it.
"""

import os
import secrets
import signal
from multiprocessing import current_process, popen_fork, resource_tracker, shared_memory, spawn
from typing import Any


def preparation_data(name: str) -> dict[str, Any]:
    """Add this function to a spawned process's start-up data. Unpickling it there imports this module."""
    return _preparation_data(name) | {__name__: preparation_data}


_preparation_data = spawn.get_preparation_data
spawn.get_preparation_data = preparation_data

popen_fork.Popen.terminate = popen_fork.Popen.kill  # type: ignore[method-assign]
# Starting this tracker, as vLLM does, would unblock SIGTERM.
resource_tracker._IGNORED_SIGNALS = (signal.SIGINT,)  # type: ignore[attr-defined]

_tag = os.environ["SAMRPO_SHARED_MEMORY_TAG"]
shared_memory._make_filename = lambda: f"/psm_{_tag}-{secrets.token_hex(4)}"  # type: ignore[attr-defined]
current_process()._config["semprefix"] = f"/{_tag}"  # type: ignore[attr-defined]
