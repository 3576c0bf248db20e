"""Start and stop a Ray cluster for one run, with this process as its head."""

import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import ray
from omegaconf import DictConfig, OmegaConf
from ray._private import ray_constants
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

from samrpo.backends.base import RunContext
from samrpo.backends.verl import ports
from samrpo.backends.verl.checks import training_gpus
from samrpo.backends.verl.ray_cluster import (
    OBJECT_STORE_BYTES,
    job_token,
    kill_trees,
    logical_cpus,
    node_address,
    publish_head_address,
    require_token,
    scratch_folder,
    starting_ray,
    with_descendants,
)
from samrpo.backends.vllm_environment import ON_LOOPBACK, VLLM_DEFAULTS
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.process import Interrupted, StopRequest

log = logging.getLogger(__name__)

JOIN_SECONDS = 600
PATCHES = "samrpo.backends.verl.patches"


@contextmanager
def ray_head(run: RunContext, settings: DictConfig) -> Iterator[None]:
    """Start Ray and wait for the job's nodes. On exit, kill its processes, and keep its logs after a crash."""
    nodes = run.config.resources.nodes
    require_token(secrets.token_hex() if nodes == 1 else job_token())
    with scratch_folder() as scratch:
        if nodes == 1:
            _keep_off_the_network(scratch)
        else:
            import_module("samrpo.backends.verl.queue_lock")  # Importing it locks the queue.

        arguments = _init_arguments(run.config, settings, scratch)
        earlier_children = set(psutil.Process().children())
        with starting_ray(scratch):
            address = ray.init(**arguments).address_info["gcs_address"]
        daemons = set(psutil.Process().children()) - earlier_children

        try:
            with publish_head_address(run.folder, address):
                _wait_for_nodes(nodes, run.stop)
                yield
        except (UserError, Interrupted):
            raise
        except Exception:
            with suppress(OSError):
                shutil.copytree(scratch / "session_latest/logs", run.folder.path / "ray-logs", dirs_exist_ok=True)
            raise
        finally:
            started = with_descendants(daemons)  # Once Ray's daemons have gone, their children cannot be found.
            ray.shutdown()
            kill_trees(started)


def _keep_off_the_network(scratch: Path) -> None:
    """Keep Ray, vLLM and the ranks on loopback, and TransferQueue in the private scratch folder."""
    for name, value in ON_LOOPBACK.items():
        os.environ.setdefault(name, value)

    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False  # This process read the variable as it imported Ray.

    os.environ[ports.SOCKETS] = str(scratch)
    ports.keep_queue_private()


def _init_arguments(config: Config, settings: DictConfig, scratch: Path) -> dict[str, Any]:
    """Return the arguments of `ray.init` as verl's `run_ppo` builds them, with the user's `ray_init` applied last."""
    rollout = settings.actor_rollout_ref.rollout
    if rollout.full_determinism:
        os.environ |= {"VERL_FULL_DETERMINISM": "1", "VLLM_BATCH_INVARIANT": "1", "PYTHONHASHSEED": str(rollout.seed)}

    runtime_env = get_ppo_ray_runtime_env(settings)
    runtime_env["env_vars"] |= _worker_variables()
    ours = {
        "address": "local",
        "num_gpus": training_gpus(config),
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "runtime_env": runtime_env,
        "_temp_dir": str(scratch),
    }
    address = node_address() if config.resources.nodes > 1 else None
    if address:
        ours["_node_ip_address"] = address

    merged: Any = OmegaConf.to_container(OmegaConf.merge(ours, settings.ray_kwargs.ray_init))
    cpus = max(merged["num_cpus"] or 0, logical_cpus(config))
    return {**merged, "num_cpus": cpus}


def _worker_variables() -> dict[str, str]:
    """Return what we add to the environment of Ray's workers."""
    users_modules = os.environ.get("VERL_USE_EXTERNAL_MODULES")
    return {
        **{name: os.environ.get(name, value) for name, value in VLLM_DEFAULTS.items()},
        "VERL_USE_EXTERNAL_MODULES": f"{users_modules},{PATCHES}" if users_modules else PATCHES,
        "TRANSFER_QUEUE_ENABLE": "1",
        "HOME": str(Path.home()),  # Ray's daemons have the scratch folder as theirs.
    }


def _wait_for_nodes(count: int, stop: StopRequest) -> None:
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        joined = sum(node["Alive"] for node in ray.nodes())
        if joined >= count:
            break
        if time.monotonic() > deadline:
            raise UserError(f"Only {joined} of {count} nodes joined Ray. See the nodes' logs in the run's folder.")
        stop.raise_if_requested()
        time.sleep(0.5)
    log.info("Ray is up on %d node(s); loading the model", count)
