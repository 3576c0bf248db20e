"""Write settings as an experiment file that makes the same runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from samrpo.experiments.settings.overrides import literal
from samrpo.experiments.settings.yaml_file import Dumper
from samrpo.secrets import map_texts


def as_experiment_file(configs: Sequence[Mapping[str, Any]]) -> str:
    """Return a document for each config."""
    documents = [map_texts(config, lambda _, text: _as_written(text)) for config in configs]
    for settings in documents:
        if settings["train"].get("epochs") is not None:
            settings["train"]["steps"] = None  # Not known until the data is read.
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def _as_written(text: str) -> str:
    """Escape each `${`, except in a reference to a secret."""
    return str(literal(text)).replace("\\${oc.env:", "${oc.env:")
