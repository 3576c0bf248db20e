"""A reward model as an objective: any Hugging Face sequence classifier, loaded here or served by vLLM."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from samrpo.pretrained import DEVICE_PATTERN, ModelSource
from samrpo.records import Response

PLACEMENT = ("device", "batch_size", "url")
"""The options that only say where and how fast the model runs, and so are no part of a run's identity."""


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
    """The model's one output, or else the log-odds of `label`, times `scale`."""
    if not responses:
        return []
    from samrpo.rewards.classifier.scoring import score

    source = source_of(model=model, revision=revision, url=url)
    return [scale * value for value in score(responses, source, label, device, batch_size, url)]


def source_of(*, model: str, revision: str | None = None, url: str | None = None, **_: Any) -> ModelSource:
    """The model that an objective's options name."""
    return ModelSource(model, revision, needs_weights=not url)


def identify(*, model: str, revision: str | None = None, **options: Any) -> dict[str, Any]:
    counted = {name: value for name, value in options.items() if name not in PLACEMENT}
    return {"model": ModelSource(model, revision).fingerprint(), **counted}
