"""From a method's name, or the dotted path of a user's, and any changes of stage, to a `Method`."""

from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from samrpo.advantages.methods import METHODS, Method
from samrpo.errors import UserError, suggest
from samrpo.user_code import import_named, is_dotted_path, source_digest


def _as_in(method: str, *fields: str) -> dict[str, Any]:
    return {name: getattr(METHODS[method], name) for name in fields}


WEIGHTINGS = {"fixed": "gdpo", "saturation": "sa_mrpo", "variation": "saw", "influence": "drw"}
NORMALISATIONS = {"each_objective": "gdpo", "weighted_total": "grpo", "summed_deviations": "dvao"}
FILTERS = {"none": "gdpo", "hard": "gd2po_hard", "snr": "gd2po_snr"}
STAGES: dict[str, dict[Any, dict[str, Any]]] = {
    "weighting": {choice: _as_in(method, "weigh", "bounds", "gradients") for choice, method in WEIGHTINGS.items()},
    "normalise": {choice: _as_in(method, "normalise") for choice, method in NORMALISATIONS.items()},
    "filter": {choice: _as_in(method, "filter") for choice, method in FILTERS.items()},
    **{switch: {on: {switch: on} for on in (False, True)} for switch in ("guard", "pcgrad", "batch_step")},
}
"""For each stage that can be changed and each of its choices, the fields that it sets."""


def find_method(name: str | Method) -> Method:
    if isinstance(name, Method):
        return name
    if name in METHODS:
        return METHODS[name]
    if not is_dotted_path(str(name)):
        raise UserError(f"Unknown method {name!r}. {suggest(str(name), METHODS)}")
    return _import_method(name)[1]


def with_stages(method: Method, given: Mapping[str, Any]) -> Method:
    """A stage that is not given, or is None, stays the method's own."""
    for stage, choices in STAGES.items():
        if (choice := given.get(stage)) is None:
            continue
        if not isinstance(choice, str | bool) or choice not in choices:
            raise UserError(f"Unknown {stage} {choice!r}. {suggest(str(choice), map(str, choices))}")
        method = replace(method, **choices[choice])
    return method


def keywords_for(method: Method) -> set[str]:
    """Other methods' options are allowed too, and ignored, so that one call can serve a comparison."""
    return {*STAGES, *(name for known in (method, *METHODS.values()) for name in known.options)}


def choose(name: str | Method, keywords: Mapping[str, Any]) -> Method:
    method = find_method(name)
    for keyword in keywords.keys() - keywords_for(method) if keywords else ():
        raise UserError(f"Unknown option {keyword!r}. {suggest(keyword, keywords_for(method))}")
    return with_stages(method, keywords)


def fingerprint(path: str) -> str:
    """Changes when the source of a user's method does."""
    module, method = _import_method(path)
    return source_digest(module, *method.users_stages)


def _import_method(path: str) -> tuple[ModuleType, Method]:
    return import_named(path, "method", lambda value: isinstance(value, Method))
