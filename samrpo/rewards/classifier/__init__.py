"""A reward model as an objective: any Hugging Face sequence classifier, loaded here or served by vLLM."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from samrpo.pretrained import DEVICE_PATTERN, ModelSource
from samrpo.records import Response

PLACEMENT_OPTIONS = ("device", "batch_size", "url")
"""The options that only say where and how fast the model runs. They do not affect a run's id."""


def reward_model(
    responses: Sequence[Response],
    *,
    model: str,
    revision: str | None = None,
    label: str | int | None = None,
    scale: float = 1.0,
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] = "auto",
    batch_size: PositiveInt = 8,
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None,
) -> list[float]:
    """Score each response by the model's output, times `scale`. With several outputs, use the log-odds of `label`."""
    if not responses:
        return []
    from samrpo.rewards.classifier.scoring import score  # Imported late, since it loads torch.

    source = reward_model_source(model=model, revision=revision, url=url)
    return [scale * value for value in score(responses, source, label, device, batch_size, url)]


def reward_model_source(*, model: str, revision: str | None = None, url: str | None = None, **_: Any) -> ModelSource:
    """Return the model that an objective's options name."""
    return ModelSource(model, revision, needs_weights=not url)


def identity_options(*, model: str, revision: str | None = None, **options: Any) -> dict[str, Any]:
    """Return the options that are hashed into the run's id, with the model's fingerprint in place of its path."""
    return {"model": ModelSource(model, revision).fingerprint(), **options}
