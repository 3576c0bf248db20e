"""Compose checked configs from command-line overrides, with Hydra.

A key takes its value from the last of these: the files of conf/, the experiment's sweep, the site file,
the user's experiment file, `scale`, the command line.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc
from pydantic import BaseModel
from yaml import YAMLError

from samrpo.advantages.methods import options_of
from samrpo.backends.capabilities import why_method_refused, why_refused
from samrpo.config import Config
from samrpo.errors import UserError, suggest
from samrpo.experiments.launch.progress import reporting
from samrpo.experiments.settings.choices import check_task_applies, check_task_is_not_only_named, giving_way
from samrpo.experiments.settings.composer import SCHEMA, Composer
from samrpo.experiments.settings.composition import Composition
from samrpo.experiments.settings.experiment_file import NO_FILE, ExperimentFile, choices_of
from samrpo.experiments.settings.explain import explain_hydra_error
from samrpo.experiments.settings.limits import MAX_DEPTH, check_sweep_size
from samrpo.experiments.settings.overrides import (
    Given,
    check_typed_text,
    combinations,
    count_runs,
    group_chosen_by,
    literal,
    values_set_by,
    warn_if_text_is_split,
    with_all_methods,
)
from samrpo.experiments.settings.secrets import SecretMover, resolve_variable
from samrpo.experiments.settings.site_file import Site, load_site
from samrpo.experiments.settings.yaml_file import Loader
from samrpo.tasks.sources import SOURCES

PAPER_CAP = 4096
"""The paper's limit on a response's tokens."""
EURUS = [name for name, source in SOURCES.items() if source.file.startswith("eurus/")]


def compose_sweep(
    overrides: Sequence[str],
    multirun: bool = False,
    config_dir: Path | None = None,
    base: dict[str, Any] | None = None,
    files: Sequence[ExperimentFile] = (NO_FILE,),
) -> list[Config]:
    """Return a config for each combination of the overrides' values and, in a multirun, of the experiment's sweep.

    A `config_dir` is laid out like conf/. A `base`, such as a run's stored config, takes the place of conf/.
    """
    if config_dir and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder. An experiment file goes to `samrpo run FILE`.")
    site = load_site()
    typed = values_set_by(overrides)
    _check_command_line(overrides, multirun, config_dir)
    sweeps = [_sweep_of(file.under(typed), multirun) for file in files]
    total = _count_combinations(sweeps, overrides)

    configs: list[Config] = []
    added_by_all: set[str] = set()
    mover = SecretMover()
    with reporting("Composing configs", configs), _hydra(overrides):
        composer = _stored_composer(base) if base else Composer(config_dir=config_dir)
        models = choices_of("model", config_dir)

        def settings_of(file: ExperimentFile) -> dict[str, Any]:
            return Composition(composer, [], file, {}, site, mover).unchecked_settings()

        for as_written, sweep in zip(files, sweeps, strict=True):
            swept, added = with_all_methods([*sweep, *overrides])
            added_by_all |= added
            file = giving_way(as_written, set(values_set_by(swept)), settings_of, models).under(typed)

            for combination in combinations(swept, multirun):
                from_command_line = combination[len(sweep) :]
                typed_now = values_set_by(from_command_line)
                if "task" in map(group_chosen_by, from_command_line):
                    check_task_applies(file, typed_now["task.name"])
                file_now = file.under(values_set_by(combination))
                composition = Composition(composer, combination, file_now, typed_now, site, mover)
                if base:
                    configs.append(composition.from_stored())
                else:
                    configs.extend(composition.from_files(multirun, total))

    _check_options_are_read(configs)
    _warn_of_doubtful_options(configs, typed)
    configs = _without_refused(configs, added_by_all)
    distinct = {config.model_dump_json(): config for config in configs}
    return list(distinct.values())


def settings_given_by(overrides: Sequence[str]) -> dict[str, Any]:
    """Return every setting that one run's overrides lead to, without a site file. They need not be enough for a run."""
    for override in overrides:
        check_typed_text(override)
    with _hydra(overrides):
        (combination,) = combinations(overrides, multirun=False)
        typed = values_set_by(combination)
        return Composition(Composer(), combination, NO_FILE, typed, Site(), SecretMover()).unchecked_settings()


def _check_command_line(overrides: Sequence[str], multirun: bool, config_dir: Path | None) -> None:
    check_task_is_not_only_named(overrides, choices_of("task", config_dir))
    for override in overrides:
        check_typed_text(override)
        if multirun:
            warn_if_text_is_split(override)


def _count_combinations(sweeps: Sequence[Sequence[str]], overrides: Sequence[str]) -> int:
    """Return how many combinations the files' sweeps make with the overrides. Raise if that passes the limit."""
    total = 0
    for sweep in sweeps:
        swept, _ = with_all_methods([*sweep, *overrides])
        total += count_runs(swept)
        check_sweep_size(total)
    return total


def _sweep_of(file: ExperimentFile, multirun: bool) -> list[str]:
    """Return a file's sweep as overrides, if this is a multirun."""
    if file.sweep and not multirun:
        print(f"warning: this is one run. Add -m to sweep over {', '.join(file.sweep)}.", file=sys.stderr)
        return []
    return [f"{key}={values}" for key, values in file.sweep.items()]


def _check_options_are_read(configs: Sequence[Config]) -> None:
    """Raise for a `method.options` key that no method in the sweep reads.

    Each method ignores the others' options, so a typo shows only over the whole sweep.
    """
    trained = [config for config in configs if config.trains]
    read = {name for config in trained for name in options_of(config.method.chosen)}
    given = {name for config in trained for name in config.method.options}
    unknown = sorted(given - read)
    if unknown:
        hint = suggest(unknown[0], read) if read else "Leave it out."
        raise UserError(f"No method here reads method.options.{unknown[0]}. {hint}")


def _warn_of_doubtful_options(configs: Sequence[Config], typed: Given) -> None:
    # A run that its backend refuses gets no warning, which would hide the refusal's one line.
    trained = [config for config in configs if config.trains and not why_refused(config)]
    if not trained:
        return

    for name, key in (("lagrangian", "targets"), ("ctwa", "covariances")):
        if any(config.method.name == name and not config.method_options[key] for config in trained):
            print(f"warning: without method.{key}, the weights of method={name} never change.", file=sys.stderr)
    if any(config.method.chosen.guard is True and not config.method.floors for config in trained):
        print(
            "warning: under sa_guarded or method.guard=true, the default floors of two objectives that trade off "
            "can fight. sa_fallback and method.guard=fallback avoid that.",
            file=sys.stderr,
        )

    given = {key.split(".")[1] for key in typed if key.startswith("method.")}
    read = {name for config in trained for name in config.method.keys_read}
    for name in sorted(given - read):
        print(f"warning: method.{name} has no effect, as no method here reads it.", file=sys.stderr)


def _without_refused(configs: Sequence[Config], added_by_all: set[str]) -> list[Config]:
    """Leave out the runs that `method=all` added and that their backend refuses, and say why."""
    kept = []
    reasons = {}
    for config in configs:
        reason = why_method_refused(config) if config.method.name in added_by_all else None
        if reason:
            reasons[config.method.name] = reason
        else:
            kept.append(config)
    for name, reason in reasons.items():
        print(f"method=all leaves out {name}: {reason}", file=sys.stderr)
    return kept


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
    OmegaConf.register_new_resolver("oc.env", resolve_variable, replace=True)
    outer = GlobalHydra.instance().hydra  # That of a script which calls `samrpo.train`, and uses Hydra itself.
    GlobalHydra.instance().clear()
    try:
        # Hydra has no setting for its YAML loader, and the files of a config folder must read as any other.
        with (
            initialize_config_module("samrpo.conf", version_base="1.3"),
            patch("omegaconf._utils.get_yaml_loader", lambda: Loader),
        ):
            yield
    except RecursionError as error:
        raise UserError(
            f"The settings, or their references, pass the limit of {MAX_DEPTH} levels of nesting."
        ) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(explain_hydra_error(error, overrides)) from error
    finally:
        GlobalHydra.instance().hydra = outer
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def _scaled(tokens: int, cap: Any) -> int:
    """Shrink one of the paper's lengths in proportion to a lower response cap, or it might never be reached."""
    if not isinstance(cap, int):
        return tokens
    return max(1, tokens * min(cap, PAPER_CAP) // PAPER_CAP)


def _gpu_from_end(place: int, gpus: Any, reserved: Any) -> str:
    """Return the reserved GPU at `place`, counting back from the node's last, which is 1.

    If fewer are reserved, return the first of them. If none are, or the numbers are invalid, return "auto".
    """
    valid = isinstance(gpus, int) and isinstance(reserved, int) and 0 < reserved <= gpus
    return f"cuda:{gpus - min(place, reserved)}" if valid else "auto"


def _unless_eurus(instruction: str, train: Any, benchmarks: Any) -> str | None:
    """Return the instruction, or None if all of the data is Eurus-2-RL's, whose chats take no instruction."""
    used = [train]
    if OmegaConf.is_list(benchmarks):
        used.extend(benchmarks)
    elif benchmarks:
        used.append(benchmarks)
    return None if all(name in EURUS for name in used) else instruction


def _defaults(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the schema's defaults, nested. Keys that have none are left out."""
    defaults = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            defaults[name] = _defaults(field.annotation)
        elif not field.is_required():
            defaults[name] = field.get_default(call_default_factory=True)
    return defaults


def _stored_composer(base: dict[str, Any]) -> Composer:
    """Return a composer that starts from a run's stored config."""
    stored = literal(base)
    if stored["train"].get("epochs"):
        stored["train"]["steps"] = None
    ConfigStore.instance().store("stored", {"defaults": [SCHEMA, "_self_"], **stored})
    return Composer("stored")
