"""A reward model as an objective: any Hugging Face sequence classifier, loaded here or served by vLLM."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from samrpo.pretrained import DEVICE_PATTERN, ModelSource
from samrpo.records import Response
from samrpo.rewards.classifier.endpoint import Endpoint
from samrpo.rewards.needed_model import NeededModel
from samrpo.rewards.url import Url
from samrpo.servers import server_name

PLACEMENT_OPTIONS = ("device", "batch_size", "api_key_env")
"""The options that only say how the model is run or reached. They do not affect a run's id."""


def reward_model(
    responses: Sequence[Response],
    *,
    model: str,
    revision: str | None = None,
    label: str | int | None = None,
    scale: float = 1.0,
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] = "auto",
    batch_size: PositiveInt = 8,
    show_thinking: bool = False,
    url: Url | None = None,
    moved_from: Literal["local"] | Url | None = None,
    api_key_env: str | None = None,
) -> list[float]:
    """Score each response by the model's output, times `scale`. With several outputs, use the log-odds of `label`."""
    if not responses:
        return []
    from samrpo.rewards.classifier.scoring import score  # Imported late, since it loads torch.

    source = ModelSource(model, revision, needs_weights=not url)
    place = Endpoint(url, api_key_env) if url else device
    scores = score(responses, source, label, show_thinking, place, batch_size)
    return [scale * value for value in scores]


def _check_model(source: ModelSource, options: Mapping[str, Any]) -> None:
    from samrpo.rewards.classifier.scoring import check  # Imported late, since it loads torch.

    check(source, options.get("label"))


MODEL = NeededModel(
    path_option="model", revision_option="revision", device_option="device", url_option="url", check=_check_model
)


def identity_options(
    *, model: str, revision: str | None = None, url: str | None = None, moved_from: str | None = None, **options: Any
) -> dict[str, Any]:
    """Return the options that are hashed into the run's id, with the model's fingerprint in place of its path.

    A server's name counts too, as nothing shows which weights it has. After a move, `moved_from` keeps the first name.
    """
    first_place = moved_from or url or "local"
    server = {} if first_place == "local" else {"url": server_name(first_place)}
    return {"model": ModelSource(model, revision).fingerprint(), **server, **options}
