"""Compose checked configs from command-line overrides, with Hydra.

A key takes its value from the last of these: the files of conf/, the experiment's sweep, the site file,
`scale`, the command line.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from yaml import YAMLError

from samrpo.advantages.methods import options_of
from samrpo.backends.capabilities import why_refused
from samrpo.backends.models import EMBEDDED
from samrpo.config import Config, LossConfig
from samrpo.errors import UserError, suggest
from samrpo.experiments.launch.progress import reporting
from samrpo.experiments.settings.composer import SCHEMA, Choices, Composer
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
    warn_if_text_is_split,
    with_all_methods,
)
from samrpo.experiments.settings.paths import with_absolute_paths
from samrpo.experiments.settings.scales import one_gpu_settings, smoke_settings, with_estimated_hours
from samrpo.experiments.settings.site_file import Site, load_site
from samrpo.runs.folder import RunFolder
from samrpo.tasks.sources import SOURCES

PAPER_CAP = 4096
EURUS = [name for name, source in SOURCES.items() if source.file.startswith("eurus/")]


def compose_sweep(
    overrides: Sequence[str],
    multirun: bool = False,
    config_dir: Path | None = None,
    base: dict[str, Any] | None = None,
) -> list[Config]:
    """Return a config for each combination of the overrides' values and, in a multirun, of the experiment's sweep.

    A `config_dir` is laid out like conf/. A `base`, such as a run's stored config, takes the place of conf/.
    """
    search = [f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute()}')}]"] if config_dir else []
    site, configs, given_keys = load_site(), list[Config](), set[str]()
    overrides, implied = with_all_methods(overrides)
    for override in overrides if multirun else ():
        warn_if_text_is_split(override)
    with reporting("Composing configs", configs), _hydra(overrides):
        composer = _stored_composer(base) if base else Composer("config", search)
        for line in combinations(overrides, multirun):
            given = values_set_by(line)
            given_keys.update(given)
            if base:
                configs.append(_compose_from_stored(composer, line, given, site))
            else:
                configs += _compose_from_files(composer, line, given, site, multirun)
    _check_options_are_read(configs, given_keys)
    configs = [config for config in configs if not (config.method.name in implied and why_refused(config))]
    return list({config.model_dump_json(): config for config in configs}.values())


def stored_settings(run: RunFolder) -> dict[str, Any]:
    """Return a run's config as a `base`. Its results_dir is where the run is now, as it may have been moved."""
    settings: dict[str, Any] = run.record()["config"]
    parent = run.path.absolute().parent
    return settings | {"results_dir": str(parent.parent if parent.name == "runs" else parent)}


def _check_options_are_read(configs: Sequence[Config], given: set[str]) -> None:
    """Raise for a `method.options` key that no method in the sweep reads, and warn of other unread method keys.

    Each method ignores the others' options, so a typo shows only over the whole sweep.
    """
    trained = [config for config in configs if config.trains]
    read = {name for config in trained for name in options_of(config.method.chosen)}
    for name in {name for config in trained for name in config.method.options} - read:
        raise UserError(
            f"No method here reads method.options.{name}. {suggest(name, read) if read else 'Leave it out.'}"
        )
    unread = {key.split(".")[1] for key in given if key.startswith("method.")}
    for name in sorted(unread.difference(*(config.method.keys_read for config in trained))) if trained else ():
        print(f"warning: method.{name} has no effect, as no method here reads it.", file=sys.stderr)


@contextmanager
def _hydra(overrides: Sequence[str]) -> Iterator[None]:
    """Initialise Hydra with the schema's defaults and our resolvers, and turn its errors into UserError."""
    defaults = _defaults(Config)
    defaults["train"]["steps"] = None  # To detect whether a config file sets it.
    defaults["loss"] = {}  # The loss's defaults depend on the method.
    ConfigStore.instance().store(SCHEMA, defaults)
    OmegaConf.register_new_resolver("scaled", _scaled, replace=True)
    OmegaConf.register_new_resolver("gpu_from_end", _gpu_from_end, replace=True)
    OmegaConf.register_new_resolver("unless_eurus", _unless_eurus, replace=True)
    try:
        with initialize_config_module("samrpo.conf", version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(explain_hydra_error(error, overrides)) from error


def _scaled(tokens: int, cap: Any) -> int:
    """Shrink one of the paper's lengths in proportion to a lower response cap, or it might never be reached."""
    return max(1, tokens * min(cap, PAPER_CAP) // PAPER_CAP) if isinstance(cap, int) else tokens


def _gpu_from_end(place: int, gpus: Any, reserved: Any) -> str:
    """Return the GPU that is `place` from the node's last (1 is the last), or else the first reserved one."""
    valid = isinstance(gpus, int) and isinstance(reserved, int) and 0 < reserved <= gpus
    return f"cuda:{gpus - min(place, reserved)}" if valid else "auto"


def _unless_eurus(instruction: str, train: Any, benchmarks: Any) -> str | None:
    """Return the instruction, or None if all of the data is Eurus-2-RL's, whose chats take no instruction."""
    used = [train, *(benchmarks if OmegaConf.is_list(benchmarks) else filter(None, [benchmarks]))]
    return None if all(name in EURUS for name in used) else instruction


def _defaults(schema: type[BaseModel]) -> dict[str, Any]:
    defaults = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            defaults[name] = _defaults(field.annotation)
        elif not field.is_required():
            defaults[name] = field.get_default(call_default_factory=True)
    return defaults


def _compose_from_files(
    composer: Composer, line: list[str], given: Given, site: Site, multirun: bool
) -> Iterator[Config]:
    """Yield the configs for one combination of overrides: one for each point of the experiment's own sweep."""
    first = site.choices(given)
    try:
        composed, choices = _from_files(composer, [*first, *line])
    except MissingConfigException as error:
        if "experiment" not in given and error.missing_cfg_file == f"experiment/{site.values.get('experiment')}":
            raise UserError(f"Site file {site.path}: {explain_hydra_error(error)}") from error
        raise
    for swept in combinations(_experiment_sweep(composed, given) if multirun else [], multirun):
        overrides = [*first, *swept, *line]
        if swept:
            composed, choices = _from_files(composer, overrides)
        config = _finish(composed, given, site.settings(given), shrink=True)
        if choices.get("model") == "tiny" and (path := _model_path(config)) != EMBEDDED:
            # The embedded model's settings, its learning rate above all, must not reach another model.
            composed, _ = _from_files(composer, [*overrides, "model=custom", f"++model.path={quoted(path)}"])
            config = _finish(composed, given, site.settings(given), shrink=True)
        yield config


def _from_files(composer: Composer, overrides: list[str]) -> tuple[DictConfig, Choices]:
    composed, choices = composer.compose(overrides)
    if choices.get("hydra/launcher", "basic") != "basic":
        raise UserError("A config file chooses hydra/launcher, which would have no effect. Choose /cluster: slurm.")
    return composed, choices


def _experiment_sweep(composed: DictConfig, given: Given) -> list[str]:
    """Return the experiment's `hydra.sweeper.params` as overrides, less those set by `given` or `scale`."""
    fixed = {*given, *(LENGTH_KEYS if given.keys() & LENGTH_KEYS else ())}
    if composed.scale != "full":
        fixed.add("seed")
    params = composed.hydra.sweeper.params or {}
    sweep = [f"{key}={values}" for key, values in params.items()]
    return [override for override in sweep if not values_set_by([override]).keys() & fixed]


def _model_path(config: Config) -> str:
    if config.init_from and (earlier := RunFolder(Path(config.init_from))).exists():
        return str(earlier.record()["config"]["model"]["path"])
    return config.model.path


def _stored_composer(base: dict[str, Any]) -> Composer:
    stored = literal(base)
    if stored["train"].get("epochs"):
        stored["train"]["steps"] = None
    ConfigStore.instance().store("stored", {"defaults": [SCHEMA, "_self_"], **stored})
    return Composer("stored")


def _compose_from_stored(composer: Composer, line: list[str], given: Given, site: Site) -> Config:
    """Apply one combination of overrides to a stored config."""
    overrides = []
    for override in line:
        if (group := group_chosen_by(override)) in ("backend", "cluster"):
            override = f"++{GROUPS[group]}={override.partition('=')[2]}"
        elif group:
            raise UserError(f"{override} cannot replace a run's own settings. Override single keys instead.")
        overrides.append(override)
    from_site = {key: value for key, value in site.settings(given).items() if key != "results_dir"}
    return _finish(composer.compose(overrides)[0], given, from_site, shrink="scale" in given)


def _finish(settings: DictConfig, given: Given, from_site: Given, shrink: bool) -> Config:
    """Apply the site file and, if `shrink`, the `scale`. Then validate the settings as a Config."""
    del settings["hydra"]
    _set_unless_given(given, settings, from_site)
    choose_steps_or_epochs(settings, given)
    if shrink and settings.get("scale") == "smoke":
        _set_unless_given(given, settings, smoke_settings(settings, given))
    if shrink and settings.get("scale") == "one_gpu":
        _set_unless_given(given, settings, one_gpu_settings(settings, given))
    try:
        config = Config.model_validate(OmegaConf.to_container(settings, resolve=True, throw_on_missing=True))
        if config.trains:
            config.check_method()
            loss = LossConfig(**{**config.method.chosen.loss, **config.loss.model_dump(exclude_unset=True)})
            config = config.model_copy(update={"loss": loss})
    except ValidationError as error:
        raise UserError(explain_invalid_config(error)) from error
    return with_absolute_paths(with_estimated_hours(config, given) if shrink else config)


def _set_unless_given(given: Given, settings: DictConfig, values: Given) -> None:
    """Write each of `values` into `settings`, unless the command line sets that key."""
    for key, value in values.items():
        if not is_given(key, given):
            OmegaConf.update(settings, key, literal(value), merge=False, force_add=True)
