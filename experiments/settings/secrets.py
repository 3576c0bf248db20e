"""Move the secrets out of a config as it is composed, and leave references to environment variables."""

import os
import re
import sys
from typing import Any

from omegaconf.resolvers import oc

from samrpo.errors import UserError
from samrpo.secrets import REFERENCE, is_secret_variable, map_texts, reference_to, replace_secrets

MAY_HOLD_SECRETS = r"task\.(objectives|metrics)\..+\.options\..+|verl\..+|cluster\.(launcher\.)?setup"


class SecretMover:
    """Takes the secrets out of one launch's configs. The runs inherit them through the environment."""

    def __init__(self) -> None:
        self._moved: dict[str, str] = {}

    def __call__(self, settings: Any) -> Any:
        return map_texts(settings, self._without_secrets)

    def _without_secrets(self, key: str, text: str) -> str:
        if re.fullmatch(MAY_HOLD_SECRETS, key):
            return replace_secrets(key, text, lambda secret: self._move(key, secret))
        for variable in filter(is_secret_variable, REFERENCE.findall(text)):
            raise UserError(
                f"{key} would store the secret in {variable}. Only a reward's options, verl's keys and "
                "cluster.setup can take one. If it is no secret, rename the variable."
            )
        return text

    def _move(self, key: str, secret: str) -> str:
        if secret not in self._moved:
            name = (
                "SAMRPO_SECRET_" + re.sub(r"\W", "_", re.sub(r"^task\.\w+\.|\boptions\.", "", key), flags=re.A).upper()
            )
            if name in self._moved.values() and key.startswith("task."):
                raise UserError(f"{key} is taken for a secret, so it cannot tell runs apart. If it is none, rename it.")
            name += f"_{len(self._moved)}" * (name in self._moved.values())
            self._moved[secret], os.environ[name] = name, secret
            print(
                f"warning: {key} is taken for a secret, so it is neither stored nor part of a run's id. "
                f"Later commands on the run read it from {name}.",
                file=sys.stderr,
            )
        return reference_to(self._moved[secret])


def resolve_variable(name: str, *default: Any) -> Any:
    """OmegaConf's `oc.env`, except that a variable which holds a secret stays a reference."""
    return reference_to(name) if is_secret_variable(name) else oc.env(name, *default)
