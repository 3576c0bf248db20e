"""Join a run's Ray cluster as a worker node: `python -m samrpo.backends.verl.node FOLDER`, on a job's other nodes.

It exits when the head stops, or when its standard input closes.
"""

import select
import subprocess
import sys
from pathlib import Path

import psutil

from samrpo.backends.verl.checks import training_gpus
from samrpo.backends.verl.ray_cluster import (
    OBJECT_STORE_BYTES,
    job_token,
    kill_trees,
    logical_cpus,
    node_address,
    read_head_address,
    require_token,
    scratch_folder,
    starting_ray,
)
from samrpo.config import Config
from samrpo.runs.folder import RunFolder

POLL_SECONDS = 0.5
# Port 0 is any free one: several jobs may share a node.
PORTS = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")


def main(folder: RunFolder) -> int:
    require_token(job_token())
    address = _wait_for_head(folder)
    if not address:
        return 0

    with scratch_folder() as scratch:
        with starting_ray(scratch):
            command = _join_command(Config.model_validate(folder.record()["config"]), address, scratch)
            ray = psutil.Popen(command, stdin=subprocess.DEVNULL)
        try:
            while read_head_address(folder) and not _stdin_closed():  # `_stdin_closed` also pauses the loop.
                # Look for the head again: if it has stopped meanwhile, Ray's end here is no failure.
                if ray.poll() is not None and read_head_address(folder):
                    print(f"Ray ended on this node with status {ray.returncode}.", file=sys.stderr)
                    return 1
        finally:
            kill_trees([ray])
            ray.wait()
    return 0


def _wait_for_head(folder: RunFolder) -> str | None:
    """Return the head's address once it has one, or None if this node is told to stop first."""
    while True:
        address = read_head_address(folder)
        if address:
            return address
        if _stdin_closed():
            return None


def _join_command(config: Config, address: str, scratch: Path) -> list[str]:
    options = dict.fromkeys(PORTS, 0) | {
        "address": address,
        "num-cpus": logical_cpus(config),
        "num-gpus": training_gpus(config),
        "object-store-memory": OBJECT_STORE_BYTES,
        "temp-dir": scratch,
        "node-ip-address": node_address(),
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *flags]


def _stdin_closed() -> bool:
    """Wait up to `POLL_SECONDS` for standard input to close."""
    readable, _, _ = select.select([sys.stdin], [], [], POLL_SECONDS)  # Nothing is ever written to it.
    return bool(readable)


if __name__ == "__main__":
    sys.exit(main(RunFolder(Path(sys.argv[1]))))
