"""Move the secrets out of a config as it is composed, and leave references to environment variables."""

import os
import re
import sys
from collections import Counter
from typing import Any

from omegaconf import Node, OmegaConf
from omegaconf.resolvers import oc

from samrpo.errors import UserError
from samrpo.rewards.builtin import model_needed_by
from samrpo.secrets import (
    REFERENCE,
    is_secret_variable,
    map_queries,
    map_texts,
    reference_to,
    replace_secrets,
    slow_digest,
)

OPTION = r"task\.(objectives|metrics)\..+?\.options\..+"
"""The key of a reward's option, as in `task.objectives.judge.options.url`."""
MAY_HOLD_SECRETS = rf"{OPTION}|verl\..+|cluster\.(launcher\.)?setup"
NESTED = r"\$\{(?!oc\.env:)[^}]*\$\{oc\.env:"
"""As in `${oc.decode:${oc.env:LIMIT}}`, where the outer interpolation needs the value."""

_kept_by_options: set[str] = set()
"""The variables that hold no secret, and that stayed references only because a reward's option names them."""


class SecretMover:
    """Takes the secrets out of one launch's configs. The runs inherit them through the environment."""

    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        """The variable that each secret was moved to."""
        self._found_in = Counter[str]()
        """The number of secrets so far under each key of one config."""

    def __call__(self, settings: Any) -> Any:
        self._found_in.clear()
        return map_texts(settings, self._without_secrets)

    def _without_secrets(self, key: str, text: str) -> str:
        if not re.fullmatch(MAY_HOLD_SECRETS, key):
            return REFERENCE.sub(lambda found: _stored_value(key, found[1]), text)
        text = replace_secrets(key, text, lambda secret: self._move_secret(key, secret))
        return map_queries(text, _move_query) if re.fullmatch(OPTION, key) else text

    def _move_secret(self, key: str, secret: str) -> str:
        """Put a secret in an environment variable, once, and return a reference to that."""
        self._found_in[key] += 1
        if secret not in self._variables:
            name = self._new_variable(key)
            self._variables[secret] = name
            os.environ[name] = secret
            print(
                f"warning: {key} is taken for a secret, so it is neither stored nor part of a run's id. "
                f"Later commands on the run read it from {name}.",
                file=sys.stderr,
            )
        return reference_to(self._variables[secret])

    def _new_variable(self, key: str) -> str:
        """Name a variable after its key: SAMRPO_SECRET_JUDGE_TOKEN for `task.objectives.judge.options.token`."""
        short_key = re.sub(r"^task\.\w+\.|\boptions\.", "", key)
        name = f"SAMRPO_SECRET_{_as_variable(short_key)}"
        if name not in self._variables.values():
            return name
        # The name is taken. If this is the config's first secret under the key, an earlier config had another there.
        is_swept = self._found_in[key] == 1
        if is_swept and key.startswith("task."):
            raise UserError(f"{key} is taken for a secret, so it cannot tell runs apart. If it is none, rename it.")
        return f"{name}_{len(self._variables)}"


def resolve_variable(name: str, *default: Any, _node_: Node, _root_: Any) -> Any:
    """OmegaConf's `oc.env`, except that a variable stays a reference in a reward's option, or if it holds a secret."""
    if is_secret_variable(name):
        return reference_to(name)
    key = _node_._get_full_key(None)
    is_option = re.fullmatch(OPTION, key) and not _names_a_model(key, _root_)
    if is_option and os.environ.get(name) and not re.search(NESTED, str(_node_)):
        _kept_by_options.add(name)
        return reference_to(name)
    return oc.env(name, *default)


def _names_a_model(key: str, settings: Any) -> bool:
    """Return whether the key says which model scores. A run records that, as it does for the policy."""
    entry, _, option = key.partition(".options.")
    model = model_needed_by(OmegaConf.select(settings, f"{entry}.reward"))
    return model is not None and option in (model.path_option, model.revision_option)


def _stored_value(key: str, variable: str) -> str:
    """Return what an ordinary key stores for a reference, which it may have got by interpolating an option."""
    if is_secret_variable(variable):
        raise UserError(
            f"{key} would store the secret in {variable}. Only a reward's options, verl's keys and "
            "cluster.setup can take one. If it is no secret, rename the variable."
        )
    if variable in _kept_by_options and variable in os.environ:
        return os.environ[variable]
    return reference_to(variable)


def _move_query(_: str, value: str) -> str:
    """Move a value of a URL's query to a variable. Each value has its own, as a sweep may hold several."""
    name = f"SAMRPO_QUERY_{slow_digest(value)[:8].upper()}"
    os.environ[name] = value
    return reference_to(name)


def _as_variable(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII).upper()
