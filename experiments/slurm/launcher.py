"""Hydra's submitit launcher, for runs that are already composed and planned."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher  # type: ignore[import-untyped]
from submitit.core.utils import FailedJobError

from samrpo.errors import UserError
from samrpo.experiments.slurm.nodes import Nodes, run_worker_node
from samrpo.experiments.slurm.refusals import on_one_line
from samrpo.experiments.slurm.task import HeadTask
from samrpo.runs.folder import RunFolder

SBATCH_NAMES = {"name": "job_name", "timeout_min": "time", "mem_gb": "mem", "tasks_per_node": "ntasks_per_node"}
# sbatch lets these variables win over a script's options.
OVERRIDING = {
    "name": "SBATCH_JOB_NAME",
    "timeout_min": "SBATCH_TIMELIMIT",
    "signal_delay_s": "SBATCH_SIGNAL",
    "max_num_timeout": "SBATCH_NO_REQUEUE",
    "mem_gb": "SBATCH_MEM_PER_NODE",
    **{key: f"SBATCH_{key.upper()}" for key in ("partition", "account", "qos", "constraint", "gres", "gpus_per_node")},
}
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")
"""These say how to reach Slurm. Its other variables describe the allocation that a process is in."""
# Each start of a job draws its own token, and srun hands it to the nodes. It is in no file, and `set -x` would log it.
NEW_RAY_TOKEN = "set +x; export RAY_AUTH_TOKEN=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \\n')"


class RunLauncher(SlurmLauncher):  # type: ignore[misc]
    """Replaces the stock launcher, which composes again inside the job, hides a run's failure, and always waits."""

    def submit(self, folders: Sequence[RunFolder], code: Path) -> list[submitit.Job[None]]:
        """Submit the runs as one array, whose jobs import from the snapshot in `code`."""
        executor = submitit.SlurmExecutor(self.params["submitit_folder"], python=f"{shlex.quote(sys.executable)} -P")
        # submitit's default wckey is its own name, and sites refuse a key that they did not issue.
        executor.update_parameters(**self._executor_parameters(code), wckey=None)
        try:
            with _without(self._interfering_variables()), redirect_stderr(StringIO()):
                return executor.map_array(self, folders)
        except FailedJobError as error:
            raise UserError(f"Slurm refused the request ({self.describe()}): {on_one_line(str(error))}.") from error

    def __call__(self, folder: RunFolder) -> None:
        """Run inside the job, once on each node."""
        job = submitit.JobEnvironment()
        restart = os.environ.get("SLURM_RESTART_COUNT", "0")
        nodes = Nodes(job.paths.folder / f"{job.job_id}_start{restart}", job.num_tasks)
        if job.global_rank:
            run_worker_node(folder, nodes, job.global_rank)
        else:
            params = self.params
            HeadTask(folder, nodes, params["name"], params["signal_delay_s"], params["max_num_timeout"]).run()

    def describe(self) -> str:
        shown = "partition", "nodes", "gpus_per_node", "gres", "cpus_per_task", "mem_gb", "timeout_min"
        return " ".join(f"{key}={self.params[key]}" for key in shown if self.params[key] is not None)

    def _executor_parameters(self, code: Path) -> dict[str, Any]:
        """Return the launcher's settings as submitit's executor takes them, with what samrpo adds to every job."""
        params: dict[str, Any] = dict(self.params)
        del params["submitit_folder"]
        del params["max_num_timeout"]  # The task requeues itself, once the run has saved.

        params["setup"] = self._setup_lines(code)
        requeueing = {"requeue": True, "signal": f"USR2@{params['signal_delay_s']}"}
        params["additional_parameters"] = requeueing | params["additional_parameters"]
        params["srun_args"] = ["--export=ALL", "--kill-on-bad-exit", "--wait=0"]
        if params["cpus_per_task"]:  # From Slurm 22.05, srun does not inherit it.
            params["srun_args"].append(f"--cpus-per-task={params['cpus_per_task']}")
        if params["mem_gb"] is not None:
            params["mem_gb"] = f"{params['mem_gb']}GB"

        return {SBATCH_NAMES.get(key, key): value for key, value in params.items() if value is not None}

    def _setup_lines(self, code: Path) -> list[str]:
        """Return the shell commands that a job runs before its tasks: the user's, and then ours."""
        lines = list(self.params["setup"] or ())
        lines.append(f'export PYTHONPATH={shlex.quote(str(code))}"${{PYTHONPATH:+:$PYTHONPATH}}"')
        # submitit would ask for whichever signal this variable names, and requeue on it without saving.
        lines.append("unset SUBMITIT_PREEMPT_SIGNAL")
        if self.params["nodes"] > 1:
            lines.append(NEW_RAY_TOKEN)
        return lines

    def _interfering_variables(self) -> list[str]:
        """Return the environment variables that would override this request."""
        names = [name for key, name in OVERRIDING.items() if self.params[key] is not None]
        if "SLURM_JOB_ID" in os.environ:  # Launched inside an allocation, whose sizes would reach the new job's srun.
            for name in os.environ:
                if name.startswith(("SLURM_", "SRUN_")) and not name.startswith(KEPT_VARIABLES):
                    names.append(name)
        return names


@contextmanager
def _without(variables: Sequence[str]) -> Iterator[None]:
    """Take these variables out of the environment, and put them back on exit."""
    hidden = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)
