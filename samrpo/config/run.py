"""A whole run's settings, and the checks between sections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, NonNegativeFloat, model_validator

from samrpo.advantages import Objective
from samrpo.advantages.baselines import OVERLONG
from samrpo.advantages.batch import Bound
from samrpo.advantages.extensions import factor_at
from samrpo.advantages.guard import check_floors
from samrpo.advantages.methods import STAGES
from samrpo.advantages.options import check_names
from samrpo.advantages.sa_mrpo import DEFAULT_GAMMA
from samrpo.config.data import DataConfig
from samrpo.config.goal import GoalConfig
from samrpo.config.machine import BackendConfig, ClusterConfig, ResourcesConfig
from samrpo.config.method import MethodConfig
from samrpo.config.section import Section
from samrpo.config.task import SandboxConfig, TaskConfig
from samrpo.config.training import EvalConfig, LogConfig, LoraConfig, LossConfig, ModelConfig, OptimConfig, TrainConfig
from samrpo.config.wandb import WandbConfig
from samrpo.errors import UserError, suggest
from samrpo.rewards.builtin import BUILTIN
from samrpo.runs import DEFAULT_RESULTS_DIR
from samrpo.runs.goal import Goal


class Config(Section):
    experiment: str
    scale: Literal["one_gpu", "full", "smoke"] = "full"
    """Part of the run's id, so that a scaled-down run is never mistaken for a full one."""
    gamma: Annotated[NonNegativeFloat, AfterValidator(abs)] = DEFAULT_GAMMA  # -0.0 is 0.0
    seed: int = Field(default=0, ge=0, lt=2**32)
    init_from: str | None = None
    results_dir: str = Field(default=DEFAULT_RESULTS_DIR, min_length=1)
    code_dir: str | None = None
    """A folder in which to look first for the user's rewards, tools, environment and method."""
    method: MethodConfig
    model: ModelConfig
    task: TaskConfig
    data: DataConfig
    train: TrainConfig = TrainConfig()
    loss: LossConfig = LossConfig()
    optim: OptimConfig = OptimConfig()
    lora: LoraConfig = LoraConfig()
    eval: EvalConfig = EvalConfig()
    goal: GoalConfig = GoalConfig()
    sandbox: SandboxConfig = SandboxConfig()
    log: LogConfig = LogConfig()
    wandb: WandbConfig = WandbConfig()
    backend: BackendConfig = BackendConfig()
    verl: dict[str, JsonValue] = {}
    """Overrides of verl's own config, with the same nesting."""
    resources: ResourcesConfig = ResourcesConfig()
    cluster: ClusterConfig = ClusterConfig()

    @property
    def trains(self) -> bool:
        """False for a run that only evaluates its starting model."""
        return self.train.steps > 0 or self.train.epochs is not None

    @property
    def needs_gpu(self) -> bool:
        """Whether it is sized for a GPU. Other runs take one if there is one, and otherwise use the CPU."""
        return self.backend.name == "verl" or (self.scale == "one_gpu" and self.backend.device != "cpu")

    @property
    def asks_for_gpus(self) -> bool:
        """Whether `resources` applies to it."""
        return self.needs_gpu or self.cluster.name != "local"

    @property
    def keeps_optimizer(self) -> bool:
        if self.train.keep_optimizer is None:
            return self.backend.name == "local"
        return self.train.keep_optimizer

    @property
    def objectives(self) -> list[Objective]:
        """The objectives, sorted by name so that the order in which they were written cannot change a result."""
        return [
            Objective(name, entry.weight, entry.low, entry.high, strict=entry.reward != "rubric")
            for name, entry in sorted(self.task.objectives.items())
        ]

    def objectives_at(self, step: int, parts: Mapping[str, Sequence[str]]) -> list[Objective]:
        """Return the objectives with their parts, which the data may decide, and with this step's scheduled weights."""
        scheduled = []
        for objective in self.objectives:
            factor = factor_at(self.task.objectives[objective.name].schedule, step, self.train.steps)
            scheduled.append(replace(objective, weight=objective.weight * factor, parts=parts.get(objective.name, ())))
        return scheduled

    @property
    def method_options(self) -> dict[str, Any]:
        """The keywords for `compute_advantages`: the options that the method reads, and its stage overrides."""
        if not self.trains:  # Evaluating a model must not need to import the method that trained it.
            return {}
        stages = {stage: choice for stage, choice in self.method.changed_stages.items() if stage in STAGES}
        return self.method.option_values(self.gamma) | stages

    def method_options_at(self, step: int) -> dict[str, Any]:
        """Return `method_options`, with every gamma as its schedule gives it at this step."""
        options = self.method_options
        factor = factor_at(self.method.gamma_schedule, step, self.train.steps)
        if "gamma" in options:
            options["gamma"] *= factor
        if options.get("gammas"):
            options["gammas"] = {name: gamma * factor for name, gamma in options["gammas"].items()}
        return options

    @property
    def twin(self) -> Self | None:
        """The config of the source run, whose objective weights this run copies. None if it has none."""
        if not self.trains:
            return None
        name = self.method.chosen.twin
        if not name:
            return None
        method = self.method.model_copy(update={"name": name})
        return self.model_copy(update={"method": method})

    def check_method(self) -> None:
        """Raise if the method does not fit the objectives.

        This is not a validator, because it imports a user's method and a stored config must load without that.
        """
        method = self.method.chosen
        names = list(self.task.objectives)
        self.method.check()
        for key in ("gammas", "covariances", "ceilings"):
            check_names(f"method.{key}", getattr(self.method, key), names)
        check_floors("method.targets", self.method.targets, self.objectives)
        check_floors("method.floors", self.method.floors, self.objectives)
        method.check_bounds_declared(self.objectives, self.method_options)
        for bound in method.needed_bounds:
            self._check_bound_covers_reward(bound)
        if method.overlong and OVERLONG.name in names:
            raise UserError(
                f"The method adds an objective named {OVERLONG.name}. Rename yours, or set method.overlong=0."
            )
        if self.twin:
            self.twin.check_method()

    @model_validator(mode="after")
    def _check_there_is_work(self) -> Self:
        if not self.trains and not self.data.eval:
            raise UserError("With train.steps=0 and an empty data.eval there is nothing to do. Name a benchmark.")
        return self

    @model_validator(mode="after")
    def _check_verl_overrides_apply(self) -> Self:
        if self.verl and self.backend.name != "verl":
            raise UserError(
                f"verl.{next(iter(self.verl))} would have no effect with backend={self.backend.name}. "
                "Set backend=verl, or leave it out: '~verl' drops those of a config file."
            )
        return self

    @model_validator(mode="after")
    def _check_objectives(self) -> Self:
        if not any(objective.weight for objective in self.objectives):
            raise UserError("task.objectives needs at least one objective with a weight above 0.")
        return self

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        goal = Goal.of(self.model_dump(include={"goal", "task"}))
        if goal:
            goal.check_names([*self.task.objectives, *self.task.metrics])
            of_objectives = {name: floor for name, floor in goal.floors.items() if name in self.task.objectives}
            check_floors("goal.floors", of_objectives, self.objectives)
        return self

    @model_validator(mode="after")
    def _check_what_is_kept(self) -> Self:
        if not self.trains:
            return self
        train = self.train
        if train.epochs is None and max(train.keep_steps, default=0) > train.steps:
            raise UserError(f"train.keep_steps has step {max(train.keep_steps)}, beyond train.steps={train.steps}.")
        if train.keep_best:
            self._check_keep_best(train.keep_best)
        return self

    def _check_keep_best(self, choice: bool | str) -> None:
        if choice is True and not Goal.of(self.model_dump()):
            raise UserError("train.keep_best=true keeps the model that best meets the goal. Set goal.maximize.")
        if isinstance(choice, str) and choice not in self.task.objectives:
            raise UserError(f"train.keep_best={choice} is no objective. {suggest(choice, self.task.objectives)}")
        if isinstance(choice, str) and self.goal.maximize not in (None, choice):
            raise UserError(
                f"train.keep_best={choice} and goal.maximize={self.goal.maximize} disagree. Set train.keep_best=true."
            )
        if not (self.data.eval and self.eval.every):
            raise UserError("train.keep_best chooses among a run's evaluations, so it needs data.eval and eval.every.")

    def _check_bound_covers_reward(self, bound: Bound) -> None:
        """Raise if a built-in reward can score beyond the bound that its objective declares."""
        for name, objective in self.task.objectives.items():
            if objective.reward not in BUILTIN:
                continue
            reachable = getattr(BUILTIN[objective.reward], bound)
            declared = getattr(objective, bound)
            if reachable is None or declared is None:
                continue
            is_beyond = reachable < declared if bound == "low" else reachable > declared
            if is_beyond:
                key = f"task.objectives.{name}.{bound}"
                raise UserError(f"{key}={declared}, but {objective.reward} can reach {reachable}.")
