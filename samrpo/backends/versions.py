"""Which runs a correction to prompts, sampling or training reaches."""

from samrpo.config import Config


def model_version(config: Config) -> int:
    """Return the version of how the run's model is handled. Above 1, it is part of the run's identity."""
    return 1
