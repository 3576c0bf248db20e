"""Sets up the W&B client and signs in. Importing this module does not import wandb, which is optional."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import util
from typing import Self

from samrpo.errors import UserError

DEFAULT_PROJECT = "samrpo"
DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    # The client retries a deleted run's id until this time is up, which has to be within `wandb.wait_seconds`.
    "WANDB_INIT_TIMEOUT": "30",
}
INHERITED_RUN_VARIABLES = ("WANDB_RESUME", "WANDB_SERVICE", "WANDB_SWEEP_ID")


class WandbError(OSError):
    """W&B refused, or could not be reached."""


@dataclass(frozen=True)
class Destination:
    project: str | None = None
    entity: str | None = None
    """None is the account's default."""

    def or_else(self, other: Self) -> Self:
        """Return this destination, with `other`'s project or entity where it has none."""
        return type(self)(self.project or other.project, self.entity or other.entity)

    @property
    def project_name(self) -> str:
        return self.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT


def check_installed(feature: str, *modules: str) -> None:
    """Raise unless wandb and `modules` are installed. The message says that `feature` needs them."""
    missing = [name for name in ("wandb", *modules) if not util.find_spec(name)]
    if missing:
        raise UserError(f"{feature} needs {missing[0]}, which is not installed. In a clone: pip install '.[wandb]'")


def prepare_environment() -> None:
    """Set wandb's environment variables. Call this first: wandb reads them on import, or as its service starts."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    for name in INHERITED_RUN_VARIABLES:
        os.environ.pop(name, None)


@contextmanager
def wandb_errors() -> Iterator[None]:
    """Turn any error into a `WandbError`. wandb and wandb_workspaces raise many kinds, including bare `Exception`."""
    try:
        yield
    except (UserError, WandbError):
        raise
    except Exception as error:
        message = " ".join(str(error).split()).rstrip(".")
        raise WandbError(f"{message or type(error).__name__}.") from error


def sign_in(destination: Destination) -> Destination:
    """Check the credentials with W&B, and return the destination with its defaults filled in."""
    import wandb

    api = wandb.Api()
    entity = destination.entity or api.settings["entity"] or api.default_entity
    return Destination(destination.project_name, entity)
