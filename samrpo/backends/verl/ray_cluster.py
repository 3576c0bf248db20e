"""Ray's processes on one node: started so that they report to no one and outlive Slurm's warnings, and ended by id.

How the other nodes of a job find its Ray head: a file in the run's folder that only its owner can read.
"""

import json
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
from samrpo.storage import atomic

OBJECT_STORE_BYTES = 2**30
"""Batches travel through TransferQueue, so Ray's own store needs little."""
LONGEST_TEMP_PATH = 24
"""Ray puts its sockets deep under this folder, and a socket's path holds 107 bytes."""
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # `ray start` reports even an opt-out.
    "RAY_enable_worker_prestart": "0",  # It would start an idle Python for each CPU.
    "RAY_prestart_worker_first_driver": "0",
}
STOP_SIGNALS = {signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP}


def logical_cpus(config: Config) -> int:
    """Ray's CPUs are only counted, and it waits for ever if they are too few. So it is told of plenty."""
    return 8 * training_gpus(config) + 64


def chosen_address() -> str | None:
    """This node's address on the network that the site wants Ray to use. None leaves it to the default route."""
    if not (name := os.environ.get("SAMRPO_RAY_INTERFACE")):
        return None
    interfaces = psutil.net_if_addrs()
    addresses = [entry.address for entry in interfaces.get(name, ()) if entry.family == socket.AF_INET]
    if not addresses:
        raise UserError(f"SAMRPO_RAY_INTERFACE={name} has no IPv4 address on this node. {suggest(name, interfaces)}")
    return addresses[-1]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder for Ray on this node. The shared memory that bears its name is deleted with it."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True) as folder:
        os.environ["SAMRPO_SHARED_MEMORY_TAG"] = tag = Path(folder).name
        try:
            yield Path(folder)
        finally:
            for file in Path("/dev/shm").glob(f"*{tag}-*"):
                file.unlink(missing_ok=True)


@contextmanager
def starting_ray(scratch: Path) -> Iterator[None]:
    """Processes that start inside this inherit what Ray needs. A run must be able to save after a stop signal."""
    # Without this file in its home, Ray asks cloud metadata servers where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    theirs = {
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(scratch),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    ours = {name: os.environ.get(name) for name in theirs}
    os.environ |= ENVIRONMENT | theirs
    if "CUDA_VISIBLE_DEVICES" in os.environ:  # Slurm sets both, which verl refuses.
        os.environ.pop("ROCR_VISIBLE_DEVICES", None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)  # Ray's own exits at once.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for name, value in ours.items():
            os.environ.pop(name)
            os.environ |= {} if value is None else {name: value}


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            found += [root, *root.children(recursive=True)]
    return found


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    """vLLM's engines are grandchildren of Ray's workers, and would keep their GPUs."""
    for process in with_descendants(roots):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def inviting(folder: RunFolder, address: str, token: str) -> Iterator[None]:
    for stale in folder.path.glob(".ray-head-*"):
        stale.unlink()
    with atomic(_file(folder), private=True) as draft:
        draft.touch(mode=0o600)
        draft.write_text(json.dumps([address, token]))
    try:
        yield
    finally:
        _file(folder).unlink()


def invitation(folder: RunFolder) -> tuple[str, str] | None:
    """The head's address and token, for as long as it wants company."""
    try:
        address, token = json.loads(_file(folder).read_text())
    except FileNotFoundError:
        return None
    return address, token


def _file(folder: RunFolder) -> Path:
    """Named for this start of this job, so that no node follows one that a killed head left."""
    job, restart = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT", "0")
    return folder.path / f".ray-head-{job}-{restart}"
