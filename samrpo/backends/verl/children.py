"""Lets vLLM end its own processes, although they are deaf to SIGTERM so that a run can save when Slurm sends it.

Importing this makes multiprocessing end a child with SIGKILL, here and in every process that is spawned from here.
Otherwise an engine that failed would wait for ever for its workers.
"""

import signal
from multiprocessing import popen_fork, resource_tracker, spawn
from typing import Any


def preparation_data(name: str) -> dict[str, Any]:
    """What a spawned process reads first. To unpickle this function, it imports this module."""
    return _preparation_data(name) | {__name__: preparation_data}


_preparation_data, spawn.get_preparation_data = spawn.get_preparation_data, preparation_data
popen_fork.Popen.terminate = popen_fork.Popen.kill  # type: ignore[method-assign]
# Starting this tracker, as vLLM does, would unblock SIGTERM.
resource_tracker._IGNORED_SIGNALS = (signal.SIGINT,)  # type: ignore[attr-defined]
