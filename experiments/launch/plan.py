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
from samrpo.config import Config, GoalConfig
from samrpo.errors import UserError
from samrpo.experiments.launch.finding import find_stored
from samrpo.experiments.launch.identity import identity, run_id
from samrpo.experiments.launch.reuse import find_trained, inherit
from samrpo.experiments.settings.length import with_steps
from samrpo.pretrained import ModelSource
from samrpo.runs.folder import RunFolder
from samrpo.secrets import masked_identity
from samrpo.tasks.checks import check_data
from samrpo.tasks.task import Task, load_task
from samrpo.user_code import import_named, is_dotted_path, look_in, source_files
from samrpo.versions import LATER, Versions, corrected_since


@dataclass(frozen=True, eq=False)
class Plan:
    """One run, checked and ready to launch."""

    config: Config
    task: Task
    model: ModelSource
    identity: dict[str, Any]
    commits: Mapping[str, str | None] = field(default_factory=dict)
    """The commit of each hub model, once the launch has downloaded it."""
    retrain: bool = False
    """Whether to pass over stored runs that predate a correction."""
    source: RunFolder | None = None
    """For a new run, the finished run whose training it reuses."""

    @property
    def id(self) -> str:
        return self.folder.path.name.rpartition("-")[2]

    @property
    def versions(self) -> Versions:
        """Today's versions of the parts that the run uses."""
        return self.config.task.versions

    @property
    def users_files(self) -> set[Path]:
        """The modules behind the user's own rewards, tools, environment and method."""
        files = {file for reward in self.task.eval_rewards for file in reward.sources}
        files.update(self.task.toolkit.sources)
        if self.config.trains and is_dotted_path(self.config.method.name):
            module, _ = import_named(self.config.method.name, "method", lambda found: found is not None)
            files.update(source_files(module))
        return files

    @cached_property
    def folder(self) -> RunFolder:
        """The stored run with this identity, or else the folder of a new one."""
        own_id = run_id(masked_identity(self.identity))
        own = folder_of(self.config, own_id)
        if own.exists() and not corrected_since(own.record()):
            return own
        stored = find_stored(own, self.identity)
        if stored and not self._must_retrain(stored):
            return stored
        if not own.exists():
            return own
        # A run that is trained again must not take the folder of the one that it succeeds.
        successor_id = run_id({"again": own_id, "at": self.versions})
        return folder_of(self.config, successor_id)

    @property
    def stored(self) -> RunFolder | None:
        """The run whose work this one goes on from: itself if it has been launched, or else its source."""
        return self.folder if self.folder.exists() else self.source

    @cached_property
    def twin(self) -> RunFolder | None:
        """The run that has to finish before this one can start."""
        config = self.config.twin
        if not config:
            return None
        twin_identity = identity(config, self.task, self.model)
        return replace(self, config=config, identity=twin_identity).folder

    def with_source(self) -> "Plan":
        """Return this plan with `source` set, if a finished run has already done the same training."""
        if self.folder.exists() or not self.config.trains:
            return self
        source = find_trained(self.folder, self.identity)
        if source and self._must_retrain(source):
            source = None
        if not source and self.config.train.extended:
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
            **self._versions_so_far(),
        }

    def queue(self) -> None:
        """Record that the run is waiting to start or resume. The caller holds its lock."""
        fields = self.record()
        if self.source and not self.folder.exists():
            fields |= inherit(self.source, self.folder, self.config, self.identity, self.task.benchmarks)
        self.folder.update(status="queued", error=None, commits=self.commits, **fields)
        self.folder.error_file.unlink(missing_ok=True)

    def record_goal(self) -> None:
        """Give a finished run this launch's goal, for reports to read."""
        stored = self.folder.record()["config"]
        if GoalConfig(**stored.get("goal", {})) == self.config.goal:
            return
        lock = self.folder.lock.try_acquire()
        if lock:
            with lock:
                self.folder.update(config=stored | {"goal": self.config.goal.model_dump()})

    def _must_retrain(self, run: RunFolder) -> bool:
        """Return whether `--retrain` passes over this stored run, as it predates a correction."""
        return self.retrain and bool(corrected_since(run.record()))

    def _versions_so_far(self) -> dict[str, Versions]:
        """Return the versions of the work that the run starts from, by their keys in run.json."""
        if not self.stored:
            return {"versions": self.versions}
        record = self.stored.record()
        so_far = {}
        for key in ("versions", LATER):
            if record.get(key):
                so_far[key] = {part: record[key].get(part, today) for part, today in self.versions.items()}
        return so_far


def folder_of(config: Config, id_: str) -> RunFolder:
    """Return the folder of the run with this id. The rest of its name depends only on the identity."""
    if not config.trains:
        work = "eval"
    elif "gamma" in config.method_options:
        work = f"{config.method.name}-gamma{config.gamma:g}"
    else:
        work = config.method.name
    name = f"{config.task.name}-{work}-seed{config.seed}-{id_}"
    return RunFolder(Path(config.results_dir) / "runs" / name)


def plan_sweep(configs: Sequence[Config], retrain: bool = False) -> list[Plan]:
    """Return one plan for each distinct run, twins included."""
    check_packages(configs)  # First, as planning may download data.
    by_place = dict(enumerate(with_twins(configs)))
    return list(plan_distinct(by_place, retrain).values())


def plan_distinct(configs: Mapping[int, Config], retrain: bool) -> dict[int, Plan]:
    """Plan each config, under its key, and warn of faults in the data. Of those that are one run, keep the first."""
    plans = {}
    goals = {}
    for place, config in configs.items():
        plan = replace(plan_run(config), retrain=retrain)
        if plan.folder not in goals:
            goals[plan.folder] = config.goal
            plans[place] = plan
        elif goals[plan.folder] != config.goal:
            raise UserError("A goal changes no run, so it cannot be swept. Give one, and others to `samrpo report`.")
    check_data((plan.config.task, plan.task) for plan in plans.values())
    return {place: plan.with_source() for place, plan in plans.items()}


def plan_run(config: Config) -> Plan:
    look_in(config.code_dir)
    check_backend(config)
    task = load_task(config, for_training=config.trains)
    model = starting_model(config)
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
    wandb_modes = [config.wandb.mode for config in configs if config.wandb.mode != "off"]
    if wandb_modes:
        from samrpo.analysis.tracking.wandb_client import check_installed  # Only here, as it imports pandas.

        check_installed(f"wandb.mode={wandb_modes[0]}")


def check_backend(config: Config) -> None:
    """Raise if the chosen backend cannot run this config."""
    reason = why_refused(config)
    if reason:
        raise UserError(reason)
    if config.backend.name == "verl":
        check_verl_run(config)


def with_twins(configs: Sequence[Config]) -> list[Config]:
    """Return the configs, with each control preceded by its twin. A twin may then appear twice."""
    runs = []
    for config in configs:
        if config.twin:
            runs.append(config.twin)
        runs.append(config)
    return runs


def state_from_twin(twin: RunFolder) -> dict[str, Any]:
    """Return a control's initial estimator state: its twin's mean weights, over the steps that had each score."""
    if not twin.is_complete():
        raise UserError(f"This run takes its weights from {twin.path.name}, which has not finished. Launch both again.")
    lines = twin.metrics.read()
    if len(lines) != twin.record()["config"]["train"]["steps"]:
        raise UserError(f"This run takes its weights from {twin.metrics.path}, which lacks steps. Restore it.")
    mean_weights = {}
    for name in [key.removeprefix("weight/") for key in lines[0] if key.startswith("weight/")]:
        used = [line[f"weight/{name}"] for line in lines if line.get(f"reward/{name}") is not None]
        if used:
            mean_weights[name] = fmean(used)
    return {MATCHED: mean_weights}
