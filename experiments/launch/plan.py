"""Plan runs: load and check each config's data and rewards, and work out its id and folder. No model is loaded.

A control (`method=gdpo_matched`) takes its weights from its twin, the SA-MRPO run with the same settings and seed.
So a sweep also plans each twin, and the control waits for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import util
from pathlib import Path
from statistics import fmean
from typing import Any

from samrpo.advantages.extensions import MATCHED
from samrpo.backends.capabilities import why_refused
from samrpo.backends.models import starting_model
from samrpo.backends.verl.checks import check_verl_installed, check_verl_run
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.corrections import should_resume, warn_about_older_runs
from samrpo.experiments.launch.identity import identity, run_id
from samrpo.experiments.launch.reuse import find_trained, inherit
from samrpo.experiments.settings.length import with_steps
from samrpo.pretrained import ModelSource
from samrpo.runs.folder import RunFolder
from samrpo.secrets import masked_identity, reveal
from samrpo.tasks.checks import check_data
from samrpo.tasks.task import Task, load_task
from samrpo.user_code import look_in
from samrpo.versions import earlier_identities, versions_in


@dataclass(frozen=True, eq=False)
class Plan:
    """One run, checked and ready to launch."""

    config: Config
    task: Task
    model: ModelSource
    identity: dict[str, Any]
    commits: Mapping[str, str | None] = field(default_factory=dict)
    """The commit of each hub model, once the launch has downloaded it."""
    is_older: bool = False
    """Whether this is a run from before a correction, with the identity that it had then."""
    source: RunFolder | None = None
    """The finished run whose training this one starts from, if it is new."""

    @cached_property
    def id(self) -> str:
        """The hash of the identity, without its secrets. A run that release 0.1.0 named by a secret keeps its id."""
        own, with_secrets = run_id(masked_identity(self.identity)), run_id(reveal(self.identity))
        return with_secrets if with_secrets != own and self._folder_of(with_secrets).exists() else own

    @cached_property
    def folder(self) -> RunFolder:
        return self._folder_of(self.id)

    @cached_property
    def twin(self) -> RunFolder | None:
        """The run that has to finish before this one can start."""
        if not (config := self.config.twin):
            return None
        twin = Plan(config, self.task, self.model, identity(config, self.task, self.model))
        return (twin.older if self.is_older and twin.older else twin.or_older()).folder

    @cached_property
    def older(self) -> "Plan | None":
        """The newest run with these settings that was launched before a correction, if there is one."""
        earlier = (replace(self, identity=older, is_older=True) for older in earlier_identities(self.identity))
        return next((plan for plan in earlier if plan.folder.exists()), None)

    def or_older(self) -> "Plan":
        """Return the older run if it should be resumed, or else this one."""
        return self.older if self.older and not self.folder.exists() and should_resume(self.older.folder) else self

    def with_source(self) -> "Plan":
        """Return this plan with any finished run that has done its training."""
        if self.folder.exists() or not self.config.trains:
            return self
        if not (source := find_trained(self.folder, self.identity)) and self.config.train.extended:
            raise UserError(
                "train.extended is set, so only `samrpo extend` can make this run. Delete it to train anew."
            )
        return replace(self, source=source)

    def record(self) -> dict[str, Any]:
        """Return the part of run.json that is known before the run starts."""
        return {
            "id": self.id,
            "config": self.config.model_dump(),
            "method_options": self.config.method_options,
            "identity": masked_identity(self.identity),
        }

    def queue(self) -> None:
        """Record that the run is waiting to start or resume. The caller holds its lock."""
        source, benchmarks = None if self.folder.exists() else self.source, self.task.benchmarks
        fields = inherit(source, self.folder, self.config, self.identity, benchmarks) if source else {}
        self.folder.update(status="queued", error=None, commits=self.commits, **self.record(), **fields)
        self.folder.error_file.unlink(missing_ok=True)

    def _folder_of(self, id_: str) -> RunFolder:
        """Return the run's folder. Its name depends only on the identity, so that one run never has two."""
        config = self.config
        gamma = [f"gamma{config.gamma:g}"] if "gamma" in config.method_options else []
        work = [config.method.name, *gamma] if config.trains else ["eval"]
        name = "-".join([config.task.name, *work, f"seed{config.seed}", id_])
        return RunFolder(Path(config.results_dir) / "runs" / name)


def plan_sweep(configs: Sequence[Config]) -> list[Plan]:
    """Return one plan for each distinct run, twins included."""
    check_packages(configs)  # First, as planning may download data.
    plans: dict[RunFolder, Plan] = {}
    for plan in map(plan_run, with_twins(configs)):
        plans.setdefault(plan.folder, plan)
    check_data((plan.config.task, plan.task) for plan in plans.values())
    unstarted = [plan for folder, plan in plans.items() if not folder.exists()]
    warn_about_older_runs((plan.older.folder, versions_in(plan.identity)) for plan in unstarted if plan.older)
    return [plan.or_older().with_source() for plan in plans.values()]


def plan_run(config: Config) -> Plan:
    look_in(config.code_dir)
    check_backend(config)
    task, model = load_task(config, for_training=config.trains), starting_model(config)
    config = with_steps(config, len(task.train.problems))
    return Plan(config, task, model, identity(config, task, model))


def check_packages(configs: Sequence[Config]) -> None:
    """Raise if a run's backend cannot run it, or if a package that it needs is not installed."""
    for config in configs:
        check_backend(config)
    if any(config.backend.name == "verl" for config in configs):
        check_verl_installed()
    if any(config.lora.rank for config in configs) and not util.find_spec("peft"):
        raise UserError("lora.rank needs peft, which is not installed. In a clone: pip install '.[lora]'.")
    if any(config.backend.sampler == "vllm" for config in configs) and not util.find_spec("vllm"):
        raise UserError("backend.sampler=vllm needs vLLM, which is not installed. Build environment.yml.")
    for mode in {config.wandb.mode for config in configs} - {"off"}:
        from samrpo.analysis.tracking.wandb_client import check_installed  # Only here, as it imports pandas.

        check_installed(f"wandb.mode={mode}")


def check_backend(config: Config) -> None:
    """Raise if the chosen backend cannot run this config."""
    if reason := why_refused(config):
        raise UserError(reason)
    if config.backend.name == "verl":
        check_verl_run(config)


def with_twins(configs: Sequence[Config]) -> list[Config]:
    """Return the configs, with each control preceded by its twin. A twin may then appear twice."""
    return [run for config in configs for run in (config.twin, config) if run]


def state_from_twin(twin: RunFolder) -> dict[str, Any]:
    """Return a control's initial estimator state: its twin's mean weight for each objective."""
    if not twin.is_complete():
        raise UserError(f"This run takes its weights from {twin.path.name}, which has not finished. Launch both again.")
    lines = twin.metrics.read()
    if len(lines) != twin.record()["config"]["train"]["steps"]:
        raise UserError(f"This run takes its weights from {twin.metrics.path}, which lacks steps. Restore it.")
    names = [key.removeprefix("weight/") for key in lines[0] if key.startswith("weight/")]
    return {MATCHED: {name: fmean(line[f"weight/{name}"] for line in lines) for name in names}}
