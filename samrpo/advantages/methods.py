"""Every built-in method by name, how a config changes their stages, and which options each one takes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from samrpo.advantages import baselines, ctwa, dara, drw, extensions, gd2po, guard, lagrangian, sa_mrpo
from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.stages import BOTH, Method, options_for
from samrpo.errors import UserError, suggest
from samrpo.user_code import import_named, is_dotted_path, source_digest

METHODS = {
    "grpo": baselines.GRPO,
    "dr_grpo": baselines.DR_GRPO,
    "gdpo": baselines.GDPO,
    "sa_mrpo": sa_mrpo.SA_MRPO,
    "gd2po_hard": gd2po.GD2PO_HARD,
    "gd2po_snr": gd2po.GD2PO_SNR,
    "dvao": baselines.DVAO,
    "saw": baselines.SAW,
    "dara": dara.DARA,
    "dara_sym": dara.DARA_SYM,
    "lagrangian": lagrangian.LAGRANGIAN,
    "ctwa": ctwa.CTWA,
    "drw": drw.DRW,
    "pcgrad": baselines.PCGRAD,
    "dapo": baselines.DAPO,
    "ppo": baselines.PPO,
    "sa_gd2po": extensions.SA_GD2PO,
    "sa_guarded": guard.SA_GUARDED,
    "sa_fallback": guard.SA_FALLBACK,
    "gdpo_matched": extensions.GDPO_MATCHED,
}


def _fields_of(method: str, *fields: str) -> dict[str, Any]:
    return {name: getattr(METHODS[method], name) for name in fields}


# Each choice of a stage, and the built-in method that it takes the stage from.
WEIGHTINGS = {"fixed": "gdpo", "saturation": "sa_mrpo", "variation": "saw", "influence": "drw"}
NORMALISATIONS = {"each_objective": "gdpo", "weighted_total": "grpo", "summed_deviations": "dvao"}
FILTERS = {"none": "gdpo", "hard": "gd2po_hard", "snr": "gd2po_snr"}
STAGES: dict[str, dict[Any, dict[str, Any]]] = {
    "weighting": {choice: _fields_of(method, "weigh", "bounds", "gradients") for choice, method in WEIGHTINGS.items()},
    "normalise": {choice: _fields_of(method, "normalise") for choice, method in NORMALISATIONS.items()},
    "filter": {choice: _fields_of(method, "filter") for choice, method in FILTERS.items()},
    "guard": {choice: {"guard": choice} for choice in (False, True, "fallback")},
    "pcgrad": {choice: {"pcgrad": choice} for choice in (False, True)},
    "batch_step": {choice: {"batch_step": choice} for choice in (False, True)},
}
"""Config key -> choice -> the fields of `Method` that the choice sets."""


def find_method(name: str | Method) -> Method:
    """Return a built-in method by its name, or a user's by its dotted path."""
    if isinstance(name, Method):
        return name
    if name in METHODS:
        return METHODS[name]
    if not is_dotted_path(str(name)):
        raise UserError(f"Unknown method {name!r}. {suggest(str(name), METHODS)}")
    _, method = _import_method(name)
    return method


def with_stages(method: Method, given: Mapping[str, Any]) -> Method:
    """Replace the stages that `given` names. One that is missing or None stays as it is."""
    for stage, choices in STAGES.items():
        choice = given.get(stage)
        if choice is None:
            continue
        if not isinstance(choice, str | bool) or choice not in choices:
            raise UserError(f"Unknown {stage} {choice!r}. {suggest(str(choice), map(str, choices))}")
        method = replace(method, **choices[choice])
    return method


def keywords_for(method: Method) -> set[str]:
    """Return the keywords that a call may give. Other methods' options are allowed, so one call serves a comparison."""
    keywords = set(STAGES)
    for each in (method, *METHODS.values()):
        keywords.update(options_of(each))
    return keywords


def choose(name: str | Method, keywords: Mapping[str, Any]) -> Method:
    """Return the method with its stages changed as `keywords` say. Raises if a keyword is unknown."""
    method = find_method(name)
    if not keywords:
        return method
    known = keywords_for(method)
    unknown = sorted(keywords.keys() - known)
    if unknown:
        raise UserError(f"Unknown option {unknown[0]!r}. {suggest(unknown[0], known)}")
    return with_stages(method, keywords)


def stages_of(method: Method) -> list[Callable[..., Any]]:
    """Return the stages that can change a method's advantages, and those of its twin, if it has one."""
    stages: list[Callable[..., Any]] = [method.weigh, method.normalise, method.filter]
    if set(method.bounds) == set(BOTH):
        stages.append(sa_mrpo.saturation)
    if method.needed_bounds:
        stages.append(extensions.fill_in_bounds)
    if method.guard:
        stages.append(guard.guard)
    if method.twin:
        stages += stages_of(METHODS[method.twin])
    return stages


def options_of(method: Method) -> dict[str, Any]:
    """Return a method's options, with their defaults."""
    return {name: default for stage in stages_of(method) for name, default in options_for(stage).items()}


class Stages(NamedTuple):
    """A method's stages, with their options bound."""

    fill_in_bounds: Callable[..., Batch]
    saturation: Callable[..., Floats]
    weigh: Callable[..., Floats]
    guard: Callable[..., Floats]
    normalise: Callable[..., Floats]
    filter: Callable[..., tuple[Flags, Floats]]


def bind_options(method: Method, options: Mapping[str, Any]) -> Stages:
    """Give each stage its options. Those that the method does not take stay at their defaults."""
    given = {name: options[name] for name in options_of(method) if name in options}

    def bound(stage: Callable[..., Any]) -> Callable[..., Any]:
        return partial(stage, **options_for(stage, given))

    return Stages(
        fill_in_bounds=bound(extensions.fill_in_bounds),
        saturation=bound(sa_mrpo.saturation),
        weigh=bound(method.weigh),
        guard=bound(guard.guard),
        normalise=bound(method.normalise),
        filter=bound(method.filter),
    )


def fingerprint(path: str) -> str:
    """Hash the source of a user's method, so that an edit to it makes new run ids."""
    module, method = _import_method(path)
    return source_digest(module, *method.users_stages)


def _import_method(path: str) -> tuple[ModuleType, Method]:
    return import_named(path, "method", lambda value: isinstance(value, Method))
