"""`Run`: one run's settings, training curves and per-problem scores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from samrpo.advantages import METHODS
from samrpo.runs.digest import digest
from samrpo.runs.folder import RunFolder, Status
from samrpo.runs.labels import method_changes
from samrpo.versions import METHOD, versions_in, with_versions

KEYS = ["step", "benchmark", "problem"]
HASHES = "hashes"
"""The key of an exported record that keeps its folder's hashes, if the export removed a path from its identity."""
SMALL_MODELS = {"embedded", "HuggingFaceTB/SmolLM2-135M-Instruct"}
GENERATED_TASKS = {"sums", "long_sums", "word_problems"}
SMALL_SCALE = "Small-scale check, not the paper's result."


def is_small(model: str, task: str, scale: str | None) -> bool:
    """Return whether a run is only a small-scale check, which every output must mark as not the paper's result."""
    return model in SMALL_MODELS or task in GENERATED_TASKS or scale in ("smoke", "one_gpu")


@dataclass(frozen=True, eq=False)
class Run:
    record: Mapping[str, Any]
    """run.json."""
    status: Status
    metrics: pd.DataFrame
    """Indexed by step."""
    scores: pd.DataFrame
    """One row for each `step`, `benchmark` and `problem`: the means of `tokens`, `reward/NAME` and `metric/NAME`.

    `unscored` counts the samples that lack some score. Where the task has right answers, `samples` counts the graded
    samples, and `solved` the wholly right ones.
    """
    folder: RunFolder | None = None
    """None for a run from a compact export."""
    export: str = ""
    """The name of that export's folder."""

    @property
    def id(self) -> str:
        return str(self.record["id"])

    @property
    def config(self) -> Any:
        return self.record["config"]

    @property
    def seed(self) -> int:
        return int(self.config["seed"])

    @property
    def steps(self) -> int:
        return int(self.config["train"]["steps"])

    @property
    def method(self) -> str:
        """The method's name, or `base` for a model that was only evaluated."""
        return str(self.config["method"]["name"]) if self.steps else "base"

    @property
    def gamma(self) -> float | None:
        gamma: float | None = self.record["method_options"].get("gamma") if self.steps else None
        return gamma

    @property
    def weights(self) -> list[float]:
        """The objectives' configured weights, in order of name."""
        return [entry["weight"] for _, entry in sorted(self.config["task"]["objectives"].items())]

    def is_plain(self, method: str) -> bool:
        """Return whether the run used `method` with no stage or option changed, other than gamma."""
        return self.method == method and not method_changes(self.record)

    @property
    def starts_trained(self) -> bool:
        """Whether it starts from another run's checkpoint, and so inherits that run's variance over seeds."""
        is_checkpoint = re.fullmatch(r"final|step-\d+", PurePath(self.config["model"]["path"]).name)
        return bool(self.config["init_from"] or is_checkpoint)

    @property
    def is_small(self) -> bool:
        return is_small(self.config["model"]["path"], self.config["task"]["name"], self.config.get("scale"))

    @cached_property
    def evaluations(self) -> dict[tuple[int, str], dict[str, NDArray[Any]]]:
        """`scores` by step and benchmark, as arrays sorted by problem. A report reads them too often for pandas."""
        columns = {str(name): values.to_numpy() for name, values in self.scores.items() if name != "benchmark"}
        codes, names = self.scores["benchmark"].factorize()
        found = {}
        for key in pd.unique(keys := columns["step"] * len(names) + codes):
            rows = np.flatnonzero(keys == key)
            rows = rows[columns["problem"][rows].argsort()]
            step, code = divmod(int(key), len(names))
            found[step, str(names[code])] = {name: values[rows] for name, values in columns.items()}
        return found

    @cached_property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.evaluations))

    @cached_property
    def evaluated_steps(self) -> tuple[int, ...]:
        return tuple(sorted({step for step, _ in self.evaluations}))

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Each column's lowest and highest value, in `scores` or, without any, in `metrics`. NaN if it has none."""
        table = self.scores if len(self.scores) else self.metrics
        columns = {str(name): values.to_numpy() for name, values in table.items() if "/" in str(name) and len(table)}
        return {name: (np.fmin.reduce(values), np.fmax.reduce(values)) for name, values in columns.items()}

    @cached_property
    def setting(self) -> str:
        """A hash shared by the runs that differ only by seed. Only such runs may be averaged."""
        return self._hash("setting", self.record["identity"], "seed")

    @cached_property
    def twin(self) -> str | None:
        """For a control, the `setting` of the runs that it took its weights from. None for any other run."""
        if not (name := self.method in METHODS and METHODS[self.method].twin):
            return None
        identity = self.record["identity"]
        return self._hash("twin", {**identity, "method": {**identity["method"], "name": name}}, "seed")

    @cached_property
    def conditions(self) -> str:
        """A hash shared by the runs that differ only by seed and method, and so can be compared fairly."""
        identity = self.record["identity"]
        convention = identity.get("method", {}).get("convention")
        identity = with_versions(identity, versions_in(identity) | {METHOD: 1})
        return self._hash("conditions", {**identity, "convention": convention}, "seed", "method")

    def _hash(self, name: str, identity: Mapping[str, Any], *without: str) -> str:
        stored: str | None = self.record.get(HASHES, {}).get(name)
        return stored or digest({key: value for key, value in identity.items() if key not in without})
