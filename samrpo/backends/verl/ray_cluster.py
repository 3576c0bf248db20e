"""What the head and the worker nodes of a run's Ray cluster share. Imports neither Ray nor verl.

Ray's processes start with usage reports off and stop signals blocked, and are killed by process id. Worker nodes find
the head's address in the run's folder. Its token is only ever in their environment.
"""

import os
import signal
import site
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from samrpo.backends.verl.checks import training_gpus
from samrpo.config import Config
from samrpo.errors import UserError, suggest
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import REQUEUE_SIGNALS
from samrpo.storage import write_text

OBJECT_STORE_BYTES = 2**30
"""Batches travel through TransferQueue, so Ray's own store needs little."""
MAX_TEMP_PATH = 24
"""Ray puts its sockets deep under this folder, and a socket's path holds 107 bytes."""
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # `ray start` reports even an opt-out.
    "RAY_enable_worker_prestart": "0",  # It would start an idle Python for each CPU.
    "RAY_prestart_worker_first_driver": "0",
}
WEIGHT_SOCKETS_PREFIX = "rl-colocate-zmq-"
"""verl sends weights to vLLM, pickled, through sockets in /tmp whose paths start with this, and then Ray's job id."""
TOKEN_LENGTH = 64
STOP_SIGNALS = {signal.SIGTERM, *REQUEUE_SIGNALS, signal.SIGHUP}


def logical_cpus(config: Config) -> int:
    """Overstate the CPU count: Ray uses it only for scheduling, and hangs if it is too low."""
    return 8 * training_gpus(config) + 64


def job_token() -> str:
    """Return Ray's token, which the script of a job on several nodes draws for all of them."""
    token = os.environ.get("RAY_AUTH_TOKEN", "")
    if len(token) < TOKEN_LENGTH:
        raise UserError(
            "This process lacks the job's RAY_AUTH_TOKEN, so its ports would be open to the network. "
            "Whatever starts a job's tasks must pass that variable on."
        )
    return token


def require_token(token: str) -> None:
    """Make Ray ask for this token. Otherwise, anyone who can reach its ports can run code as this user."""
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}


def node_address() -> str | None:
    """Return this node's address on SAMRPO_RAY_INTERFACE, or None to let Ray use the default route."""
    name = os.environ.get("SAMRPO_RAY_INTERFACE")
    if not name:
        return None
    interfaces = psutil.net_if_addrs()
    addresses = [entry.address for entry in interfaces.get(name, ()) if entry.family == socket.AF_INET]
    if not addresses:
        raise UserError(f"SAMRPO_RAY_INTERFACE={name} has no IPv4 address on this node. {suggest(name, interfaces)}")
    return addresses[-1]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make private folders for Ray and for verl's sockets on this node. On exit, delete them and our shared memory."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= MAX_TEMP_PATH else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryDirectory(prefix=WEIGHT_SOCKETS_PREFIX, dir="/tmp", ignore_cleanup_errors=True) as sockets,
    ):
        tag = Path(folder).name
        os.environ["SAMRPO_SHARED_MEMORY_TAG"] = tag  # children.py puts it in the names of shared memory.
        os.environ["SAMRPO_WEIGHT_SOCKETS"] = Path(sockets).name.removeprefix(WEIGHT_SOCKETS_PREFIX)
        try:
            yield Path(folder)
        finally:
            for file in Path("/dev/shm").glob(f"*{tag}-*"):
                file.unlink(missing_ok=True)


@contextmanager
def starting_ray(scratch: Path) -> Iterator[None]:
    """Set the environment for Ray's processes to inherit, and block stop signals in them, so that a run can save."""
    # Without this file in its home, Ray asks cloud metadata servers where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    for_ray = {
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(scratch),
        "VLLM_RPC_BASE_PATH": str(scratch),  # The sockets between vLLM's processes.
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    previous = {name: os.environ.get(name) for name in for_ray}
    os.environ |= ENVIRONMENT | for_ray
    if "CUDA_VISIBLE_DEVICES" in os.environ:  # Slurm sets both, which verl refuses.
        os.environ.pop("ROCR_VISIBLE_DEVICES", None)

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)  # Ray installs a handler that exits at once.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            found += [root, *root.children(recursive=True)]
    return found


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    """Kill the processes and all their descendants. vLLM's engines are among those, and would keep their GPUs."""
    for process in with_descendants(roots):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def publish_head_address(folder: RunFolder, address: str) -> Iterator[None]:
    """Write the Ray head's address where worker nodes read it, and delete the file on exit."""
    for stale in folder.path.glob(".ray-head-*"):
        stale.unlink()
    write_text(_address_file(folder), address)
    try:
        yield
    finally:
        _address_file(folder).unlink()


def read_head_address(folder: RunFolder) -> str | None:
    """Return the Ray head's address, or None if no head is running."""
    try:
        return _address_file(folder).read_text()
    except FileNotFoundError:
        return None


def _address_file(folder: RunFolder) -> Path:
    """Return a path named for this job and restart, so that no node reads a file that a killed head left."""
    job = os.environ.get("SLURM_JOB_ID")
    restart = os.environ.get("SLURM_RESTART_COUNT", "0")
    return folder.path / f".ray-head-{job}-{restart}"
