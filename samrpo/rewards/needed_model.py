"""How a built-in reward declares the Hugging Face model that it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from samrpo.pretrained import ModelSource


@dataclass(frozen=True)
class NeededModel:
    """Says which of a reward's options choose its model and place it.

    A launch then treats that model as it does the policy: it downloads it, pins its commit and leaves it room.
    """

    path_option: str
    revision_option: str
    device_option: str
    url_option: str
    """If this option is set, a server runs the model."""
    check: Callable[[ModelSource, Mapping[str, Any]], None]
    """Raises if the model could give no score under these options. It loads no weights."""

    def source(self, options: Mapping[str, Any]) -> ModelSource:
        """Return the model that the options name. They may be unchecked, and its path is empty if they name none."""
        path = options.get(self.path_option) or ""
        revision = options.get(self.revision_option)
        is_served = bool(options.get(self.url_option))
        return ModelSource(str(path), str(revision) if revision else None, needs_weights=not is_served)

    def device(self, options: Mapping[str, Any]) -> str | None:
        """Return the device that the model is loaded on, or None if a server runs it."""
        if options.get(self.url_option):
            return None
        return str(options.get(self.device_option, "auto"))
