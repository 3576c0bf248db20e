"""Compose the configs of one combination of overrides: apply each layer of settings in turn, then check the result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from samrpo.advantages.methods import find_method
from samrpo.backends.models import EMBEDDED
from samrpo.config import Config, LossConfig, ObjectiveConfig, RewardConfig
from samrpo.errors import UserError
from samrpo.experiments.settings.composer import Choices, Composer
from samrpo.experiments.settings.escapes import unescaped
from samrpo.experiments.settings.experiment_file import ExperimentFile
from samrpo.experiments.settings.explain import explain_hydra_error, explain_invalid_config
from samrpo.experiments.settings.length import LENGTH_KEYS, choose_steps_or_epochs
from samrpo.experiments.settings.limits import check_references, check_sweep_size
from samrpo.experiments.settings.overrides import (
    GROUPS,
    Given,
    combinations,
    count_runs,
    group_chosen_by,
    is_given,
    literal,
    quoted,
    values_set_by,
)
from samrpo.experiments.settings.paths import with_absolute_paths
from samrpo.experiments.settings.scales import one_gpu_settings, smoke_settings
from samrpo.experiments.settings.secrets import SecretMover
from samrpo.experiments.settings.site_file import Site
from samrpo.runs.folder import RunFolder
from samrpo.user_code import is_dotted_path, look_in

TINY_MODELS = ("tiny", "tiny_agent")
"""The choices of `model` whose settings suit only an embedded model."""


@dataclass(frozen=True)
class Composition:
    """One combination of a sweep's values, with the layers of settings that go under it."""

    composer: Composer
    overrides: list[str]
    """Each has one value. Those of the file's sweep come first, and then the command line's."""
    file: ExperimentFile
    typed: Given
    """The values that the command line sets."""
    site: Site
    move_secrets: SecretMover

    @cached_property
    def given(self) -> Given:
        """The values that the user has set, in the file or on the command line."""
        return self.file.given | values_set_by(self.overrides)

    def from_files(self, multirun: bool, sweeps: int) -> Iterator[Config]:
        """Yield a config for each point of the chosen experiment's own sweep.

        `sweeps` is the number of combinations in the whole launch, each of which may make such a sweep.
        """
        composed, choices = self._compose(self.overrides)
        sweep = self._experiment_sweep(composed) if multirun else []
        check_sweep_size(sweeps * count_runs(sweep), "With its experiment's own sweep, this sweep")
        for swept in combinations(sweep, multirun):
            overrides = [*swept, *self.overrides]
            if swept:
                composed, choices = self._compose(overrides)
            if choices.get("task") == "custom" and "objectives" not in composed.task:
                raise UserError(
                    "data.train is your own, so give task.objectives too, or choose a task, as in `task: math`."
                )
            config = self._finish(composed, self.site.settings(self.given), shrink=True)
            if choices.get("model") in TINY_MODELS and _model_path(config) not in EMBEDDED:
                # Another model has replaced the tiny one, whose settings must not apply to it.
                composed, _ = self._compose([*overrides, *_custom_model(_model_path(config))])
                config = self._finish(composed, self.site.settings(self.given), shrink=True)
            yield _with_stops_unescaped(config)

    def unchecked_settings(self) -> dict[str, Any]:
        """Return every setting as `--cfg` would print it, even if they are not enough for a run."""
        composed, choices = self._compose(self.overrides)
        self._apply_layers(composed, self.site.settings(self.given), shrink=True)
        if choices.get("model") in TINY_MODELS and composed.model.path not in EMBEDDED:
            composed, _ = self._compose([*self.overrides, *_custom_model(composed.model.path)])
            self._apply_layers(composed, self.site.settings(self.given), shrink=True)

        settings: Any = OmegaConf.to_container(composed, resolve=True)
        if settings["train"]["epochs"] is not None:
            settings["train"]["steps"] = None
        if is_dotted_path(str(settings["method"]["name"])):
            code_dir = settings["code_dir"]
            look_in(str(self.file.folder / Path(code_dir).expanduser()) if code_dir else None)
        try:
            _fill_in_defaults(settings)
        except ValidationError as error:
            raise UserError(explain_invalid_config(error)) from error
        return dict(settings)

    def from_stored(self) -> Config:
        """Apply the overrides to a stored config."""
        overrides = []
        for override in self.overrides:
            group = group_chosen_by(override)
            if group in ("backend", "cluster"):
                _, _, name = override.partition("=")
                override = f"++{GROUPS[group]}={name}"
            elif group:
                raise UserError(f"{override} cannot replace a run's own settings. Override single keys instead.")
            overrides.append(override)

        composed, _ = self.composer.compose(overrides)
        from_site = {key: value for key, value in self.site.settings(self.given).items() if key != "results_dir"}
        config = self._finish(composed, from_site, shrink="scale" in self.given)
        return _with_stops_unescaped(config) if is_given("train.stop", self.given) else config

    def _compose(self, overrides: list[str]) -> tuple[DictConfig, Choices]:
        """Compose the site's choices, then the file's, then the overrides."""
        file_choices = [f"{group}={name}" for group, name in self.file.choices.items()]
        (from_file,) = combinations(file_choices, multirun=False)  # This checks them, as it does the command line.
        from_site = self.site.choices(self.given)
        try:
            composed, choices = self.composer.compose([*from_site, *from_file, *overrides], self.file.values)
        except MissingConfigException as error:
            site_experiment = f"experiment/{self.site.values.get('experiment')}"
            if "experiment" not in self.given and error.missing_cfg_file == site_experiment:
                raise UserError(f"Site file {self.site.path}: {explain_hydra_error(error)}") from error
            raise
        if choices.get("hydra/launcher", "basic") != "basic":
            raise UserError("A config file chooses hydra/launcher, which would have no effect. Choose /cluster: slurm.")
        written: Any = OmegaConf.to_container(composed)
        check_references(written)
        return composed, choices

    def _experiment_sweep(self, composed: DictConfig) -> list[str]:
        """Return the experiment's `hydra.sweeper.params` as overrides, less those set by the user or by `scale`."""
        fixed = {*self.given, *self.file.unswept}
        if any(key in self.given for key in LENGTH_KEYS):
            fixed.update(LENGTH_KEYS)
        if composed.scale != "full":
            fixed.add("seed")
        params = composed.hydra.sweeper.params or {}
        sweep = [f"{key}={values}" for key, values in params.items()]
        return [override for override in sweep if fixed.isdisjoint(values_set_by([override]))]

    @property
    def _kept(self) -> Given:
        """The values that `scale` leaves alone. A `scale` on the command line shrinks the file too."""
        return self.typed if "scale" in self.typed else self.given

    def _apply_layers(self, settings: DictConfig, from_site: Given, shrink: bool) -> None:
        """Apply the site file and, if `shrink`, the `scale`."""
        del settings["hydra"]
        _set_unless_given(self.given, settings, from_site)
        choose_steps_or_epochs(settings, self.given)
        if shrink and settings.get("scale") == "smoke":
            _set_unless_given(self._kept, settings, smoke_settings(settings, self._kept))
        if shrink and settings.get("scale") == "one_gpu":
            _set_unless_given(self._kept, settings, one_gpu_settings(settings, self._kept))

    def _finish(self, settings: DictConfig, from_site: Given, shrink: bool) -> Config:
        """Apply the last layers, and validate the settings as a Config."""
        self._apply_layers(settings, from_site, shrink)
        try:
            resolved = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
            config = Config.model_validate(self.move_secrets(resolved))
            chosen_loss = config.loss  # Only this copy knows which of its keys were set.
            config = with_absolute_paths(config, partial(self.file.folder_of, typed=self.typed))
            look_in(config.code_dir)
            if config.trains:
                config.check_method()
                config = config.model_copy(update={"loss": chosen_loss.with_defaults(config.method.chosen.loss)})
        except ValidationError as error:
            raise UserError(explain_invalid_config(error)) from error
        return config


def _fill_in_defaults(settings: dict[str, Any]) -> None:
    """Add the defaults that validation would: those of the loss, which depend on the method, and of each reward."""
    method = find_method(settings["method"]["name"])
    settings["loss"] = LossConfig(**settings["loss"]).with_defaults(method.loss).model_dump()
    for section, schema in (("objectives", ObjectiveConfig), ("metrics", RewardConfig)):
        rewards = settings["task"].get(section, {})
        settings["task"][section] = {name: schema(**entry).model_dump() for name, entry in rewards.items()}


def _custom_model(path: str) -> list[str]:
    """Return the overrides that choose this model without a tiny model's settings, such as its high learning rate."""
    return ["model=custom", f"++model.path={quoted(path)}"]


def _with_stops_unescaped(config: Config) -> Config:
    r"""Read `\n` in a stop string as a newline, which neither a shell nor YAML's single quotes do."""
    train = config.train.model_copy(update={"stop": list(map(unescaped, config.train.stop))})
    return config.model_copy(update={"train": train})


def _model_path(config: Config) -> str:
    """Return `model.path`, or under `init_from`, that of the earlier run."""
    if config.init_from:
        earlier = RunFolder(Path(config.init_from))
        if earlier.exists():
            return str(earlier.record()["config"]["model"]["path"])
    return config.model.path


def _set_unless_given(given: Given, settings: DictConfig, values: Given) -> None:
    """Write each of `values` into `settings`, unless the user has set that key."""
    for key, value in values.items():
        if not is_given(key, given):
            OmegaConf.update(settings, key, literal(value), merge=False, force_add=True)
