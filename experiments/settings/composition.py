"""Compose the configs of one combination of overrides: apply each layer of settings in turn, then check the result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.settings.composer import Choices, Composer
from samrpo.experiments.settings.experiment_file import ExperimentFile
from samrpo.experiments.settings.explain import explain_hydra_error, explain_invalid_config
from samrpo.experiments.settings.length import LENGTH_KEYS, choose_steps_or_epochs
from samrpo.experiments.settings.overrides import (
    GROUPS,
    Given,
    combinations,
    group_chosen_by,
    is_given,
    literal,
    quoted,
    values_set_by,
)
from samrpo.experiments.settings.paths import with_absolute_paths
from samrpo.experiments.settings.scales import one_gpu_settings, smoke_settings, with_estimated_hours
from samrpo.experiments.settings.secrets import SecretMover
from samrpo.experiments.settings.site_file import Site
from samrpo.runs.folder import RunFolder
from samrpo.user_code import look_in


@dataclass(frozen=True)
class Composition:
    composer: Composer
    line: list[str]
    """The overrides, each with one value: those of the file's sweep, and then the command line's."""
    file: ExperimentFile
    typed: Given
    """The values that the command line sets."""
    site: Site
    move_secrets: SecretMover

    @cached_property
    def given(self) -> Given:
        """The values that the user has set, in the file or on the command line."""
        return self.file.given | values_set_by(self.line)

    def from_files(self, multirun: bool) -> Iterator[Config]:
        """Yield a config for each point of the chosen experiment's own sweep."""
        site = self.site
        from_file = combinations([f"{group}={choice}" for group, choice in self.file.choices.items()], multirun=False)
        first = [*site.choices(self.given), *from_file[0]]
        try:
            composed, choices = self._compose([*first, *self.line])
        except MissingConfigException as error:
            if (
                "experiment" not in self.given
                and error.missing_cfg_file == f"experiment/{site.values.get('experiment')}"
            ):
                raise UserError(f"Site file {site.path}: {explain_hydra_error(error)}") from error
            raise
        for swept in combinations(self._experiment_sweep(composed) if multirun else [], multirun):
            overrides = [*first, *swept, *self.line]
            if swept:
                composed, choices = self._compose(overrides)
            config = self._finish(composed, site.settings(self.given), shrink=True)
            if choices.get("model") == "tiny" and (path := _model_path(config)) != EMBEDDED:
                # The embedded model's settings, its learning rate above all, must not reach another model.
                composed, _ = self._compose([*overrides, "model=custom", f"++model.path={quoted(path)}"])
                config = self._finish(composed, site.settings(self.given), shrink=True)
            yield config

    def from_stored(self) -> Config:
        """Apply the overrides to a stored config."""
        overrides = []
        for override in self.line:
            if (group := group_chosen_by(override)) in ("backend", "cluster"):
                override = f"++{GROUPS[group]}={override.partition('=')[2]}"
            elif group:
                raise UserError(f"{override} cannot replace a run's own settings. Override single keys instead.")
            overrides.append(override)
        from_site = {key: value for key, value in self.site.settings(self.given).items() if key != "results_dir"}
        return self._finish(self.composer.compose(overrides)[0], from_site, shrink="scale" in self.given)

    def _compose(self, overrides: list[str]) -> tuple[DictConfig, Choices]:
        composed, choices = self.composer.compose(overrides, self.file.values)
        if choices.get("hydra/launcher", "basic") != "basic":
            raise UserError("A config file chooses hydra/launcher, which would have no effect. Choose /cluster: slurm.")
        if choices.get("task") == "custom" and "objectives" not in composed.task:
            raise UserError(
                "data.train is your own, so give task.objectives too, or choose a task, as in `task: math`."
            )
        return composed, choices

    def _experiment_sweep(self, composed: DictConfig) -> list[str]:
        """Return the experiment's `hydra.sweeper.params` as overrides, less those set by the user or by `scale`."""
        fixed = {*self.given, *(LENGTH_KEYS if self.given.keys() & LENGTH_KEYS else ())}
        if composed.scale != "full":
            fixed.add("seed")
        params = composed.hydra.sweeper.params or {}
        sweep = [f"{key}={values}" for key, values in params.items()]
        return [override for override in sweep if not values_set_by([override]).keys() & fixed]

    def _finish(self, settings: DictConfig, from_site: Given, shrink: bool) -> Config:
        """Apply the site file and, if `shrink`, the `scale`. Then validate the settings as a Config."""
        del settings["hydra"]
        _set_unless_given(self.given, settings, from_site)
        choose_steps_or_epochs(settings, self.given)
        kept = (
            self.typed if "scale" in self.typed else self.given
        )  # A `scale` on the command line shrinks the file too.
        if shrink and settings.get("scale") == "smoke":
            _set_unless_given(kept, settings, smoke_settings(settings, kept))
        if shrink and settings.get("scale") == "one_gpu":
            _set_unless_given(kept, settings, one_gpu_settings(settings, kept))
        try:
            resolved = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
            config = Config.model_validate(self.move_secrets(resolved))
            chosen_loss = config.loss  # It knows which of its keys were set.
            config = with_absolute_paths(config, partial(self.file.folder_of, typed=self.typed))
            look_in(config.code_dir)
            if config.trains:
                config.check_method()
                config = config.model_copy(update={"loss": chosen_loss.with_defaults(config.method.chosen.loss)})
        except ValidationError as error:
            raise UserError(explain_invalid_config(error)) from error
        return with_estimated_hours(config, kept) if shrink else config


def _model_path(config: Config) -> str:
    if config.init_from and (earlier := RunFolder(Path(config.init_from))).exists():
        return str(earlier.record()["config"]["model"]["path"])
    return config.model.path


def _set_unless_given(given: Given, settings: DictConfig, values: Given) -> None:
    """Write each of `values` into `settings`, unless the user has set that key."""
    for key, value in values.items():
        if not is_given(key, given):
            OmegaConf.update(settings, key, literal(value), merge=False, force_add=True)
